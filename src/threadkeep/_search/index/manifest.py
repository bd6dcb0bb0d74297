"""The row that lists an index's segments."""

from typing import Final

import msgspec

from threadkeep._errors import VersionError
from threadkeep._storage.codec import read_struct

LAYOUT: Final = 2
"""Raise it with any change to passages, segments or vectors. An older index is then made again."""


class _Start(msgspec.Struct, array_like=True):
    layout: int


class Manifest(msgspec.Struct, array_like=True, frozen=True):
    layout: int
    version: bytes
    complete: bool
    parts: list[tuple[bytes, bytes | None]]  # the names of a segment and of its vectors
    mask: str  # the fingerprint of the filter that it was made under
    analyzer: str  # see `terms.analyzer`

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        # The number is read alone, since a later layout may differ in all the rest.
        if read_struct(data, _Start).layout > LAYOUT:
            raise VersionError(
                "The search index was written by a newer threadkeep. Upgrade this one, or make "
                "the index again with memory.reindex()."
            )
        return read_struct(data, cls)
