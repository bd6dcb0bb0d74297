"""Finds the codes, ids and addresses in a message: what a later tool call is likely to need."""

import re
import string
from collections.abc import Iterable, Iterator

from threadkeep._context.entries import FoundIdentifier
from threadkeep._providers.parts import Call, Message, Result, Text

# ASCII only, so that a Korean particle is not taken for part of the code that it follows.
_INSIDE = (string.ascii_letters + string.digits + "_-.@/:+#=?&%~").encode()
_NEVER_FIRST = b"-.@:+=?&%"
_ONLY_CANDIDATES = bytes(byte if byte in _INSIDE else ord(" ") for byte in range(256))
# Most of a text is plain words, which this passes over.
_CANDIDATE = re.compile(rb" [%s]*+(?=[^ \d@/]*+[\d@/]|[A-Z]{5})([^ ]{5,})" % _NEVER_FIRST)
_NOT_ASCII = re.compile(r"[^\0-\x7f][^!-~]*")
# The key that stands before a value, as in `"id": ["`. It is read backwards, from the value.
_FIELD = re.compile(r"""\n?(?:["']\\?)?\[? ?:["']\\?(\w{1,40})["']""", re.ASCII)
_TELLING = re.compile(r"\d|@.+\.|/.+[/.]")
_SIGN = re.compile(r"[0-9@/]|[A-Z]{5}")  # every candidate has one
_QUANTITY = re.compile(r"\d\d?:\d\d(:\d\d)?(\+\d)?|\d{1,4}\.\d+|\d{1,3}-[a-z-]+")
# JSON text writes Korean as \uc608, which is no code, and which would cling to one beside it.
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt])")
_LONGEST = 200
_SCANNED_CHARS = 200_000


def in_text(text: str, seq: int = 0, used: bool = False) -> Iterator[FoundIdentifier]:
    """The identifiers in a text, in order. Of a very long one, only the two ends are searched."""
    return (FoundIdentifier(value, field, seq, used) for value, field in _with_fields(text))


def may_hold_one(text: str) -> bool:
    """A quick look, which is never wrong when it says no."""
    return len(text) >= 5 and bool(_SIGN.search(text))


def _with_fields(text: str) -> Iterator[tuple[str, str]]:
    if len(text) > _SCANNED_CHARS:
        text = f"{text[: _SCANNED_CHARS // 2]} {text[-_SCANNED_CHARS // 2 :]}"
    if "\\" in text:
        text = _ESCAPE.sub(" ", text)
    narrow = text if text.isascii() else _NOT_ASCII.sub(lambda run: " " * len(run[0]), text)
    for match in _CANDIDATE.finditer(f" {narrow}".encode().translate(_ONLY_CANDIDATES)):
        value, start = match[1].decode().rstrip(".:-/?&="), match.start(1) - 1
        if not 5 <= len(value) <= _LONGEST or _QUANTITY.fullmatch(value):
            continue
        # A booking code may be all letters.
        if _TELLING.search(value) or (value.isupper() and value.isalpha() and len(value) <= 8):
            field = _FIELD.match(text[max(start - 48, 0) : start][::-1])
            yield value, field[1][::-1] if field else ""


def in_message(message: Message, seq: int) -> Iterator[FoundIdentifier]:
    for part in message.parts:
        if isinstance(part, Call | Text | Result):
            used = isinstance(part, Call) or (isinstance(part, Text) and message.role == "user")
            yield from (FoundIdentifier(value, field, seq, used) for value, field in in_part(part))


def values_in(message: Message) -> Iterator[str]:
    parts = (part for part in message.parts if isinstance(part, Call | Text | Result))
    return (value for part in parts for value, _ in in_part(part))


def in_part(part: Call | Text | Result) -> list[tuple[str, str]]:
    """A part's identifiers and fields. The part caches them, as every reduction asks again."""
    found: list[tuple[str, str]] | None = vars(part).get("_identifiers")
    if found is None:
        text = part.arguments if isinstance(part, Call) else part.text
        found = vars(part)["_identifiers"] = list(_with_fields(text))
    return found


def distinct(found: Iterable[FoundIdentifier]) -> list[FoundIdentifier]:
    """Each value once, where it first stood, with all that its occurrences tell of it."""
    merged: dict[str, FoundIdentifier] = {}
    for one in found:
        first = merged.setdefault(one.value, one)
        if (one.used and not first.used) or (one.field and not first.field):
            field, used = first.field or one.field, first.used or one.used
            merged[one.value] = first._replace(field=field, used=used)
    return list(merged.values())


def listed(found: Iterable[FoundIdentifier]) -> str:
    by_field: dict[str, list[str]] = {}
    for one in found:
        by_field.setdefault(one.field, []).append(one.value)
    groups = sorted(by_field.items(), key=lambda group: bool(group[0]))
    return "; ".join(f"{field}: " * bool(field) + ", ".join(values) for field, values in groups)


def listed_within(found: Iterable[FoundIdentifier], chars: int) -> str:
    """A list of as many identifiers as fit in `chars`, taken from each field in turn."""
    ranks: dict[str, int] = {}
    ranked = []
    for one in distinct(found):
        ranks[one.field] = rank = ranks.get(one.field, 0) + 1
        ranked.append((rank, one))
    chosen = []
    for rank, one in sorted(ranked, key=lambda pair: pair[0]):
        chars -= len(one.value) + 2 + (len(one.field) + 2 if rank == 1 else 0)
        if chars < 0:
            break
        chosen.append(one)
    return listed(chosen)
