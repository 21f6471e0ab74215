"""The console, and the commands that start or steer a controller."""

import typer

app = typer.Typer()
