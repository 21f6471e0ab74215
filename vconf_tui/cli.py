"""The `vconf` command."""

import io
import os
import sys

import typer

from engine.errors import VconfError, first_cause
from engine.text import printable
from vconf_tui.commands import agents, control, history, overrides, paper, power, setup

app = typer.Typer(
    help="Re-size Xen and KVM guests to meet their SLAs. With no command, open the console.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback(invoke_without_command=True)(control.console)
for group in (control, overrides, history, setup, agents):
    app.add_typer(group.app)
app.add_typer(power.app, name="power", help="Fit, test and use the power model.")
app.add_typer(paper.app, name="paper", help="Train and test the VCONF paper's agents.")


def main() -> None:
    # Idle threads of numpy's BLAS spin, and vconf's matrices are too small to share out.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a VM's name may not fit the locale
    try:
        app()
    except (VconfError, OSError, ExceptionGroup) as raised:
        error = first_cause(raised)
        if not isinstance(error, VconfError | OSError):
            raise
        if isinstance(error, OSError):  # what is left in stdout's buffer would fail again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if not isinstance(error, BrokenPipeError):
            for line in str(error).split("\n"):
                print(f"vconf: {printable(line)}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
