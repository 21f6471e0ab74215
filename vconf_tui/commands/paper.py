"""Commands for the VCONF paper's agents and experiments."""

import typer

app = typer.Typer()
