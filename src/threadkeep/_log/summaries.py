"""Summaries, and the entries that adopt or undo them. Each holds the whole summary in force."""

from typing import Literal

import msgspec

from threadkeep._log import edits
from threadkeep._log.entries import Draft, Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._storage.codec import pack

Source = Literal["user", "assistant", "tool"]


class Claim(msgspec.Struct, frozen=True):
    """One checked statement of a summary. `quote` is from one of `entries`, and `by` said it.

    `text` is the model's wording, or empty where only the quote is shown.
    """

    section: str
    text: str
    by: Source
    entries: tuple[int, ...]
    quote: str


class Summary(msgspec.Struct, frozen=True):
    """The checked claims that stand in for a range of dropped messages."""

    start: int
    end: int  # the first entry that it does not cover
    read_upto: int  # the head when it was written
    claims: tuple[Claim, ...]
    model: str
    rejected: tuple[str, ...] = ()


class FoldEntry(msgspec.Struct, frozen=True):
    summary: Summary | None
    undoes: int = 0  # this fold, and all later ones

    def draft(self) -> Draft:
        return Draft(Kind.FOLD, pack(msgspec.to_builtins(self)), EntryIndex.FOLDS)


def read_fold(reader: Reader, entry: Entry) -> FoldEntry:
    return reader.struct(entry, FoldEntry)


def last_fold(reader: Reader) -> tuple[int, FoldEntry]:
    """The newest fold or undo and its number, which is 0 if there is none."""
    entry = reader.latest(EntryIndex.FOLDS)
    return (entry.seq, read_fold(reader, entry)) if entry else (0, FoldEntry(None))


def standing_folds(reader: Reader) -> dict[int, Summary]:
    standing: dict[int, Summary] = {}
    for entry in reader.indexed(EntryIndex.FOLDS):
        fold = read_fold(reader, entry)
        if fold.undoes:
            standing = {seq: summary for seq, summary in standing.items() if seq < fold.undoes}
        # After pruning, an undo may be all that is left of the fold that it went back to.
        if fold.summary and not (fold.undoes and standing):
            standing[entry.seq] = fold.summary
    return standing


def current_claims(reader: Reader, summary: Summary) -> tuple[Claim, ...]:
    """List a summary's claims, but for those whose source has been replaced or withdrawn."""
    edited = {
        edits.target(entry) for entry in reader.indexed(EntryIndex.EDITS, summary.read_upto + 1)
    }
    return tuple(claim for claim in summary.claims if edited.isdisjoint(claim.entries))
