"""Commands that move data in from a framework."""

import typer

commands = typer.Typer()
