"""The profile's [host] table."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from engine.settings import AnyCase, CommandLine, Seconds, SecondsOrZero, Section

HostKind = Literal["simulated", "plugin", "xen", "libvirt"]


class HostSettings(Section):
    kind: Annotated[HostKind | None, AnyCase] = None  # None: the local hypervisor, else the demo
    command: CommandLine | None = None
    timeout_s: Seconds = Field(30.0, alias="timeout")
    reserve_memory_mib: int | None = Field(None, ge=0)
    boot_grace_s: SecondsOrZero = Field(300.0, alias="boot_grace")

    @model_validator(mode="after")
    def _command_goes_with_plugin(self) -> Self:
        if (self.kind == "plugin") != (self.command is not None):
            raise ValueError('kind = "plugin" and command = ["program", ...] go together')
        return self
