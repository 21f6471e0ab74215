"""The profile's [power] table."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from engine.settings import AnyCase, CommandLine, ProfilePath, Seconds, SecondsOrZero, Section

MIN_WATTS, MAX_WATTS = 0.1, 1e6
MeterKind = Literal["ipmi", "hwmon", "redfish", "rapl", "wattsup", "command"]
_OWN_KEYS = {
    "command": ("command",),
    "wattsup": ("device",),
    "redfish": ("url", "user", "password_file", "ca_file"),
}
_PRIVATE_URL = re.compile(r"https://|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/")


class PowerSettings(Section):
    idle_watts: float | None = Field(None, ge=MIN_WATTS, le=MAX_WATTS)
    peak_watts: float | None = Field(None, ge=MIN_WATTS, le=MAX_WATTS)  # at full CPU load
    model: ProfilePath | None = None  # written by `vconf power fit`
    perf_stat: bool = False  # count cycles and cache misses of each VM's process
    pid_file: str = Field("/run/libvirt/qemu/{name}.pid", pattern=r"^/.*\{(name|id)\}")
    retrain_error_percent: float = Field(5.0, gt=0, le=100)

    meter: Annotated[MeterKind | None, AnyCase] = None
    meter_interval_s: Seconds = Field(2.0, alias="meter_interval", ge=0.05, le=300)
    meter_delay_s: SecondsOrZero = Field(0.0, alias="meter_delay", le=300)
    meter_averaging_s: SecondsOrZero = Field(0.0, alias="meter_averaging", le=600)
    command: CommandLine | None = None
    command_folder: ProfilePath = Field(Path(), validate_default=True)
    sensor: str = "power_meter"  # the name of a hwmon device
    device: str | None = Field(None, pattern=r"^/")  # on the host
    url: str | None = Field(None, pattern=r"^https?://[^\s/@]+(/\S*)?$")
    user: str | None = None
    password_file: ProfilePath | None = None
    ca_file: ProfilePath | None = None

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.idle_watts and self.peak_watts and self.peak_watts <= self.idle_watts:
            raise ValueError("peak_watts must be above idle_watts")
        for kind, keys in _OWN_KEYS.items():
            given = [key for key in keys if getattr(self, key) is not None]
            if self.meter == kind and keys[0] not in given:
                raise ValueError(f'meter = "{kind}" needs the key {keys[0]}')
            if self.meter != kind and given:
                raise ValueError(f'{given[0]} goes with meter = "{kind}"')
        if (self.user is None) != (self.password_file is None):
            raise ValueError("user and password_file go together")
        if self.user and not _PRIVATE_URL.match(self.url or ""):
            raise ValueError("a password is only sent over https, or to this machine")
        return self
