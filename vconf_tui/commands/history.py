"""Commands that read stored history."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.errors import InputError
from vconf_tui.options import (
    AsciiOption,
    JsonOption,
    Looks,
    ProfileOption,
    StateDirOption,
    ThemeOption,
)

if TYPE_CHECKING:
    from engine.profile import Profile
    from engine.store.history_reader import History, Period

app = typer.Typer()


class Table(StrEnum):
    SAMPLES = "samples"
    CHANGES = "changes"
    STEPS = "steps"


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"


FileOption = Annotated[
    Path | None, typer.Option("--file", metavar="DB", help="A history.db, such as another host's.")
]
SinceOption = Annotated[
    str | None, typer.Option(metavar="T", help="From: 8h (ago), 22:00, yesterday or a date.")
]
UntilOption = Annotated[str | None, typer.Option(metavar="T", help="Up to; written as --since.")]


@contextmanager
def _stored(
    profile_name: str | None,
    state_dir: Path | None,
    file: Path | None,
    since: str | None,
    until: str | None,
) -> Iterator[tuple["History", "Period", "Profile"]]:
    import anyio

    from engine.profile import load_profile
    from engine.store.history_reader import History, Period
    from engine.store.history_schema import FILE_NAME
    from engine.store.moments import parse_moment

    profile = load_profile(profile_name)
    if file is None:
        from engine.session import state_folder

        file = anyio.run(state_folder, profile, state_dir) / FILE_NAME
    with closing(History(file)) as history:
        bounds = {}
        for option, text in (("since", since), ("until", until)):
            try:
                if text is not None:
                    bounds[f"{option}_s"] = parse_moment(
                        text, history.now_s(), history.virtual_clock
                    )
            except ValueError as error:
                raise InputError(f"--{option} {text!r}: {error}") from error
        period = Period(**bounds)
        if period.since_s > period.until_s:
            raise InputError("--since is later than --until")
        yield history, period, profile


@app.command()
def replay(
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
    file: FileOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    theme: ThemeOption = None,
    ascii: AsciiOption = False,
) -> None:
    """Scrub through history in the console's panes."""
    from vconf_tui.launch import open_replay

    with _stored(profile, state_dir, file, since, until) as (history, period, _):
        open_replay(history, period, since is not None, Looks(theme, ascii))


@app.command()
def export(
    table: Annotated[Table, typer.Argument(case_sensitive=False)] = Table.SAMPLES,
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
    file: FileOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    vm: Annotated[str | None, typer.Option(metavar="NAME", help="Only this VM.")] = None,
    format: Annotated[Format, typer.Option(case_sensitive=False)] = Format.CSV,
    json: JsonOption = False,
) -> None:
    """Print history as CSV or JSON. The tables are samples (by VM), changes and steps."""
    from engine.store.export import Export

    if vm is not None and table is Table.STEPS:
        raise InputError("steps are the whole host's; leave out --vm")
    with _stored(profile, state_dir, file, since, until) as (history, period, _):
        rows = Export(history, table, period, vm)
        (rows.write_json if json or format is Format.JSON else rows.write_csv)(sys.stdout)


@app.command()
def report(
    profile: ProfileOption = None,
    state_dir: StateDirOption = None,
    file: FileOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    json: JsonOption = False,
) -> None:
    """Each VM's SLA attainment, kWh and a right-sizing hint."""
    from dataclasses import asdict
    from json import dumps

    from engine.store.report import make_report
    from vconf_tui.printouts import report_text

    with _stored(profile, state_dir, file, since, until) as (history, period, settings):
        made = make_report(history, period, settings)
        print(dumps(asdict(made)) if json else report_text(made, history.virtual_clock))
