"""The command that serves MCP over stdio."""

from typing import Annotated

import typer

from threadkeep._api.store import open
from threadkeep._cli.common import (
    DEFAULT_STORE,
    AsJson,
    StoreUrl,
)
from threadkeep._cli.extras import require
from threadkeep._cli.options import Embedder

commands = typer.Typer()


@commands.command()
def mcp(
    user: Annotated[
        str, typer.Option(envvar="THREADKEEP_USER", help="The one user that the tools act for.")
    ],
    app: Annotated[
        str | None, typer.Option(help="The app whose sessions and memories the tools reach.")
    ] = None,
    shared_scope: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A shared scope to search as well.")
    ] = None,
    embedder: Embedder = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Offer only the tools that read.")
    ] = False,
    tool_output: Annotated[
        bool, typer.Option("--tool-output", help="Let searches find tool calls and their output.")
    ] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Offer memory, history, notes and handover to an MCP client, over stdio. It speaks JSON."""
    require("The MCP server", "mcp", "mcp")
    from threadkeep._server.mcp.server import serve_stdio
    from threadkeep._server.mcp.tools import Tools

    with open(store, embedder=embedder) as opened:
        tools = Tools(opened, user, shared_scope or (), app=app, tool_output=tool_output)
        serve_stdio(tools, write=not read_only)
