"""Commands that set vconf up on a host."""

import typer

app = typer.Typer()
