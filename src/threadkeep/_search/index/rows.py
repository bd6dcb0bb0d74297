"""Where the index's rows live in a namespace's partition. This is part of the stored format."""

from functools import partial
from typing import Final

from threadkeep._storage import keys
from threadkeep._storage.database import Database, retrying

# What the index is built from. A rebuild keeps these.
DOCUMENT: Final = b"d"  # + the document's key
SUPPRESSED: Final = b"x"  # + the log that holds a message + its number
CHANGED: Final = b"e"  # + a document's key, or a log, to look at again; holds a nonce
OWNER: Final = b"w"  # the partition that points at the namespace, for its jobs

VERSION: Final = b"h"  # a nonce, swapped by every change to the rows below
MANIFEST: Final = b"i"
SEGMENT: Final = b"s"  # + its name
VECTORS: Final = b"v"  # + its name

DOCUMENT_KEY: Final = b"D"
"""Starts a document's key, as `keys.LOG_PREFIX` starts a log's."""


def suffixes(db: Database, partition: bytes, prefix: bytes, page: int = 256) -> list[bytes]:
    """The keys under a prefix, without it. Damage to a row's value does not hide it."""
    found: list[bytes] = []
    while True:
        low = prefix + found[-1] + b"\0" if found else prefix
        some = retrying(partial(db.backend.scan, partition, low, prefix + keys.LAST, limit=page))
        found += (key[len(prefix) :] for key, _ in some)
        if len(some) < page:
            return found
