"""What the commands that listen on a port share."""

import gc
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from threadkeep import InputError, Policy, Store
from threadkeep._cli.loading import load_object
from threadkeep._cli.logs import ServerLog
from threadkeep._providers.wires import DEFAULT_UPSTREAMS
from threadkeep._server.settings import Settings

if TYPE_CHECKING:
    from fastapi import FastAPI

Upstreams = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=URL",
        help=f"Where /NAME leads. Without any: {', '.join(DEFAULT_UPSTREAMS)}.",
    ),
]
PolicyName = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="The Policy of the gateway's requests.")
]
RecordOnly = Annotated[
    bool, typer.Option("--record-only", help="Send requests untouched, and report the saving.")
]


def gateway_settings(
    pairs: list[str] | None,
    budget: int | None,
    policy_name: str | None,
    record_only: bool,
    *,
    mounted: bool,
) -> dict[str, Any]:
    """The fields of Settings that the gateway's options stand for."""
    if not (pairs or mounted):
        if budget or policy_name or record_only:
            raise InputError("--budget, --policy and --record-only need --gateway or --upstream.")
        return {}
    upstreams = dict(pair.partition("=")[::2] for pair in pairs) if pairs else DEFAULT_UPSTREAMS
    if pairs and len(upstreams) < len(pairs):
        raise InputError("Two of --upstream have the same name. Give each its own.")
    policy = load_object(policy_name) if policy_name else Policy()
    if budget and isinstance(policy, Policy):
        policy = replace(policy, budget=budget)
    return {"upstreams": upstreams, "policy": policy, "record_only": record_only}


def log_requests(quiet: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(ServerLog("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("threadkeep.server").setLevel(logging.WARNING if quiet else logging.INFO)


def service_token(store: Store, settings: Settings) -> tuple[str | None, list[str]]:
    """Make the store's service token if it needs one. Gives that, and the lines to print."""
    if settings.token:
        return None, []
    if made := store.issue_service_token():
        return made, [f"Service token, shown only this once: {made}"]
    return None, ["The earlier service token applies. `threadkeep token reset` makes a new one."]


@contextmanager
def serving(app: "FastAPI", host: str, port: int) -> Iterator[str]:
    """Listen, yield the address for the caller to announce, and then serve until a signal comes."""
    from threadkeep._server.app import listen, make_server, url_of

    with listen(host, port) as listener:
        server = make_server(app)
        # uvicorn raises the signal again when it is done, which would skip closing the store.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        yield url_of(listener)
        sys.stdout.flush()
        gc.freeze()  # or each full collection would walk every route's and SDK's objects
        server.run([listener])
