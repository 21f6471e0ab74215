"""Commands that read stored history."""

import typer

app = typer.Typer()
