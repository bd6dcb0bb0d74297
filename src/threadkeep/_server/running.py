"""Runs the application on uvicorn."""

import logging
import socket

import uvicorn
from fastapi import FastAPI

from threadkeep._errors import InputError
from threadkeep._server.settings import MAX_HEAD_BYTES


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        bound = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host!r:.80}, port {port}: {error}. Choose another --host or --port."
        ) from None
    # asyncio turns Nagle's delay off only on a socket that names TCP as its protocol.
    return socket.socket(family, kind, protocol, bound.detach())


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_server(app: FastAPI) -> uvicorn.Server:
    """Start it with `run([listener])`. It stops at SIGINT, SIGTERM or `should_exit`."""
    # It would show paths and query strings, to any handler that a hosted application adds.
    logging.getLogger("uvicorn.access").disabled = True
    config = uvicorn.Config(
        app,
        http="h11",  # the parser that bounds a request's head, and takes a long path
        h11_max_incomplete_event_size=MAX_HEAD_BYTES,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # outlasts a load balancer's idle connections
        timeout_graceful_shutdown=app.state.service.settings.grace,
    )
    return uvicorn.Server(config)
