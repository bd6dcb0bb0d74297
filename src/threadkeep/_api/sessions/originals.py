"""Reads back what a request shortened, from the session or from one that handed over to it."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from threadkeep._context.render.previews import read_handle
from threadkeep._errors import InputError, NotFoundError
from threadkeep._handover.build.contents import received_packet
from threadkeep._handover.schema.packet import Packet
from threadkeep._handover.schema.parts import Origin
from threadkeep._log import catalog, delegations
from threadkeep._log.permissions import read_permissions
from threadkeep._log.pins import Citation
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._plain import require_count, require_text

_CITED = re.compile(r"(.+)#(\d{1,18})(\.\d{1,9})?")
_HANDLE = re.compile(r"tk:(\d{1,18})\.\d{1,9}")
_AROUND = 150  # characters on each side of a match in a long line


def read_original(log: Log, handle: str) -> str:
    """A handle such as tk:12.0 is the session's own, or else its nearest predecessor's.

    A citation such as fix-1#12, or fix-1#12.1 for its second result, names its session.
    """
    if cited := _CITED.fullmatch(handle.strip(" \n[].")) if isinstance(handle, str) else None:
        bare = f"tk:{cited[2]}{cited[3] or '.0'}"
        if found := _inherited(log, bare, cited[1]):
            return found[1]
        if cited[1] in (log.meta.id, str(Citation(session=log.meta.id))):
            return log.read(lambda reader: read_handle(reader, bare))
        raise NotFoundError(f"{log.name} was handed no tool call or result at {cited[0]}.")
    try:
        return log.read(lambda reader: read_handle(reader, handle))
    except (NotFoundError, InputError):
        if not log.read(partial(_once_held, handle)) and (found := _inherited(log, handle)):
            return found[1]
        raise


def namesake(log: Log, handle: str, text: str) -> str | None:
    """The citation of another text than this, which a predecessor has at the same handle."""
    with suppress(NotFoundError, InputError):
        if (found := _inherited(log, handle)) and found[1] != text:
            return found[0]
    return None


def _inherited(log: Log, handle: object, session: str | None = None) -> tuple[str, str] | None:
    """The citation and the text of a handle in the nearest predecessor that had it."""
    match = _HANDLE.search(handle) if isinstance(handle, str) else None
    if match is None or (packet := log.read(received_packet)) is None:
        return None
    for origin in (one for one in _origins(packet, session) if int(match[1]) <= one.head):
        source = catalog.find(log.db, origin.session)
        if source is None or not _may_read(log, source, origin, packet, match[0]):
            raise NotFoundError(
                f"{log.name} cannot read {match[0]} of {origin.session!r:.80}: that session is "
                "gone, or it was not handed over."
            )
        if session or source.read(partial(_once_held, match[0])):
            text = source.read(lambda reader: read_handle(reader, match[0]))
            return f"{origin.session}#{match[0].removeprefix('tk:')}", text
    return None


def _once_held(handle: object, reader: Reader) -> bool:
    """Whether the handle may have named something here. If that is gone, no other stands in."""
    match = _HANDLE.search(handle) if isinstance(handle, str) else None
    if match is None or not 0 < (seq := int(match[1])) <= reader.upto:
        return False
    with suppress(NotFoundError, InputError):
        read_handle(reader.before(seq + 1), match[0])
        return True
    return not reader.shows(seq)


def _origins(packet: Packet, session: str | None) -> list[Origin]:
    origins = list(reversed(packet.lineage))
    if session is None:
        return origins
    # A citation shows only the start of a long id.
    named = [one for one in origins if one.session == session] or [
        one for one in origins if str(Citation(session=one.session)) == session
    ]
    if len(ids := {one.session for one in named}) > 1:
        raise InputError(f"{session!r} may be any of {sorted(ids)}. Put the whole id before '#'.")
    return named


def _may_read(log: Log, source: Log, origin: Origin, packet: Packet, handle: str) -> bool:
    """A subagent, or a successor with other permissions, reads only what its packet cites."""
    ours, theirs = log.meta, source.meta
    if (theirs.created, theirs.user, theirs.app) != (origin.started, ours.user, ours.app):
        return False
    if source.read(delegations.is_private) and not log.read(delegations.is_private):
        return _cites(packet, origin, handle) and not theirs.private
    if log.read(delegations.is_subagent):
        return _cites(packet, origin, handle)
    permissions = log.read(read_permissions)
    return permissions in (None, source.read(read_permissions)) or _cites(packet, origin, handle)


def _cites(packet: Packet, origin: Origin, handle: str) -> bool:
    seq, cited = int(handle.removeprefix("tk:").partition(".")[0]), list[bool]()

    def visit(members: dict[str, object]) -> None:
        cited.append((members.get("session"), members.get("seq")) == (origin.session, seq))

    json.loads(text := packet.to_json(indent=None), object_hook=visit)
    named = f"{Citation(session=origin.session)}#{handle.removeprefix('tk:')}"
    spellings = [json.dumps(named, ensure_ascii=False)[1:-1], *[handle] * (origin == packet.source)]
    return any(cited) or any(re.search(rf"(?<![\w-]){re.escape(one)}\b", text) for one in spellings)


def select(text: str, search: str | None, lines: Sequence[int] | None) -> str:
    """A range of a text's lines as they are, or the numbered lines in it that hold `search`."""
    first, start, end = 1, 0, len(text)
    if lines is not None:
        if not isinstance(lines, list | tuple) or len(lines) != 2:
            raise InputError("lines must be the first and the last line, as in lines=(10, 20).")
        first = require_count(lines[0], "The first line", least=1)
        last = require_count(lines[1], "The last line", least=first)
        start = _after_lines(text, 0, first - 1)
        end = _after_lines(text, start, last - first + 1)
        if start == len(text) and first > 1:
            count = text.count("\n") + (not text.endswith("\n"))
            raise InputError(f"There is no line {first}. The text has {count}.")
    if search is None:
        return text[start:end]
    return "\n".join(_matches(text, require_text(search, "search"), first, start, end))


def _after_lines(text: str, place: int, count: int) -> int:
    for _ in range(count):
        if not (place := text.find("\n", place) + 1):
            return len(text)
    return place


def _matches(text: str, search: str, line: int, start: int, end: int) -> Iterator[str]:
    # JSON may spell the same letters as escapes.
    spellings = (re.escape(one) for one in (search, json.dumps(search)[1:-1]))
    pattern, counted = re.compile("|".join(spellings), re.IGNORECASE), start
    while match := pattern.search(text, start, end):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        low, high = max(match.start() - _AROUND, 0), min(match.end() + _AROUND, end)
        low = text.rfind("\n", low, match.start()) + 1 or low
        stop = text.find("\n", match.end(), high)
        high = high if stop < 0 else stop
        is_whole = (low == 0 or text[low - 1] == "\n") and (stop >= 0 or high == end)
        yield f"{line}{'' if is_whole else f' (from offset {low})'}: {text[low:high]}"
        # A match that the edge of a long line's extract cut is shown again, whole.
        start = high if stop >= 0 or high == end else max(high - len(match[0]) + 1, match.end())
