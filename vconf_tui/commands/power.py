"""Commands for the power model."""

import typer

app = typer.Typer()
