"""Commands that run the server and manage its tokens."""

import typer

commands = typer.Typer()
