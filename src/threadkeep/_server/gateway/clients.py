"""Decides whether a request may use the gateway, and whom it is from."""

import ipaddress
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request

from threadkeep import InputError
from threadkeep._providers.wires import WIRES
from threadkeep._server.auth.access import Caller
from threadkeep._server.gateway.history import digest
from threadkeep._server.gateway.thread import Client
from threadkeep._server.http.encoding import unescape
from threadkeep._server.http.errors import HttpError, forbidden
from threadkeep._server.service import Service
from threadkeep._server.sessions import claimed, make_id

TOKEN, USER, APP, SESSION = (f"x-threadkeep-{name}" for name in ("token", "user", "app", "session"))
_LONGEST_NAME = 1000
# By its name, since a service in front of a provider may take its key in any header.
_CREDENTIAL = re.compile(r"(?!x-threadkeep-|.*idempotency).*(auth|key|token|secret)")
_OUR_ID = re.compile(r"[0-9a-f]{32}(~[0-9a-f]{8})?")
_ACCOUNTS = frozenset(name for wire in WIRES for name in wire.account_headers)


async def identify(request: Request, service: Service, upstream: str) -> Client:
    headers = request.headers
    caller = await _caller(request, service)
    user, app, session = (_named(headers, name) for name in (USER, APP, SESSION))
    private = False
    if not caller.is_service:
        if user not in (None, caller.user):
            raise forbidden(f"This token acts for its own user. Name that one in {USER}, or none.")
        if service.hosts:  # its agent would run the tool calls of a history that a user made up
            raise forbidden("Where an agent is hosted, only the service token may use the gateway.")
        private, user = user is None, caller.require_user()
        # A user who could choose the id could probe for others' sessions. An id that an answer gave
        # is tagged for this user, and stands.
        if session and not ((ours := _OUR_ID.match(session)) and session == claimed(ours[0], user)):
            session = claimed(make_id(user, session, f"gateway {app!a} {private}"), user)
    given = [*headers.items(), *request.query_params.multi_items()]
    keys = sorted(pair for pair in given if pair[0] in _ACCOUNTS or _CREDENTIAL.match(pair[0]))
    # A load balancer may change a cookie with every answer, so one counts only if it stands alone.
    keys = keys or [pair for pair in given if pair[0] == "cookie"]
    return Client(upstream, digest(*keys), user, app, private, session, not caller.is_service)


async def _caller(request: Request, service: Service) -> Caller:
    if token := _named(request.headers, TOKEN):
        address = request.client.host if request.client else None
        bearer = Headers(raw=[(b"authorization", f"Bearer {token}".encode())])
        return await service.access.identify(bearer, address)
    if not service.settings.trusts_loopback:
        raise HttpError(401, "unauthorized", f"Send a threadkeep token in the header {TOKEN}.")
    # A web page can make a browser call this machine, under the page's own name if need be.
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if not _names_loopback(host) or origin not in (None, f"http://{host}"):
        raise forbidden(f"A request with a foreign Host or Origin needs a token in {TOKEN}.")
    return Caller(None, is_service=True)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(host: str) -> bool:
    try:
        return "@" not in host and is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _named(headers: Headers, name: str) -> str | None:
    """Read one of our headers. An empty or doubled one is refused, as it would name another."""
    if not (given := headers.getlist(name)):
        return None
    if len(given) > 1 or not 0 < len(given[0]) <= (16_384 if name == TOKEN else _LONGEST_NAME):
        raise InputError(f"Send {name} once, with 1 to {_LONGEST_NAME:,} characters.")
    return unescape(given[0].encode("latin-1"), name)
