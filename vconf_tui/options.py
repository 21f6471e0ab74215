"""Options that several subcommands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from engine.errors import InputError
from engine.modes import Mode
from engine.shipped import shipped_folder


def _profiles_starting(incomplete: str) -> list[str]:
    """With no match, the shell offers file names."""
    names = sorted(path.stem for path in shipped_folder("profiles").glob("*.toml"))
    return [name for name in names if name.startswith(incomplete)]


ProfileOption = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="P",
        help="A TOML file, or the name of a shipped profile.",
        autocompletion=_profiles_starting,
    ),
]
ModeOption = Annotated[
    Mode | None, typer.Option("--mode", case_sensitive=False, help="The mode, for this run only.")
]
StateDirOption = Annotated[
    Path | None,
    typer.Option("--state-dir", metavar="D", help="Where pins, learning and history are kept."),
]
ExplorationOption = Annotated[
    bool, typer.Option("--allow-exploration", help="Let sizes be tried at random on real VMs.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def seconds_for(text: str) -> float:
    """The value of a `--for` option."""
    from engine.settings import parse_duration_s

    try:
        seconds = parse_duration_s(text)
    except ValueError as error:
        raise InputError(f"--for {text!r}: {error}") from error
    if seconds == 0:
        raise InputError("--for needs a time above zero")
    return seconds


class Theme(StrEnum):
    DARK = "dark"
    LIGHT = "light"
    TERMINAL = "terminal"


class Looks(NamedTuple):
    theme: Theme | None = None
    ascii: bool = False


ThemeOption = Annotated[
    Theme | None,
    typer.Option("--theme", envvar="VCONF_THEME", case_sensitive=False, help="The colours."),
]
AsciiOption = Annotated[
    bool, typer.Option("--ascii", envvar="VCONF_ASCII", help="Draw with ASCII only.")
]
