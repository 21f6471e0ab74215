"""The profile's [host] table."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from engine.settings import (
    AnyCase,
    CommandLine,
    Mebibytes,
    ProfilePath,
    Seconds,
    SecondsOrZero,
    Section,
)

HostKind = Literal["simulated", "plugin", "xen", "libvirt"]


class HostSettings(Section):
    kind: Annotated[HostKind | None, AnyCase] = None  # None: the local hypervisor, else the demo
    command: CommandLine | None = None
    ssh: str | None = None  # user@host, ssh://user@host:port, or a Host of the ssh configuration
    ssh_config: ProfilePath | None = None  # in place of ~/.ssh/config
    uri: str | None = None  # libvirt's; qemu:///system by default
    timeout_s: Seconds = Field(30.0, alias="timeout")
    reserve_memory_mib: Mebibytes | None = Field(None, ge=0)
    boot_grace_s: SecondsOrZero = Field(300.0, alias="boot_grace")

    @field_validator("ssh")
    @classmethod
    def _only_a_destination(cls, ssh: str) -> str:
        if not re.fullmatch(r"(ssh://)?[\w\[][\w.@:%\[\]-]*", ssh.strip()):
            raise ValueError('expected "user@host" or "ssh://user@host:port", with no options')
        # scp's spelling of a port, which ssh itself would take for part of the name.
        return re.sub(r"^([^:/]+:\d+)$", r"ssh://\1", ssh.strip())

    @field_validator("uri")
    @classmethod
    def _local_qemu(cls, uri: str) -> str:
        # The lock and the host's own figures come from the machine where virsh runs.
        if not re.fullmatch(r"qemu(\+unix)?:///(system|session)(\?\S+)?", uri.strip()):
            raise ValueError(
                'expected "qemu:///system" or "qemu:///session"; for another machine, set `ssh`'
            )
        return uri.strip()

    @model_validator(mode="after")
    def _command_goes_with_plugin(self) -> Self:
        if (self.kind == "plugin") != (self.command is not None):
            raise ValueError('kind = "plugin" and command = ["program", ...] go together')
        return self

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        if self.ssh and self.kind in ("simulated", "plugin"):
            raise ValueError('ssh goes with kind = "xen" or "libvirt"')
        if self.ssh_config and not self.ssh:
            raise ValueError('ssh_config goes with ssh = "user@host"')
        if self.uri and self.kind not in (None, "libvirt"):
            raise ValueError('uri goes with kind = "libvirt"')
        return self
