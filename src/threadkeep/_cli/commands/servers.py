"""The commands that serve a store: `serve`, `ui` and `mcp`."""

import os
import secrets
import threading
import webbrowser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, cast

import typer

from threadkeep import open
from threadkeep._api.session_cache import DEFAULT_BYTES
from threadkeep._cli.loading import load_object, open_existing, require, require_server, shown_store
from threadkeep._cli.options import (
    DEFAULT_STORE,
    AsJson,
    Budget,
    CacheBytes,
    Embedder,
    StoreModel,
    StoreUrl,
)
from threadkeep._cli.output import to_json
from threadkeep._cli.serving import (
    PolicyName,
    RecordOnly,
    Upstreams,
    gateway_settings,
    log_requests,
    service_token,
    serving,
)
from threadkeep._server.settings import Settings

commands = typer.Typer()

_DEFAULTS = Settings()


@commands.command()
def serve(
    target: Annotated[
        str | None,
        typer.Argument(metavar="MODULE:NAME", help="An Agent or a LangGraph graph to host."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8420,
    model: StoreModel = None,
    embedder: Embedder = None,
    cache_bytes: CacheBytes = DEFAULT_BYTES,
    oidc_issuer: Annotated[
        str | None,
        typer.Option(envvar="THREADKEEP_OIDC_ISSUER", metavar="URL", help="Accept its tokens."),
    ] = None,
    oidc_audience: Annotated[
        str | None,
        typer.Option(envvar="THREADKEEP_OIDC_AUDIENCE", help="The audience that they must name."),
    ] = None,
    shared_scope: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A scope that every user may read.")
    ] = None,
    self_approve: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A tool or graph node that users may approve, or '*'."),
    ] = None,
    user_edits: Annotated[
        bool,
        typer.Option(help="Let users edit and fork sessions, and set pins, state and procedures."),
    ] = _DEFAULTS.user_edits,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:TYPE", help="A type that the graph's state may hold."),
    ] = None,
    foundry_model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=MODEL", help="The model for a Foundry store's chat_model."),
    ] = None,
    gateway: Annotated[
        bool, typer.Option("--gateway", help="Mount the gateway. --upstream implies it.")
    ] = False,
    upstream: Upstreams = None,
    budget: Budget = None,
    policy: PolicyName = None,
    record_only: RecordOnly = False,
    max_body: Annotated[
        int, typer.Option(min=1, metavar="BYTES", help="The largest request body.")
    ] = _DEFAULTS.max_body,
    rate: Annotated[
        int, typer.Option(min=0, help="Requests a second for each user's tokens; 0 for any.")
    ] = _DEFAULTS.rate,
    max_runs: Annotated[
        int, typer.Option(min=1, help="Most runs at once in this process.")
    ] = _DEFAULTS.max_runs,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log no line for each request.")] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Serve the store over HTTP. THREADKEEP_TOKEN is the service token, or else one is made."""
    require_server()
    from threadkeep._server.app import create_app

    settings = Settings(
        token=os.environ.get("THREADKEEP_TOKEN"),
        oidc_issuer=oidc_issuer,
        oidc_audience=oidc_audience,
        shared_scopes=shared_scope or (),
        self_approve=self_approve or (),
        user_edits=user_edits,
        allow=[cast(type, load_object(name)) for name in allow or ()],
        foundry_models=dict(pair.partition("=")[::2] for pair in foundry_model or ()),
        store_shown=shown_store(store),
        max_body=max_body,
        rate=rate,
        max_runs=max_runs,
        **gateway_settings(upstream, budget, policy, record_only, mounted=gateway),
    )
    hosted = None if target is None else load_object(target)
    log_requests(quiet)
    with (
        open(store, model=model, embedder=embedder, cache_bytes=cache_bytes) as opened,
        serving(create_app(opened, settings, hosted), host, port) as url,
    ):
        made, told = service_token(opened, settings)
        lines = [f"Serving on {url}", *told]
        print(to_json({"url": url, "token": made}, indent=None) if as_json else "\n".join(lines))


@commands.command()
def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    embedder: Embedder = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Open the inspector on this machine, with a token that lasts until you stop it."""
    require_server()
    from threadkeep._server.app import create_app

    token = secrets.token_urlsafe(32)
    settings = Settings(token=token, store_shown=shown_store(store))
    with (
        open_existing(store, embedder=embedder) as opened,
        TemporaryDirectory(prefix="threadkeep-ui-") as private,
        serving(create_app(opened, settings), "127.0.0.1", port) as url,
    ):
        link = f"{url}/#token={token}"  # a browser sends no fragment
        told = f"The inspector is at {link}\nPress Ctrl+C to stop."
        print(to_json({"url": link}, indent=None) if as_json else told, flush=True)
        if browser:
            _open_in_browser(link, Path(private))


def _open_in_browser(link: str, private: Path) -> None:
    """Open the link through a file, since other users can read a browser's arguments."""
    page = private / "open.html"
    page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
    # Some browsers do not return until they are closed.
    threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()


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
