"""The `gateway` command."""

import os
import secrets
from typing import Annotated

import typer

from threadkeep import open
from threadkeep._api.session_cache import DEFAULT_BYTES
from threadkeep._cli.loading import require_server, shown_store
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


@commands.command()
def gateway(
    upstream: Upstreams = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs tokens.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8788,
    budget: Budget = None,
    policy: PolicyName = None,
    record_only: RecordOnly = False,
    model: StoreModel = None,
    embedder: Embedder = None,
    cache_bytes: CacheBytes = DEFAULT_BYTES,
    require_token: Annotated[
        bool, typer.Option("--require-token", help="On loopback too, as behind a proxy.")
    ] = False,
    max_body: Annotated[
        int, typer.Option(min=1, metavar="BYTES", help="The largest request body.")
    ] = 32 * 2**20,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log no line for each request.")] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Stand between clients and their providers, and keep each conversation as a session."""
    require_server()
    from threadkeep._server.app import create_app
    from threadkeep._server.gateway.clients import is_loopback

    is_local = is_loopback(host) and not require_token
    token = os.environ.get("THREADKEEP_TOKEN")
    passing = secrets.token_urlsafe(32) if is_local and token is None else None  # for the inspector
    settings = Settings(
        token=passing or token,
        store_shown=shown_store(store),
        max_body=max_body,
        trusts_loopback=is_local,
        **gateway_settings(upstream, budget, policy, record_only, mounted=True),
    )
    log_requests(quiet)
    with (
        open(store, model=model, embedder=embedder, cache_bytes=cache_bytes) as opened,
        serving(create_app(opened, settings), host, port) as url,
    ):
        made, told = service_token(opened, settings)
        inspector = f"{url}/#token={passing}" if passing else f"{url}/"
        lines = [f"{url}/{name} leads to {to}" for name, to in settings.upstreams.items()]
        lines += [f"The inspector is at {inspector}", *told]
        facts = {"url": url, "upstreams": settings.upstreams, "inspector": inspector, "token": made}
        print(to_json(facts, indent=None) if as_json else "\n".join(lines))
