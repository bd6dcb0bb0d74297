"""The rows by which memories are found without reading them all. Part of the stored format.

Each row is a prefix, what the memory is listed under, and its id. A procedure's rows hardly
depend on its state, since a rollback has to swap all procedures in one commit.
"""

from collections.abc import Callable
from typing import Final

from threadkeep._memory.store.records import STATEMENTS, MemoryKind, MemoryRecord, Place
from threadkeep._storage import keys

EXPIRY: Final = b"mx"  # + time
BY_KIND: Final = b"mk"  # + a standing kind, "fact" or "proposed", + NUL
BY_TEXT: Final = b"my"  # + fingerprint + when it ended
BY_TOPIC: Final = b"mw"  # + fingerprint + when it ended
BY_SOURCE: Final = b"ml"  # + a stretch of a log, or WIDESPREAD
CHANGED: Final = b"mz"  # + when it was replaced, corrected or refused
OF_FORMAT_1: Final = (b"mt", b"ms")

STANDING: Final[tuple[MemoryKind, ...]] = ("profile", "procedure")
WIDESPREAD: Final = BY_SOURCE + b"\0"
OPEN: Final = b"\xff" * 8
_STRETCH: Final = 16  # entries
_MOST_STRETCHES: Final = 6  # so that a memory with many sources still fits one commit


def moment(time: int | None) -> bytes:
    """Eight bytes that sort as times do. None, for what has not ended, sorts last."""
    return OPEN if time is None else (time + 2**63).to_bytes(8)


def of_kind(name: str) -> bytes:
    return BY_KIND + name.encode() + b"\0"


def of_place(place: Place) -> bytes:
    return BY_SOURCE + b"\1" + place[0] + keys.number(place[1] // _STRETCH)


def rows(record: MemoryRecord | None, fingerprint: Callable[..., bytes]) -> set[bytes]:
    """The keys of all the rows that list this memory."""
    if record is None:
        return set()
    sources = set(map(of_place, record.places))
    under = [*sources] if len(sources) <= _MOST_STRETCHES else [WIDESPREAD]
    if record.kind in (*STANDING, "fact") and record.state == "current":
        under.append(of_kind(record.kind))
    if record.state == "proposed":
        under.append(of_kind("proposed"))
    if record.expires is not None:
        under.append(EXPIRY + keys.number(record.expires))
    if record.kind == "procedure":
        under.append(BY_TEXT + fingerprint(record.history[0].text) + OPEN)
        under += [CHANGED + moment(record.history[0].at)] if sources else []
    else:
        end = moment(record.valid_until)
        under.append(BY_TEXT + fingerprint(record.text) + end)
        if record.topic and record.kind in (*STATEMENTS, "summary"):
            under.append(BY_TOPIC + fingerprint(record.about, record.topic) + end)
        if record.state == "retired" or record.was_corrected:
            under.append(CHANGED + moment(record.history[-1].at))
    return {prefix + record.id.encode() for prefix in under}
