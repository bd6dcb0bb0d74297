"""The row that lists an index's segments."""

from typing import Final

import msgspec

from threadkeep._errors import VersionError
from threadkeep._log.values import read_struct

LAYOUT: Final = 1
"""Raise it with any change to terms, passages or segments. An older index is then made again."""


class Manifest(msgspec.Struct, array_like=True, frozen=True):
    layout: int
    version: bytes
    complete: bool
    parts: list[tuple[bytes, bytes | None]]  # the names of a segment and of its vectors
    mask: str = ""  # the fingerprint of the filter that it was made under

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        manifest = read_struct(data, cls)
        if manifest.layout > LAYOUT:
            raise VersionError("The search index was written by a newer threadkeep. Upgrade it.")
        return manifest
