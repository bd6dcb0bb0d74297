"""How far a session has been indexed, and which messages it shows."""

from typing import Annotated

import msgspec

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Cursor(msgspec.Struct, array_like=True, frozen=True):
    id: str
    ancestry: tuple[tuple[bytes, _Number], ...]
    upto: _Number
    watermark: _Number
    kept: frozenset[_Number]
    edits: dict[_Number, _Number]
    """For each edited message, the entry that replaces it, or 0 if it was withdrawn."""
    revision: int
    """The head's, which pruning raises."""

    def holder(self, log: bytes, seq: int) -> bytes:
        """The log that stores an entry. `log` is this session's own."""
        return next((ancestor for ancestor, last in self.ancestry if seq <= last), log)

    def shows(self, log: bytes, holder: bytes, seq: int, version: int) -> bool:
        return (
            version <= self.upto
            and self.edits.get(seq, seq) == version
            and (seq >= self.watermark or seq in self.kept)
            and self.holder(log, version) == holder
        )
