"""The identifiers of a transcript under their field names, the likeliest to be needed first."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any

from threadkeep._context.identifiers import in_text
from threadkeep._handover.build.transcript import AnsweredCall, Transcript, parsed
from threadkeep._handover.schema.parts import Identifier
from threadkeep._log.pins import Citation, Speaker
from threadkeep._privacy.filter import mask_credentials
from threadkeep._privacy.structures import masked

_MOST_SIGHTINGS = 20_000
_LONGEST = 200
_NUMBERED_FIELD = re.compile(r"[a-z]+\d")  # "address2"
_DURATION = re.compile(r"[\d.]+(?:m?s|%)")


def ranked_identifiers(transcript: Transcript, earlier: Sequence[Identifier]) -> list[Identifier]:
    """Rank identifiers. Those in use alternate with those only seen, which may be hundreds."""
    found: dict[str, Identifier] = {}
    used: dict[str, None] = {}
    for one in chain(islice(sightings(transcript), _MOST_SIGHTINGS), earlier):
        newest = found.setdefault(one.value, one)
        if one.field and not newest.field:
            found[one.value] = one
        if one.by != "tool":
            used[one.value] = None
    turns: Counter[str] = Counter()
    seen = []
    for value, one in found.items():
        if value not in used:
            turns[one.field] += 1
            seen.append((turns[one.field], one))
    seen.sort(key=lambda pair: pair[0])
    pairs = zip_longest((found[value] for value in used), (one for _, one in seen))
    return [one for pair in pairs for one in pair if one]


def sightings(transcript: Transcript, entries: Iterable[int] | None = None) -> Iterator[Identifier]:
    """Each occurrence of an identifier in the transcript, the newest first."""
    results: dict[int | None, list[AnsweredCall]] = {}
    for exchange in transcript.exchanges:
        results.setdefault(exchange.source.seq, []).append(exchange)
    for seq in reversed(transcript.messages) if entries is None else entries:
        message, source = transcript.messages.get(seq), transcript.cite(seq)
        if message is None or message.author == "system":
            continue
        for call in message.calls:
            yield from _in_value(masked(call.input), "assistant", source)
        for exchange in results.get(seq, ()):
            yield from _in_value(_structure(exchange.value, exchange.text), "tool", source)
        text = mask_credentials(message.text)
        yield from _in_value(_structure(parsed(text), text), message.author, source)


def _structure(value: Any, text: str) -> Any:
    return value if isinstance(value, dict | list) else text


def _in_value(root: Any, by: Speaker, source: Citation) -> Iterator[Identifier]:
    """A list's members and an object's keys stand under the field that holds them."""
    waiting: list[tuple[str, Any, bool]] = [("", root, False)]
    while waiting:
        field, value, is_key = waiting.pop()
        if isinstance(value, dict):
            for key, member in reversed(value.items()):
                waiting += [(field, key, True)] * (not _NUMBERED_FIELD.fullmatch(key))
                waiting.append((key[:60], member, False))
        elif isinstance(value, list):
            waiting += [(field, member, False) for member in reversed(value)]
        elif isinstance(value, str | int) and not isinstance(value, bool):
            text = str(value)
            if (
                not is_key
                and _names_an_id(field)
                and len(text) <= _LONGEST
                and text.split() == [text]
            ):
                yield Identifier(value=text, field=field, by=by, source=source)
                continue
            for one in (one for one in in_text(text) if not _DURATION.fullmatch(one.value)):
                yield Identifier(value=one.value, field=one.field or field, by=by, source=source)


def _names_an_id(field: str) -> bool:
    return field in ("id", "path") or field.endswith(("_id", "Id", "_ids", "_path"))
