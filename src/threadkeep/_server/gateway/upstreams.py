"""The services that the operator named, and the one way by which a request reaches them."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import httpx2

from threadkeep import InputError
from threadkeep._server.http.errors import HttpError

Headers = list[tuple[bytes, bytes]]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_TIMEOUTS = {"connect": 10, "read": 900, "write": 60, "pool": None}
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=30)
_PER_CONNECTION = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade host expect content-length".split()
)
_REDIRECTS = (301, 302, 303, 307, 308)


class Upstream:
    def __init__(self, name: str, url: str) -> None:
        try:
            base = httpx2.URL(url)
        except httpx2.InvalidURL:
            base = httpx2.URL()
        is_bare = not (base.userinfo or base.query or base.fragment)
        if not (
            _NAME.fullmatch(name) and base.scheme in ("http", "https") and base.host and is_bare
        ):
            raise InputError(
                "Give --upstream as NAME=URL, as in local=http://127.0.0.1:8000. The name is "
                "letters, digits, '.', '_' and '-', and the URL has no password or query."
            )
        self.name, self._base = name, base
        self.path = base.path.rstrip("/")
        self._transport: httpx2.AsyncHTTPTransport | None = None

    def _connect(self) -> httpx2.AsyncHTTPTransport:
        """A bare transport follows no redirect, keeps no cookie, adds no header and logs no URL."""
        if self._transport is None:
            # A proxy sees nothing of a tunnel. It would see the key of a plain request.
            is_tunnelled = self._base.scheme == "https" and not proxy_bypass(self._base.host)
            proxy = getproxies().get("https") if is_tunnelled else None
            self._transport = httpx2.AsyncHTTPTransport(limits=_LIMITS, proxy=proxy)
        return self._transport

    def url_for(self, path: bytes, query: bytes) -> httpx2.URL:
        """The URL of a path under the upstream's own, which it cannot climb out of."""
        if ".." in re.split(r"[/\\;]", unquote(path)):
            raise InputError("A path may not hold '..'.")
        whole = self._base.raw_path.rstrip(b"/") + path or b"/"
        try:
            return self._base.copy_with(raw_path=whole + b"?" * bool(query) + query)
        except (httpx2.InvalidURL, UnicodeError):
            raise InputError("The path is not one that a URL can have.") from None

    async def send(
        self, method: str, url: httpx2.URL, headers: Headers, body: bytes
    ) -> httpx2.Response:
        """Send a request, and give the response with its body unread. The caller closes it."""
        request = httpx2.Request(
            method, url, headers=headers, content=body, extensions={"timeout": _TIMEOUTS}
        )
        try:
            response = await self._connect().handle_async_request(request)
        except httpx2.HTTPError as error:
            raise self.failure(error) from None
        if response.status_code in _REDIRECTS:
            await response.aclose()
            # The client would follow it, and take its key along.
            message = f"The upstream {self.name} redirects. Give --upstream its final URL."
            raise HttpError(502, "upstream_redirects", message)
        return response

    def failure(self, error: Exception) -> HttpError:
        """Our error for a broken connection, without its own words, which may quote a header."""
        status = 504 if isinstance(error, httpx2.TimeoutException) else 502
        message = f"The call to the upstream {self.name} failed ({type(error).__name__})."
        return HttpError(status, "upstream_failed", f"{message} Try again.")

    async def close(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            await transport.aclose()


def upstreams_of(urls: Mapping[str, str], taken: set[str]) -> dict[str, Upstream]:
    if clash := taken.intersection(urls):
        raise InputError(f"The server uses /{min(clash)} itself. Give that upstream another name.")
    return {name: Upstream(name, url) for name, url in urls.items()}


def passed_on(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> Headers:
    """The headers that are neither ours nor about one connection."""
    named = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in named if name == b"connection").lower()
    own = _PER_CONNECTION.union(dropped, map(bytes.strip, listed.split(b",")))
    return [one for one in named if one[0] not in own and not one[0].startswith(b"x-threadkeep-")]
