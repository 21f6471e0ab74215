"""The console's overrides, from a shell."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import InputError
from engine.modes import Mode
from vconf_tui.options import ProfileOption, StateDirOption, seconds_for

if TYPE_CHECKING:
    from engine.commands import Command
    from engine.samples import Resource

app = typer.Typer()


class Part(StrEnum):
    MEMORY = "memory"
    VCPUS = "vcpus"
    WEIGHT = "weight"

    @property
    def resource(self) -> "Resource":
        from engine.samples import Resource

        return Resource[self.name]


VmArgument = Annotated[str, typer.Argument(metavar="VM", help="The VM's name.")]
PartArgument = Annotated[
    Part | None, typer.Argument(case_sensitive=False, help="All three, if left out.")
]
ForOption = Annotated[
    str | None, typer.Option("--for", metavar="TIME", help="Pin for 2h, say, not until released.")
]
YesOption = Annotated[
    bool, typer.Option("--yes", "-y", help="Go past the limits that bind agents.")
]


def _pin_s(text: str | None) -> float | None:
    return None if text is None else seconds_for(text)


def _deliver(profile: str | None, state_dir: Path | None, *commands: "Command") -> None:
    from vconf_tui.delivery import deliver

    deliver(profile, state_dir, commands)


@app.command("set")
def set_size(
    vm: VmArgument,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help="In MiB, or as 1.5G.")] = None,
    vcpus: Annotated[str | None, typer.Option(metavar="N", help="The number online.")] = None,
    weight: Annotated[str | None, typer.Option(metavar="N", help="On Xen, for each vCPU.")] = None,
    pin_for: ForOption = None,
    yes: YesOption = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the verdict and the predicted effect only.")
    ] = False,
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Set and pin a VM's memory, vCPUs or weight."""
    from engine.commands import SetSize
    from vconf_tui.sizes import parse_size

    commands = []
    for part, text in zip(Part, (memory, vcpus, weight), strict=True):
        if text is not None:
            try:
                value = parse_size(part.resource, text)
            except ValueError as error:
                raise InputError(f"--{part} {text!r}: {error}") from error
            commands.append(SetSize(vm, part.resource, value, _pin_s(pin_for), yes, dry_run))
    if not commands:
        raise InputError("say what to set: --memory, --vcpus or --weight")
    _deliver(profile, state_dir, *commands)


@app.command()
def pin(
    vm: VmArgument,
    resource: PartArgument = None,
    pin_for: ForOption = None,
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Keep the agent off a VM, or off one of its resources."""
    from engine.commands import PinVm

    _deliver(
        profile, state_dir, PinVm(vm, resource.resource if resource else None, _pin_s(pin_for))
    )


@app.command()
def unpin(
    vm: VmArgument,
    resource: PartArgument = None,
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Hand a VM, or one of its resources, back to the agent."""
    from engine.commands import UnpinVm

    _deliver(profile, state_dir, UnpinVm(vm, resource.resource if resource else None))


@app.command()
def restore(
    yes: YesOption = False, profile: ProfileOption = None, state_dir: StateDirOption = None
) -> None:
    """Put back the sizes that vconf found, and leave auto mode."""
    from engine.commands import Restore

    _deliver(profile, state_dir, Restore(yes))


@app.command("mode")
def set_mode(
    mode: Annotated[Mode, typer.Argument(case_sensitive=False)],
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Choose the mode, for the running controller and for later runs."""
    from engine.commands import SetMode

    _deliver(profile, state_dir, SetMode(mode))
