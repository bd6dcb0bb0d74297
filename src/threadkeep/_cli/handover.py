"""Commands on packets."""

import typer

commands = typer.Typer()
