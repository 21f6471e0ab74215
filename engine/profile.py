"""The TOML profile: finding it, reading it and saying what is wrong with it."""

import re
from pathlib import Path
from typing import Annotated, Self

import platformdirs
import tomli
from pydantic import Field, PrivateAttr, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from engine.agents.paper.settings import PaperSettings
from engine.errors import InputError
from engine.hosts.settings import HostSettings
from engine.modes import Mode
from engine.power.settings import PowerSettings
from engine.probes.settings import ProbeSettings
from engine.samples import MAX_VMS
from engine.settings import (
    AnyCase,
    CommandLine,
    Mebibytes,
    Milliseconds,
    ProfilePath,
    Seconds,
    Section,
    UnknownKeyError,
    suggestion,
)
from engine.shipped import shipped_folder
from engine.simulator.settings import SimulationSettings
from engine.store.settings import HistorySettings, MetricsSettings

MAX_PROFILE_BYTES = 1024 * 1024
MAX_ERRORS_SHOWN = 10
_LOOKALIKES = "\u00a0\u2018\u2019\u201c\u201d"  # text pasted from a web page has them
_TOP_LEVEL_VALUES = ("interval", "sample_interval", "mode", "agent", "models", "on_alert")


class VmSettings(Section):
    sla_ms: Milliseconds | None = Field(None, ge=0.001)
    reference_throughput: float | None = Field(None, ge=1e-6)
    priority: float = Field(1.0, ge=0.001, le=1000)
    app: str | None = None
    min_memory_mib: Mebibytes = Field(512, ge=128, le=2**30)
    max_memory_mib: Mebibytes | None = Field(None, ge=128, le=2**30)
    max_vcpus: int | None = Field(None, ge=1, le=2**16)
    managed: bool = True
    probe: ProbeSettings | None = None

    @property
    def has_probe(self) -> bool:
        return self.probe is not None and self.probe.measures_requests

    @classmethod
    def hint(cls, unknown_key: str, value: object) -> str:
        usual = super().hint(unknown_key, value)
        if isinstance(value, dict) and "'probe'" not in usual:
            return 'a name with dots needs quotes, as in [vm."web.example.org"]'
        return usual

    @model_validator(mode="after")
    def _floor_is_below_ceiling(self) -> Self:
        given = "min_memory_mib" in self.model_fields_set
        if given and self.max_memory_mib and self.min_memory_mib > self.max_memory_mib:
            raise ValueError("min_memory_mib is above max_memory_mib")
        return self


class Profile(Section):
    interval_s: Seconds = Field(60.0, alias="interval")
    sample_interval_s: Seconds = Field(2.0, alias="sample_interval")
    mode: Annotated[Mode | None, AnyCase] = None
    agent: Annotated[str, AnyCase] = "vconf"
    models: ProfilePath | None = None  # a folder written by `vconf train`
    on_alert: CommandLine | None = None
    host: HostSettings = Field(default_factory=HostSettings)
    vm: dict[str, VmSettings] = Field(default_factory=dict, max_length=MAX_VMS)
    power: PowerSettings = Field(default_factory=PowerSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    metrics: MetricsSettings | None = None
    simulation: SimulationSettings | None = None
    paper: PaperSettings = Field(default_factory=PaperSettings)

    _path: Path | None = PrivateAttr(None)

    @field_validator("interval_s", "sample_interval_s")
    @classmethod
    def _a_usable_period(cls, seconds: float) -> float:
        if not 0.01 <= seconds <= 86400:
            raise ValueError('expected a duration from "10ms" to "1d"')
        return seconds

    @property
    def path(self) -> Path | None:
        return self._path

    @property
    def folder(self) -> Path:
        return self._path.parent if self._path else Path.cwd()

    def reserve_mib(self, host_memory_mib: int) -> int:
        """5% of the host and at least 256 MiB, unless the profile says otherwise."""
        given_mib = self.host.reserve_memory_mib
        return max(-(-host_memory_mib // 20), 256) if given_mib is None else given_mib

    def settings_for(self, vm_name: str) -> VmSettings:
        return self.vm.get(vm_name, _DEFAULT_VM)


_DEFAULT_VM = VmSettings()


def user_profile_path() -> Path:
    return platformdirs.user_config_path("vconf") / "config.toml"


def load_profile(name_or_path: str | None) -> Profile:
    """A path, a shipped profile's name or, for None, the user's file if there is one."""
    if name_or_path is None:
        return _read(user_profile_path()) if user_profile_path().exists() else Profile()
    shipped = {path.stem: path for path in shipped_folder("profiles").glob("*.toml")}
    if name_or_path in shipped and not Path(name_or_path).is_file():
        return load_shipped_profile(name_or_path)
    if not Path(name_or_path).exists():
        hint = suggestion(name_or_path, sorted(shipped))
        raise InputError(f"{name_or_path}: no such file or shipped profile; {hint}")
    return _read(Path(name_or_path))


def load_shipped_profile(name: str) -> Profile:
    return _read(shipped_folder("profiles") / f"{name}.toml")


def _read(path: Path) -> Profile:
    folder, content = path.absolute().parent.resolve(), b""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PROFILE_BYTES + 1)
        if len(content) > MAX_PROFILE_BYTES:
            raise InputError(f"{path}: a profile may have at most 1 MiB")
        table = tomli.loads(content.decode("utf-8-sig"))
        profile = Profile.model_validate(table, context={"folder": folder})
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except ValidationError as error:
        problems = [f"{path}: {_describe(each)}" for each in error.errors()[:MAX_ERRORS_SHOWN]]
        raise InputError("\n".join(problems)) from error
    except (ValueError, RecursionError) as error:
        pasted = any(each.encode() in content for each in _LOOKALIKES)
        hint = "; the file has curly quotes or no-break spaces, so retype them" if pasted else ""
        raise InputError(f"{path}: not valid TOML: {error}{hint}") from error
    profile._path = folder / path.name
    return profile


def _describe(error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"])
    expected = error["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    expected = expected.replace("a valid tuple", "a list").replace("dictionary", "table")
    cause = error.get("ctx", {}).get("error")
    # In TOML, a key typed below a [table] header belongs to that table.
    if isinstance(cause, UnknownKeyError) and cause.key in _TOP_LEVEL_VALUES:
        expected = f"{cause.key!r} belongs at the top of the file, above every [table]"
    given = "" if _may_hold_secret(key, error["input"]) else f" (got {error['input']!r:.60})"
    return f"{key}: {expected}{given}" if key else f"{expected}{given}"


def _may_hold_secret(key: str, value: object) -> bool:
    by_key = any(word in key for word in ("command", "url", "on_alert", "password"))
    return by_key or isinstance(value, dict | list) or bool(re.search("[@=]|://", str(value)))
