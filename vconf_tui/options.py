"""Options that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

from engine.modes import Mode

ProfileOption = Annotated[
    str | None,
    typer.Option("--profile", metavar="P", help="A TOML file, or the name of a shipped profile."),
]
ModeOption = Annotated[
    Mode | None, typer.Option("--mode", case_sensitive=False, help="The mode, for this run only.")
]
StateDirOption = Annotated[
    Path | None,
    typer.Option("--state-dir", metavar="D", help="Where pins, learning and history are kept."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
