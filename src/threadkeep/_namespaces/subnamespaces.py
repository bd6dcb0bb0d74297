"""A sub-namespace is data of a user's that a holder, such as an app, keeps apart from the rest.

The user and the holder both list it, so that it goes with whichever of them goes first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from threadkeep._namespaces.namespaces import Namespace, erase_namespace, find_namespace
from threadkeep._storage import keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.database import Database, attempts
from threadkeep._storage.port import Check, Delete, Put

LABEL: Final = b"a"
"""The row of its namespace that says, in names, whose it is."""
TAG_BYTES: Final = keys.TAG_BYTES


def owner_of(tag: bytes) -> bytes:
    """The partition of the sub-namespace whose name ends in `tag`."""
    return keys.shared_scope("")[:1] + tag


def read_label(db: Database, partition: bytes) -> dict[str, str] | None:
    stored = db.get(partition, LABEL)
    return None if stored is None else dict(unpack(stored))


@dataclass(frozen=True, slots=True)
class Subnamespace:
    """The namespace that one holder keeps for one user. Both are given as partitions."""

    db: Database
    holder: bytes
    user: bytes

    @property
    def owner(self) -> bytes:
        return keys.subnamespace(self.holder, self.user)

    def find(self) -> Namespace | None:
        return find_namespace(self.db, self.owner)

    def is_listed(self) -> bool:
        """Whether anything of it is stored, though its erasure may have begun."""
        return any(self.db.get_many(self._links))

    def start(self, label: dict[str, str], conditions: Sequence[Check]) -> None:
        """Try once to make it, and then `find` tells. `open_namespace` would leave it unlisted."""
        if self.db.get(self.owner, keys.NAMESPACE) is not None:
            if self.find() is None:
                erase_namespace(self.db, self.owner)
            return
        partition = keys.new_namespace()
        self.db.commit(
            [
                Put(self.owner, keys.NAMESPACE, partition, None),
                Put(partition, LABEL, pack(label, inline=True).data),
                *(Put(*link, keys.PRESENT) for link in self._links),
                *conditions,
            ]
        )

    def erase(self) -> None:
        """Safe to repeat after an interruption, since the lists are changed last."""
        for _ in attempts("a memory scope"):
            erase_namespace(self.db, self.owner)
            unlisted = [Delete(*link) for link in self._links]
            if self.db.commit([Check(self.owner, keys.NAMESPACE, None), *unlisted]):
                return

    @property
    def _links(self) -> list[tuple[bytes, bytes]]:
        return [
            (self.user, keys.SUBNAMESPACE + self.holder),
            (self.holder, keys.SUBNAMESPACE + self.user),
        ]


def of_user(db: Database, user: bytes) -> list[Subnamespace]:
    return [Subnamespace(db, holder, user) for holder, _ in db.scan(user, keys.SUBNAMESPACE)]


def of_holder(db: Database, holder: bytes) -> list[Subnamespace]:
    return [Subnamespace(db, holder, user) for user, _ in db.scan(holder, keys.SUBNAMESPACE)]
