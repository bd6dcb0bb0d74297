"""The `threadkeep` command."""

import io
import sys

import typer

from threadkeep._cli import (
    chat,
    frameworks,
    handover,
    mcp,
    memory,
    serve,
    sessions,
    transcripts,
    ui,
    upkeep,
    worker,
)
from threadkeep._cli.common import printable
from threadkeep._errors import ThreadkeepError

app = typer.Typer(
    help="The state layer for LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback's local variables would show store URLs and message text.
    pretty_exceptions_enable=False,
)
for module in (
    transcripts,
    sessions,
    chat,
    memory,
    handover,
    serve,
    ui,
    mcp,
    frameworks,
    upkeep,
    worker,
):
    app.add_typer(module.commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the console may not know Korean
    try:
        app(prog_name="threadkeep")
    except ThreadkeepError as error:
        print(f"threadkeep: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
