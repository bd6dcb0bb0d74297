"""Pins and notes: short texts that stay in view however much of the conversation is left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import msgspec

from threadkeep._errors import InputError, NotFoundError
from threadkeep._log import edits
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.reader import PrunedError, Reader
from threadkeep._plain import require_text
from threadkeep._storage.codec import Packed, pack

if TYPE_CHECKING:
    from threadkeep._log.writer import Log

Speaker = Literal["caller", "user", "assistant", "tool"]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]

_HANDLE = re.compile(r"tk:(\d{1,15})\.\d{1,9}")
_LINES = re.compile(r"(.+?)(?::|#L)(\d{1,9})(?:-L?(\d{1,9}))?")
_SHOWN_ID_CHARS = 24


class Citation(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """Where something can be read: an entry, a tool's output, lines of a file, or a URL."""

    session: str | None = None  # None on a note that cites its own session
    hop: Count = 0  # that session's place in a packet's lineage, since ids recur across stores
    seq: Count | None = None
    handle: str | None = None
    path: str | None = None
    lines: tuple[Count, Count] | None = None
    url: str | None = None

    def __str__(self) -> str:
        if self.path is not None:
            return f"{self.path}:{self.lines[0]}-{self.lines[1]}" if self.lines else self.path
        session = (self.session or "")[:_SHOWN_ID_CHARS]
        return self.url or (session if self.seq is None else f"{session}#{self.seq}")


@dataclass(frozen=True, slots=True)
class Note:
    """A note or a pin. `seq` is its entry, and a pin's `kind` is "pin"."""

    seq: int
    kind: str
    text: str
    by: Speaker | Literal["threadkeep"] = "caller"
    """Whose word it is."""
    reason: str | None = None
    """A decision's reason, or the evidence against a hypothesis."""
    sources: tuple[Citation, ...] = ()
    irreversible: bool = False


@dataclass(frozen=True, slots=True)
class Posted:
    """A note, and whether it is pinned."""

    note: Note
    pinned: bool


def note_line(note: Note) -> str:
    """A note as a model reads it."""
    marks = [note.by] * (note.by not in ("caller", "threadkeep"))
    label = ", ".join([*marks, *["irreversible"] * note.irreversible])
    reason = f" Because: {note.reason}" if note.reason else ""
    cited = f" [{', '.join(map(str, note.sources))}]" if note.sources else ""
    return f"{note.kind}{f' ({label})' if label else ''}: {note.text}{reason}{cited}"


def reword(reader: Reader, found: edits.Standing, text: str) -> Packed:
    """A note's or pin's body with new text, and all else as it was."""
    seq = found.original.seq
    for other in _with_text(reader, text) if found.original.kind is Kind.PIN else ():
        if other.pinned and other.note.text == text and other.note.seq != seq:
            raise InputError(
                f"Entry {other.note.seq} pins that text already. Withdraw entry {seq} instead."
            )
    return pack({**found.body(reader), "text": text})


def read_note(seq: int, body: Any) -> Note:
    return Note(
        seq,
        body["kind"],
        body["text"],
        body.get("by", "caller"),
        body.get("reason"),
        msgspec.convert(body["sources"], tuple[Citation, ...]) if "sources" in body else (),
        body.get("irreversible", False),
    )


def draft_posted(posted: Posted) -> Draft:
    note = posted.note
    details = {
        "by": note.by != "caller" and note.by,
        "reason": note.reason,
        "sources": [msgspec.to_builtins(source) for source in note.sources],
        "irreversible": note.irreversible,
    }
    body = {"kind": note.kind, "text": note.text} | {k: v for k, v in details.items() if v}
    return Draft(Kind.PIN if posted.pinned else Kind.NOTE, pack(body), EntryIndex.PINS)


def read_pins_and_notes(reader: Reader) -> list[Posted]:
    found = edits.standing(reader.indexed(EntryIndex.PINS), Kind.PIN, Kind.NOTE)
    return [_posted(reader, one) for one in found]


def _posted(reader: Reader, found: edits.Standing) -> Posted:
    original = found.original
    return Posted(read_note(original.seq, found.body(reader)), original.kind is Kind.PIN)


def _with_text(reader: Reader, text: str) -> list[Posted]:
    """The pins and notes that stand, and may have this text. It reads each entry once."""
    upto, by_hash = reader.memo.pop(_with_text, (0, {}))
    if upto > reader.upto:
        upto, by_hash = 0, {}
    for entry in reader.indexed(EntryIndex.PINS, upto + 1):
        if entry.kind is not Kind.WITHDRAW:
            seq = edits.target(entry) if entry.kind is Kind.REPLACE else entry.seq
            by_hash.setdefault(hash(edits.content(reader, entry)["text"]), set()).add(seq)
    found = []
    for seq in sorted(by_hash.get(hash(text), ())):
        try:
            found.append(_posted(reader, edits.find_standing(reader, seq)))
        except PrunedError:
            raise
        except NotFoundError:
            by_hash[hash(text)].remove(seq)  # withdrawn
    reader.memo[_with_text] = reader.upto, by_hash
    return found


def post(
    log: "Log",
    kind: str,
    text: str,
    *,
    pinned: bool = False,
    by: Speaker = "caller",
    reason: str | None = None,
    sources: Sequence[int | str] = (),
    irreversible: bool = False,
) -> int:
    """Add a pin or a note, unless the same one stands. Returns its entry."""
    if by not in get_args(Speaker):
        raise InputError(f"by is {by!r:.40}. Use one of {', '.join(get_args(Speaker))}.")
    if not isinstance(sources, list | tuple):
        raise InputError("sources must be a list of entry numbers, handles, paths and URLs.")
    note = Note(
        0,
        require_text(kind, "A note's kind", limit=100),
        require_text(text, "A pin" if pinned else "A note"),
        by,
        None if reason is None else require_text(reason, "A note's reason"),
        tuple(map(_citation, sources)),
        bool(irreversible),
    )

    def decide(reader: Reader) -> tuple[list[Draft], int]:
        for source in note.sources:
            if source.seq is not None:
                reader.entry(source.seq)
        for posted in _with_text(reader, note.text):
            if posted.pinned == pinned and _repeats(note, posted):
                return [], posted.note.seq
        return [draft_posted(Posted(note, pinned))], reader.upto + 1

    return log.decide(decide)


def _repeats(new: Note, posted: Posted) -> bool:
    old = posted.note
    if (new.kind, new.text) != (old.kind, old.text):
        return False
    adds = new.reason not in (None, old.reason) or new.irreversible > old.irreversible
    return posted.pinned or (new.by == old.by and not adds and set(new.sources) <= set(old.sources))


def _citation(source: object) -> Citation:
    if type(source) is int and source > 0:
        return Citation(seq=source)
    if not isinstance(source, str) or not 0 < len(text := source.strip()) <= 2000:
        raise InputError(
            f"{source!r:.60} is not a source. Give an entry's number, a handle such as "
            "'tk:12.0', a path such as 'src/app.py:10-20', or a URL."
        )
    if handle := _HANDLE.fullmatch(text):
        return Citation(seq=int(handle[1]), handle=text)
    if "://" in text:
        return Citation(url=text)
    if lines := _LINES.fullmatch(text):
        first, last = sorted((int(lines[2]), int(lines[3] or lines[2])))
        return Citation(path=lines[1], lines=(first, last))
    return Citation(path=text)
