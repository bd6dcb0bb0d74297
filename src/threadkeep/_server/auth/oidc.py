"""Verifies OpenID Connect tokens against one issuer's published keys."""

import math
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import jwt

from threadkeep import InputError
from threadkeep._server import logger
from threadkeep._server.http.errors import HttpError

# Never a shared-secret one, for which a public key would do as the secret.
_ALGORITHMS = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
_LONGEST_TOKEN = 32_768
_LEEWAY_SECONDS = 30
_KEYS_SECONDS = 300
_REFETCH_SECONDS = 5  # so that made-up key ids cannot flood the issuer
_FETCH_SECONDS = 5


class _RefusedError(Exception):
    """Why a token does not verify, in words that quote nothing from it."""


class Issuer:
    """An identity provider whose tokens are accepted. Its methods block.

    PyJWT fetches the keys, but its cache is not used. That one forgets them during an outage, then
    asks again for every token, and makes those with a known key wait for another's fetch.
    """

    def __init__(self, url: str, audience: str) -> None:
        if not _is_safe(url):
            raise InputError("The OIDC issuer must be an https:// URL, or http:// on loopback.")
        self._url = url
        self._audience = audience
        self._keys: list[dict[str, Any]] = []
        self._fetched = self._tried = -math.inf
        self._lock = threading.Lock()

    def user_of(self, token: str) -> str | None:
        """Give the subject, or `tenant_object` for Entra ID. None if the token does not verify."""
        try:
            claims = self._claims(token)
        except _RefusedError as refusal:
            logger.info("An OIDC token was refused: %s.", refusal)
            return None
        tenant, person = claims.get("tid"), claims.get("oid")
        if tenant and person and isinstance(tenant, str) and isinstance(person, str):
            return f"{tenant}_{person}"
        if (subject := claims.get("sub")) and isinstance(subject, str):
            return subject
        logger.info("An OIDC token was refused: it names no subject.")
        return None

    def _claims(self, token: str) -> dict[str, Any]:
        if len(token) > _LONGEST_TOKEN:
            raise _RefusedError("it is too long")
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise _RefusedError("it is not a JWT") from None
        if (algorithm := header.get("alg")) not in _ALGORITHMS:
            raise _RefusedError("its algorithm is not one with a public key")
        why = "the issuer publishes no signing key with its id and algorithm"
        for key in self._candidates(header.get("kid")):
            if key.get("alg", algorithm) != algorithm or key.get("use", "sig") != "sig":
                continue
            try:
                return jwt.decode(
                    token,
                    jwt.PyJWK(key, algorithm),
                    [algorithm],
                    options={"require": ["exp", "iss", "aud"]},
                    audience=self._audience,
                    issuer=self._url,
                    leeway=_LEEWAY_SECONDS,
                )
            except (jwt.PyJWTError, ValueError, TypeError) as error:
                if fault := self._fault_in_claims(error):  # so this key did sign it
                    raise _RefusedError(fault) from None
                why = "its signature or its form does not verify"
        raise _RefusedError(why)

    def _fault_in_claims(self, error: Exception) -> str | None:
        """In our own words, since PyJWT's may quote the token."""
        match error:
            case jwt.ExpiredSignatureError():
                return "it has expired"
            case jwt.ImmatureSignatureError():
                return "it is not valid yet"
            case jwt.InvalidAudienceError():
                return f"its audience is not {self._audience}"
            case jwt.InvalidIssuerError():
                return f"its issuer is not {self._url}"
            case jwt.MissingRequiredClaimError():
                return f"it has no {error.claim} claim"
        return None

    def _candidates(self, id: object) -> list[dict[str, Any]]:
        def matching() -> list[dict[str, Any]]:
            return [key for key in self._keys if id in (None, key.get("kid"))]

        known = matching()
        stale = time.monotonic() - self._fetched > _KEYS_SECONDS
        # Those with a known key do not wait for another thread's fetch.
        if (stale or not known) and self._lock.acquire(blocking=not known):
            try:
                if time.monotonic() - self._tried > _REFETCH_SECONDS:
                    self._fetch()
            finally:
                self._lock.release()
        if not self._keys:
            raise HttpError(503, "unavailable", "The token issuer's keys cannot be fetched.")
        return matching()

    def _fetch(self) -> None:
        """Fetch the keys again. If the issuer is down, those that it last published stay in use."""
        try:
            discovery = _get(f"{self._url.rstrip('/')}/.well-known/openid-configuration")
            if (named := discovery["issuer"]) != self._url:
                raise ValueError(f"its discovery names the issuer {named!r:.200}, not {self._url}")
            self._keys = [dict(key) for key in _get(discovery["jwks_uri"])["keys"]]
            self._fetched = time.monotonic()
        except (jwt.PyJWTError, OSError, ValueError, LookupError, TypeError) as error:
            logger.warning("The OIDC issuer's keys cannot be fetched: %r", error)
        finally:
            self._tried = time.monotonic()


def _is_safe(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return bool(parts.hostname) and (parts.scheme == "https" or (parts.scheme == "http" and local))


def _get(url: str) -> Any:
    if not _is_safe(url):
        raise ValueError("the address is not https")
    # Firewalls in front of some issuers refuse Python's default name.
    headers = {"User-Agent": "threadkeep", "Accept": "application/json"}
    client = jwt.PyJWKClient(url, cache_jwk_set=False, headers=headers, timeout=_FETCH_SECONDS)
    return client.fetch_data()  # it follows no redirect
