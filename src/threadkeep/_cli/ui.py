"""The command that opens the inspector."""

import secrets
import signal
import sys
import threading
import webbrowser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from threadkeep._cli.common import (
    DEFAULT_STORE,
    AsJson,
    StoreUrl,
    open_existing,
    to_json,
)
from threadkeep._cli.extras import require_server
from threadkeep._cli.options import Embedder
from threadkeep._server.settings import Settings

commands = typer.Typer()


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
    from threadkeep._server.app import create_app, listen, make_server, url_of

    token = secrets.token_urlsafe(32)
    with (
        open_existing(store, embedder=embedder) as opened,
        listen("127.0.0.1", port) as listener,
        TemporaryDirectory(prefix="threadkeep-ui-") as private,
    ):
        server = make_server(create_app(opened, Settings(token=token)))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        link = f"{url_of(listener)}/#token={token}"  # a browser sends no fragment
        told = f"The inspector is at {link}\nPress Ctrl+C to stop."
        print(to_json({"url": link}, indent=None) if as_json else told)
        sys.stdout.flush()
        if browser:
            _open_in_browser(link, Path(private))
        server.run([listener])


def _open_in_browser(link: str, private: Path) -> None:
    """By way of a file, since other users of the machine can read a browser's arguments."""
    page = private / "open.html"
    page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
    # Some browsers do not return until they are closed.
    threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
