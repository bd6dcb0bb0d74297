"""The command that opens the inspector."""

import typer

commands = typer.Typer()
