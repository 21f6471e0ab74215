"""Commands that train and compare agents."""

import typer

app = typer.Typer()
