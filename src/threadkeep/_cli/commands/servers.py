"""The command that runs the server."""

import gc
import logging
import os
import signal
import sys
import traceback
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from threadkeep._admin import tokens
from threadkeep._api.store import Store, open
from threadkeep._cli.common import (
    DEFAULT_STORE,
    AsJson,
    StoreUrl,
    load_object,
    print_json,
)
from threadkeep._cli.extras import require_server
from threadkeep._cli.options import Embedder, StoreModel
from threadkeep._cli.output import PrintableLog
from threadkeep._server.settings import Settings

if TYPE_CHECKING:
    from fastapi import FastAPI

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
        max_body=max_body,
        rate=rate,
        max_runs=max_runs,
    )
    hosted = None if target is None else load_object(target)
    handler = logging.StreamHandler()
    handler.setFormatter(_Wordless("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("threadkeep.server").setLevel(logging.WARNING if quiet else logging.INFO)
    with open(store, model=model, embedder=embedder) as opened:
        _run(create_app(opened, settings, hosted), opened, settings, host, port, as_json)


class _Wordless(PrintableLog):
    """Shows where any logger's exception arose, and not its text."""

    def formatException(self, ei: Any) -> str:
        frames = "".join(traceback.format_tb(ei[2])).rstrip()
        return f"{type(ei[1]).__name__} at\n{frames}"


def _run(
    app: "FastAPI", store: Store, settings: Settings, host: str, port: int, as_json: bool
) -> None:
    from threadkeep._server.app import listen, make_server, url_of

    with listen(host, port) as listener:
        server = make_server(app)
        # uvicorn raises the signal again when it is done, which would skip closing the store.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        made = None if settings.token else tokens.make_service_token(store._db)
        if as_json:
            print_json({"url": url_of(listener), "token": made}, indent=None)
        else:
            print(f"Serving on {url_of(listener)}")
            if made:
                print(f"Service token, shown only this once: {made}")
            elif not settings.token:
                print(
                    "The earlier service token applies. `threadkeep token reset` makes a new one."
                )
        sys.stdout.flush()
        gc.freeze()  # or each full collection would walk every route's and SDK's objects
        server.run([listener])
