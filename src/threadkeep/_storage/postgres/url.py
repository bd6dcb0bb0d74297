"""Reads a PostgreSQL URL. No error here quotes it, because it may hold a password."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from threadkeep._errors import InputError

# As in libpq, the credentials end at the first "@", unless a "/" comes before it.
_URL = re.compile(r"(postgres(?:ql)?://(?:[^/@]*@)?)([^?]*)(?:\?(.*))?", re.DOTALL)
_MALFORMED = (
    "The PostgreSQL URL is malformed or has an unknown option. Write it as "
    "postgresql://user:password@host:5432/database?schema=NAME&pool_size=10, with any of libpq's "
    "options, and percent-encode @ / ? & % and spaces in the password."
)
# A peer that vanishes without a word is noticed in about 25 s, and not in the kernel's hours.
_DEFAULTS = {
    "connect_timeout": 4,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "threadkeep",
}


@dataclass(frozen=True, repr=False)
class PostgresAddress:
    parameters: dict[str, Any]
    schema: str | None
    pool_size: int

    @property
    def place(self) -> str:
        host, port, name = (self.parameters.get(part) for part in ("host", "port", "dbname"))
        return f"PostgreSQL at {host or 'localhost'}:{port or 5432}/{name or ''}"


def parse(url: str) -> PostgresAddress:
    match = _URL.fullmatch(url) if isinstance(url, str) and "\0" not in url else None
    # A stray "@" means that part of the password would be taken for the host or the database.
    if match is None or "@" in match[2]:
        raise InputError(_MALFORMED)
    ours: dict[str, str] = {}
    theirs = []
    for option in filter(None, (match[3] or "").split("&")):
        name, _, value = option.partition("=")
        if name in ("schema", "pool_size"):
            ours[name] = unquote(value)
        else:
            theirs.append(option)
    given = None
    with suppress(psycopg.Error, UnicodeError):  # Reported below, without libpq's quotation.
        given = conninfo_to_dict(f"{match[1]}{match[2]}?{'&'.join(theirs)}")
    if given is None or not re.fullmatch(r"[0-9,]*", str(given.get("port", ""))):
        raise InputError(_MALFORMED)
    size = ours.get("pool_size", "10")
    if not re.fullmatch(r"[1-9][0-9]{0,3}", size):
        raise InputError("pool_size in the PostgreSQL URL must be a number from 1 to 9999.")
    return PostgresAddress({**_DEFAULTS, **given}, ours.get("schema"), int(size))
