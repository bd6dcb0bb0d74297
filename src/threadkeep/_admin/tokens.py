"""The server's bearer tokens, of which the store keeps only a hash.

A user's token names the user's partition, and its row lives there, so erasure removes it.
"""

import hmac
import re
import secrets
from dataclasses import asdict, dataclass
from datetime import datetime

import msgspec

from threadkeep._admin import raw_rows
from threadkeep._errors import CorruptionError, InputError, NotFoundError
from threadkeep._log.catalog import require_id
from threadkeep._plain import Json, require_text
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.database import Database, damaged
from threadkeep._storage.port import ANY, Delete, Put

_USER_TOKEN = re.compile(r"tku_([0-9a-f]{64})[\w-]{43}", re.ASCII)
_SERVICE_TOKEN = re.compile(r"tks_[\w-]{43}", re.ASCII)
_ID_BYTES = 8
_Row = tuple[bytes, str, str | None, int, int | None]  # hash, user, label, created, expires


@dataclass(frozen=True, slots=True)
class TokenInfo:
    """A user's token for the server, without its secret."""

    id: str
    user: str
    label: str | None
    created: datetime
    expires: datetime | None


@dataclass(frozen=True, slots=True)
class IssuedToken(TokenInfo):
    """A token that was just issued, with the secret that is shown only this once."""

    token: str


def issue(
    db: Database, user: str, *, label: str | None = None, ttl: clock.Duration | None = None
) -> IssuedToken:
    owner, now = keys.user(require_id(user, "user")), clock.now()
    if label is not None:
        require_text(label, "label", limit=200)
    expires = None if ttl is None else now + clock.read_duration(ttl, "ttl")
    if expires == now:
        raise InputError("A token's ttl must be above zero.")
    token = f"tku_{keys.digest(user).hex()}{secrets.token_urlsafe(32)}"
    hashed = keys.digest(token)
    value = pack([hashed, user, label, now, expires], inline=True).data
    db.commit([Put(owner, keys.TOKEN + hashed[:_ID_BYTES], value)])
    info = _describe(value)
    return IssuedToken(info.id, user, label, info.created, info.expires, token)


def address_of(token: str) -> tuple[bytes, bytes] | None:
    """The partition and the key of the token's row, or None if it has the form of no stored one."""
    if match := _USER_TOKEN.fullmatch(token):
        owner = raw_rows.USER_PREFIX + bytes.fromhex(match[1])
        return owner, keys.TOKEN + keys.digest(token)[:_ID_BYTES]
    return (keys.SETTINGS, keys.SERVICE_TOKEN) if _SERVICE_TOKEN.fullmatch(token) else None


def rows_of(db: Database, batch: list[str]) -> list[bytes | Exception | None]:
    """The row at each token's address, in one read, or the error to raise in its request."""
    try:
        return [*db.get_many([*filter(None, map(address_of, batch))])]
    except Exception as error:  # noqa: BLE001 (raised in each request)
        if isinstance(error, CorruptionError) and len(batch) > 1:  # it fails only its own
            return [rows_of(db, [token])[0] for token in batch]
        return [error] * len(batch)


def user_of(token: str, stored: bytes) -> str | None:
    """Give the token's user, or None unless the row at its address shows it to be in force."""
    if not _USER_TOKEN.fullmatch(token):
        return None
    hashed = keys.digest(token)
    known, user, _, _, expires = _read(stored)
    in_force = hmac.compare_digest(known, hashed) and (expires is None or clock.now() < expires)
    return user if in_force else None


def listed(db: Database, user: str | None = None) -> list[TokenInfo]:
    """List tokens, oldest first. Without a user, this reads the whole store."""
    if user is None:
        owners = [p for p in raw_rows.partitions(db) if p.startswith(raw_rows.USER_PREFIX)]
    else:
        owners = [keys.user(require_id(user, "user"))]
    found = (_describe(value) for owner in owners for _, value in db.scan(owner, keys.TOKEN))
    return sorted(found, key=lambda info: info.created)


def exported(db: Database, user: str) -> list[Json]:
    return [asdict(info) for info in listed(db, user)]


def revoke(db: Database, id: str, user: str | None = None) -> TokenInfo:
    for info in listed(db, user):
        if info.id == id:
            db.commit([Delete(keys.user(info.user), keys.TOKEN + bytes.fromhex(id))])
            return info
    # The id is left out, in case the token itself was given in its place.
    raise NotFoundError("There is no token with that id. `threadkeep token list` shows the ids.")


def make_service_token(db: Database, *, replace: bool = False) -> str | None:
    """Store a new service token and give it, or None if there is one that is to stay."""
    token = f"tks_{secrets.token_urlsafe(32)}"
    row = Put(keys.SETTINGS, keys.SERVICE_TOKEN, keys.digest(token), ANY if replace else None)
    return token if db.commit([row]) else None


def is_service_token(token: str, stored: bytes) -> bool:
    return bool(_SERVICE_TOKEN.fullmatch(token)) and hmac.compare_digest(stored, keys.digest(token))


def _read(stored: bytes) -> _Row:
    try:
        row: _Row = msgspec.convert(unpack(stored), _Row, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise damaged(f"A token cannot be read ({error})") from error
    return row


def _describe(stored: bytes) -> TokenInfo:
    hashed, user, label, created, expires = _read(stored)
    until = None if expires is None else clock.to_datetime(expires)
    return TokenInfo(hashed[:_ID_BYTES].hex(), user, label, clock.to_datetime(created), until)
