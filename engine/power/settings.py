"""The profile's [power] table."""

from pydantic import Field

from engine.settings import Section


class PowerSettings(Section):
    idle_watts: float | None = Field(None, gt=0)
    peak_watts: float | None = Field(None, gt=0)
