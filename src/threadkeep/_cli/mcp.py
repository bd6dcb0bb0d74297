"""The command that serves MCP over stdio."""

import typer

commands = typer.Typer()
