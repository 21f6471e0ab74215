"""The console, and the commands that start a controller or look at the host."""

import sys
from importlib import resources
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from engine.errors import InputError
from vconf_tui.options import (
    AsciiOption,
    ExplorationOption,
    JsonOption,
    Looks,
    ModeOption,
    ProfileOption,
    StateDirOption,
    ThemeOption,
)

app = typer.Typer()

AgentOption = Annotated[
    str | None, typer.Option(metavar="A", help="The agent, in place of the profile's.")
]
SeedOption = Annotated[
    int | None, typer.Option(min=0, metavar="S", help="Makes a simulated run repeatable.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"vconf {version('vconf')}")
        raise typer.Exit


def console(
    context: typer.Context,
    profile: ProfileOption = None,
    mode: ModeOption = None,
    state_dir: StateDirOption = None,
    agent: AgentOption = None,
    seed: SeedOption = None,
    allow_exploration: ExplorationOption = False,
    theme: ThemeOption = None,
    ascii: AsciiOption = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    if command := context.invoked_subcommand:
        # Ignoring `vconf --mode watch run` would let that run write.
        if profile or mode or state_dir or agent or seed is not None:
            raise InputError(f"options go after the command: vconf {command} --option ...")
        return
    from engine.profile import load_profile
    from engine.session import RunOptions
    from vconf_tui.launch import open_console

    options = RunOptions(
        mode, state_dir, agent, seed, paced=True, allow_exploration=allow_exploration
    )
    open_console(load_profile(profile), options, Looks(theme, ascii))


@app.command()
def run(
    profile: ProfileOption = None,
    mode: ModeOption = None,
    state_dir: StateDirOption = None,
    agent: AgentOption = None,
    steps: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Stop after N steps, not at a signal.")
    ] = None,
    seed: SeedOption = None,
    json: JsonOption = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only steps with a change.")] = False,
    allow_exploration: ExplorationOption = False,
) -> None:
    """Control the host without a screen. Consoles can attach to it."""
    from engine.hosts.factory import host_kind
    from engine.hosts.runner import open_runner
    from engine.profile import load_profile
    from engine.remote.serving import open_served
    from engine.session import RunOptions
    from engine.snapshot import StepReport
    from engine.step_json import step_line
    from vconf_tui.printouts import step_text
    from vconf_tui.running import log_to_stderr, print_patiently, run_until_signal

    settings = load_profile(profile)

    async def work() -> None:
        paced = False
        if steps is None:
            async with open_runner(settings.host) as runner:
                paced = await host_kind(settings.host, runner) == "simulated"
        options = RunOptions(mode, state_dir, agent, seed, paced, allow_exploration)
        async with open_served(settings, options) as controller:
            for _ in count() if steps is None else range(steps):
                reports: list[StepReport] = []
                await controller.run(1, reports.append)
                (report,) = reports
                if not quiet or any(each.applied or each.refusal for each in report.changes):
                    await print_patiently(step_line(report) if json else step_text(report))

    log_to_stderr()
    run_until_signal(work)


@app.command()
def status(
    profile: ProfileOption = None, state_dir: StateDirOption = None, json: JsonOption = False
) -> None:
    """Take one look at the host. Never writes to a VM."""
    import anyio

    from engine.profile import load_profile
    from engine.session import look
    from engine.step_json import status_line
    from vconf_tui.printouts import status_text
    from vconf_tui.running import log_to_stderr

    log_to_stderr()
    snapshot = anyio.run(look, load_profile(profile), state_dir)
    print(status_line(snapshot) if json else status_text(snapshot))


@app.command()
def unit(profile: ProfileOption = None, state_dir: StateDirOption = None) -> None:
    """Print a systemd unit that runs this installation of vconf."""
    from engine.profile import load_profile

    words = [str(Path(sys.executable).with_name("vconf")), "run", "--quiet"]
    if not Path(words[0]).exists():
        words[:1] = [sys.executable, "-m", "vconf_tui"]
    if profile is not None:
        words += ["--profile", str(load_profile(profile).path)]
    if state_dir is not None:
        words += ["--state-dir", str(state_dir.absolute())]
    start = f"ExecStart={' '.join(map(_systemd_word, words))}"
    for line in resources.files("vconf_tui").joinpath("vconf.service").read_text().splitlines():
        print(start if line.startswith("ExecStart=") else line)


def _systemd_word(word: str) -> str:
    escapes = {"%": "%%", "$": "$$", "\\": "\\\\", '"': '\\"', "\n": "\\n"}
    escaped = word.translate(str.maketrans(escapes))
    return f'"{escaped}"' if any(char in word for char in " \t'\"\\\n") else escaped
