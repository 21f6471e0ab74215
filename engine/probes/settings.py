"""The profile's [vm.NAME.probe] table."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, model_validator

from engine.probes.log_format import line_format
from engine.settings import AnyCase, CommandLine, ProfilePath, Seconds, Section

UNIT_MS = {"seconds": 1000.0, "milliseconds": 1.0, "ms": 1.0, "microseconds": 0.001}

_LOG_KEYS = {"path", "command", "format", "percentile"}
_KEYS_OF_KIND = {
    "prometheus": {"url", "metric", "labels", "unit", "status_label", "percentile"},
    "nginx": _LOG_KEYS,
    "apache": _LOG_KEYS,
    "command": {"command"},
    None: set(),
}
_NEEDS_OF_KIND = {"prometheus": {"url", "metric"}, "apache": {"format"}, "command": {"command"}}


class ProbeSettings(Section):
    kind: Annotated[Literal["prometheus", "nginx", "apache", "command"] | None, AnyCase] = None
    percentile: float | None = Field(None, ge=1, lt=100)  # None: the mean
    every_s: Seconds | None = Field(None, alias="every")
    timeout_s: Seconds = Field(5.0, alias="timeout")

    url: SecretStr | None = None
    metric: str | None = Field(None, pattern=r"^[A-Za-z_:][A-Za-z0-9_:]*$")
    labels: dict[str, str] = Field(default_factory=dict)
    unit: Annotated[Literal["seconds", "milliseconds", "microseconds"] | None, AnyCase] = None
    status_label: str | None = None
    memory_url: SecretStr | None = None  # a node_exporter in the guest
    token_file: ProfilePath | None = None  # for `url`
    ca_file: ProfilePath | None = None

    path: ProfilePath | None = None
    format: str | None = Field(None, max_length=4096)
    command: CommandLine | None = None

    @property
    def measures_requests(self) -> bool:
        """False for a probe that only reads the guest's memory."""
        return self.kind is not None

    @property
    def metric_unit_ms(self) -> float | None:
        return UNIT_MS.get(self.unit or (self.metric or "").rpartition("_")[2].lower())

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        given = self.model_fields_set
        strays = given & set().union(*_KEYS_OF_KIND.values()) - _KEYS_OF_KIND[self.kind]
        if self.kind is None and (strays or self.memory_url is None):
            raise ValueError('expected kind = "prometheus", "nginx", "apache" or "command"')
        if strays:
            raise ValueError(f'{min(strays)} does not go with kind = "{self.kind}"')
        if missing := _NEEDS_OF_KIND.get(self.kind or "", set()) - given:
            raise ValueError(f'kind = "{self.kind}" needs {" and ".join(sorted(missing))}')
        if self.kind in ("nginx", "apache"):
            if (self.path is None) == (self.command is None):
                raise ValueError("expected either path, or a command that follows the log")
            line_format(self.kind, self.format)
        if self.kind == "prometheus" and self.metric_unit_ms is None:
            raise ValueError(
                "expected a metric whose name ends in its unit, with no _bucket, _sum or _count; "
                'or unit = "seconds", "milliseconds" or "microseconds"'
            )
        return self

    @model_validator(mode="after")
    def _urls_are_http(self) -> Self:
        """Checked for the whole table: a key's own error would quote the password in it."""
        for key, url in (("url", self.url), ("memory_url", self.memory_url)):
            if url is not None and not _is_http(url.get_secret_value()):
                raise ValueError(f'expected a {key} such as "http://web:9100/metrics"')
        return self


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
