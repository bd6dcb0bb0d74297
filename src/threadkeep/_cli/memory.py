"""Commands on what is remembered."""

import typer

commands = typer.Typer()
