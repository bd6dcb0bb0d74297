"""Chooses a backend from a store's URL, and loads its driver only then."""

import os
import re
from typing import TYPE_CHECKING

from threadkeep._errors import InputError, missing_extra
from threadkeep._storage.port import Backend
from threadkeep._storage.sqlite.backend import Durability, SQLiteBackend

if TYPE_CHECKING:
    from threadkeep._storage.dynamodb.backend import DynamoDBBackend
    from threadkeep._storage.postgres.backend import PostgresBackend

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_NEAR_URL = re.compile(
    r"://|^\W*(?:postgres(?:ql)?|dynamodb)(?:\+\w+)?(?::|//)|^[^/\\:]{2,}:.*@",
    re.IGNORECASE,
)
_SETTINGS = re.compile(r"\b(host|dbname|password)=")
_FORMS = "a file path, ':memory:', 'postgresql://…' or 'dynamodb://TABLE?bucket=…'"

Location = str | os.PathLike[str] | Backend


def is_server(location: str) -> bool:
    """Whether it is meant as a server's address, rightly written or not."""
    return any(form.search(location) for form in (_NEAR_URL, _SETTINGS))


def connect(
    location: Location, *, durability: Durability = "full", create: bool | None = None
) -> Backend:
    """By default this sets up a new file or PostgreSQL schema, and no DynamoDB table or bucket.

    With `create=True` it sets up any of them, and with False none.
    """
    if not isinstance(location, str | os.PathLike):
        if isinstance(location, Backend):
            return location
        raise InputError(f"A store is {_FORMS}, or a backend. Got {type(location).__name__}.")
    url = os.fsdecode(location)
    if not url.strip() or "\0" in url:
        raise InputError(f"The store's location is empty or holds a NUL. Give {_FORMS}.")
    match = _SCHEME.match(url)
    if match is None:
        if _SETTINGS.search(url):
            raise InputError("Give PostgreSQL's settings as a URL: 'postgresql://user@host/db'.")
        if _NEAR_URL.search(url) or url.startswith("file:"):
            # Not quoted: it may hold a password.
            raise InputError(f"The store's location looks like a mistyped URL. Give {_FORMS}.")
        return SQLiteBackend(url, durability=durability, migrate=create is not False)
    scheme = match[1].lower()
    rest = url[match.end() :]
    if scheme.partition("+")[0] in ("postgresql", "postgres"):
        return postgres_backend()("postgresql://" + rest, migrate=create is not False)
    if scheme == "dynamodb":
        return dynamodb_backend()("dynamodb://" + rest, migrate=bool(create))
    raise InputError(f"'{scheme}://' is not a kind of store. Give {_FORMS}.")


def postgres_backend() -> "type[PostgresBackend]":
    try:
        from threadkeep._storage.postgres.backend import PostgresBackend
    except ImportError as error:
        raise missing_extra("postgres", "A PostgreSQL store") from error
    return PostgresBackend


def dynamodb_backend() -> "type[DynamoDBBackend]":
    try:
        from threadkeep._storage.dynamodb.backend import DynamoDBBackend
    except ImportError as error:
        raise missing_extra("dynamodb", "A DynamoDB store") from error
    return DynamoDBBackend
