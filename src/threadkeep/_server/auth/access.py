"""Works out from a request's bearer token and headers who is calling, and for which user."""

import hmac
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial

from starlette.datastructures import Headers

from threadkeep import InputError, Store
from threadkeep._admin import tokens
from threadkeep._api.internals import resources_of
from threadkeep._log.catalog import Named, require_id
from threadkeep._server.auth.limits import MOST_CALLERS, RateLimit
from threadkeep._server.auth.lookups import TokenLookups
from threadkeep._server.auth.oidc import Issuer
from threadkeep._server.http.encoding import unescape
from threadkeep._server.http.errors import HttpError, forbidden
from threadkeep._server.settings import Settings
from threadkeep._storage import keys
from threadkeep._threads import on_thread

USER_HEADER = "x-memory-user-id"
# Its own header, so that no user's id can pass for the encoding of another's.
ENCODED_USER_HEADER = "x-memory-user-id-encoded"


@dataclass(frozen=True, slots=True)
class Caller:
    """Whom a request acts for, and whether it has the service token."""

    user: str | None
    """None only for the service token with no user named, which reaches everyone's sessions."""
    is_service: bool

    @property
    def whose(self) -> Named:
        """The user as the library's filters take it."""
        return ... if self.user is None and self.is_service else self.user

    @property
    def token_user(self) -> str | None:
        """The user, if the token is their own. The limits on a user apply to that alone."""
        return None if self.is_service else self.user

    def require_user(self) -> str:
        if self.user is None:
            raise InputError(f"This acts for one user. Name them in the {USER_HEADER} header.")
        return self.user

    def require_service(self, action: str) -> None:
        if not self.is_service:
            raise forbidden(f"Only the service token may {action}.")

    def may_see(self, owner: str | None) -> bool:
        return self.whose in (..., owner)


class Access:
    """Checks tokens, and charges each request to its caller's rate limit."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._lookups = TokenLookups(partial(tokens.rows_of, resources_of(store).db))
        self._service = None if settings.token is None else keys.digest(settings.token)
        issuer, audience = settings.oidc_issuer, settings.oidc_audience
        self._issuer = Issuer(issuer, audience) if issuer and audience else None
        self._user_rate = RateLimit(settings.rate)
        self._wrong_rate = RateLimit(settings.rate, "wrong tokens from this address")
        # By a token's hash. It says whose rate to charge, and never that the token still holds.
        self._seen: OrderedDict[bytes, Caller] = OrderedDict()

    async def identify(self, headers: Headers, address: str | None) -> Caller:
        """Name the caller. A stored token is looked up each time, so a revocation holds at once."""
        token = _bearer(headers)
        if self._is_configured(token):
            caller = Caller(None, is_service=True)
        else:
            caller = await self._verify(token, keys.digest(token), address)
        named = _named_user(headers)
        if caller.is_service:
            return Caller(named, is_service=True)
        if named not in (None, caller.user):
            raise forbidden(f"This token acts for its own user. Leave {USER_HEADER} out.")
        return caller

    async def still_admits(self, headers: Headers) -> bool:
        """Whether the token of a request that is being answered holds even now."""
        token = _bearer(headers)
        return self._is_configured(token) or await self._look_up(token) is not None

    def _is_configured(self, token: str) -> bool:
        return bool(self._service and hmac.compare_digest(self._service, keys.digest(token)))

    async def _verify(self, token: str, hashed: bytes, address: str | None) -> Caller:
        """Look a token up, charging a rate first, so that a flood never reaches the store.

        A token that was good before is spared its address's limit, which a proxy's clients share.
        """
        if seen := self._seen.get(hashed):
            self._spend(seen)
        else:
            self._wrong_rate.spend(address)
        if (caller := await self._look_up(token)) is None:
            self._seen.pop(hashed, None)
            raise _unauthorized("The token is wrong, expired or revoked.")
        self._seen[hashed] = caller
        self._seen.move_to_end(hashed)
        if len(self._seen) > MOST_CALLERS:
            self._seen.popitem(last=False)
        if not seen:
            self._wrong_rate.refund(address)
            self._spend(caller)
        return caller

    def _spend(self, caller: Caller) -> None:
        if not caller.is_service:
            self._user_rate.spend(keys.digest(caller.require_user()))

    async def _look_up(self, token: str) -> Caller | None:
        if (row := await self._lookups.row_of(token)) is None:
            user = await on_thread(self._issuer.user_of, token) if self._issuer else None
        elif self._service is None and tokens.is_service_token(token, row):
            return Caller(None, is_service=True)
        else:
            user = tokens.user_of(token, row)
        return Caller(user, is_service=False) if user else None


def _bearer(headers: Headers) -> str:
    given = headers.getlist("authorization")
    scheme, _, token = given[0].partition(" ") if len(given) == 1 else ("", "", "")
    if scheme.lower() != "bearer" or not (token := token.strip()):
        raise _unauthorized("Send a token in the header `Authorization: Bearer …`.")
    return token


def _named_user(headers: Headers) -> str | None:
    """Read the user header. An empty or doubled one is refused, or it would reach every user."""
    plain, encoded = headers.getlist(USER_HEADER), headers.getlist(ENCODED_USER_HEADER)
    given = [*(value.replace("%", "%25") for value in plain), *encoded]
    if len(given) > 1:
        raise InputError("Several headers name a user. Send one.")
    if not given:
        return None
    return require_id(unescape(given[0].encode("latin-1"), "The user's id"), USER_HEADER)


def _unauthorized(message: str) -> HttpError:
    return HttpError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
