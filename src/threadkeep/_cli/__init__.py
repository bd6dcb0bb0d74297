"""The `threadkeep` command."""

import io
import sys
from typing import Annotated

import typer

from threadkeep import ThreadkeepError
from threadkeep._cli.command_list import CommandList
from threadkeep._cli.logs import guard_logs
from threadkeep._plain import printable

app = typer.Typer(
    cls=CommandList,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # A traceback's local variables would show store URLs and message text.
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("threadkeep"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The state layer for LLM agents. Every command takes --store URL and --json."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the console may not know Korean
    guard_logs()
    try:
        app(prog_name="threadkeep")
    except ThreadkeepError as error:
        print(f"threadkeep: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    except Exception:  # noqa: BLE001 (its text may quote a stored one)
        import traceback

        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(1)
