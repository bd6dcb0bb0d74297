"""The apps that a user has data in. Each keeps its own memories and index, in a sub-namespace."""

import os

from threadkeep._storage import keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.database import Database
from threadkeep._storage.port import Put


def listing(user: bytes, app: str) -> Put:
    """The row that leads erasure to an app's sub-namespace. Write it with or before anything there.

    Its nonce lets an erasure remove it only if nothing has been started since it looked.
    """
    value = pack([app, os.urandom(4)], inline=True).data
    return Put(user, keys.SUBNAMESPACE + keys.app(app), value)


def ensure_listed(db: Database, user: bytes, app: str) -> None:
    row = listing(user, app)
    if db.get(row.partition, row.key) is None:
        db.commit([row])


def read_name(value: bytes) -> str:
    return str(unpack(value)[0])


def of_user(db: Database, user: bytes) -> list[str]:
    return sorted(
        read_name(value) for _, value in db.scan(user, keys.SUBNAMESPACE + keys.APP_PREFIX)
    )
