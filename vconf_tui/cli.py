"""The `vconf` command."""

import sys

import typer

from engine.errors import VconfError
from engine.text import printable
from vconf_tui.commands import agents, control, history, paper, power, setup

app = typer.Typer(
    help="Re-size Xen and KVM guests to meet their SLAs. With no command, open the console.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (control, history, setup, agents):
    app.add_typer(group.app)
app.add_typer(power.app, name="power", help="Fit, test and use the power model.")
app.add_typer(paper.app, name="paper", help="Train and test the VCONF paper's agents.")


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def main() -> None:
    try:
        app()
    except (VconfError, ExceptionGroup) as raised:
        error = _first_cause(raised)
        if not isinstance(error, VconfError):
            raise
        for line in str(error).split("\n"):
            print(f"vconf: {printable(line)}", file=sys.stderr)
        sys.exit(error.exit_status)
