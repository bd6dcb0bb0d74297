"""Splits a stream into frames of one event each, whose bytes can be passed on as they came."""

import json
import re
from collections.abc import AsyncIterator

from threadkeep._plain import Json
from threadkeep._server.http.encoding import encode_plain

_FRAME_END = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
# A brace, a string, or the quote of one that has yet to end.
_TOKEN = re.compile(rb'[{}]|"(?:[^"\\]++|\\.)*+"|"')
_DEPTHS = {ord("{"): 1, ord("}"): -1}


async def frames(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """The frames that each chunk completes, and at the end whatever is left."""
    waiting = bytearray()
    async for chunk in chunks:
        searched, start, found = max(len(waiting) - 3, 0), 0, []
        waiting += chunk
        for end in [match.end() for match in _FRAME_END.finditer(waiting, searched)]:
            found.append(bytes(waiting[start:end]))
            start = end
        del waiting[:start]
        yield found
    if waiting:
        yield [bytes(waiting)]


async def elements(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """As `frames`, for a JSON array of objects. Each has the punctuation before it."""
    waiting, searched, depth = bytearray(), 0, 0
    async for chunk in chunks:
        waiting += chunk
        start, found = 0, []
        while (token := _TOKEN.search(waiting, searched)) and token[0] != b'"':
            searched = token.end()
            depth += _DEPTHS.get(waiting[token.start()], 0)
            if depth == 0:
                found.append(bytes(waiting[start:searched]))
                start = searched
        del waiting[:start]
        searched -= start
        yield found
    if waiting:
        yield [bytes(waiting)]


def event_in(frame: bytes) -> Json | None:
    """The object that a frame holds, if it holds one."""
    if (element := frame.lstrip(b"[, \t\r\n")).startswith(b"{"):
        return object_in(element)
    data = b"\n".join(line[5:] for line in frame.splitlines() if line.startswith(b"data:"))
    return object_in(data)


def is_last(frame: bytes) -> bool:
    """Whether a frame that holds no event closes its stream."""
    return frame.removeprefix(b"data:").strip() in (b"[DONE]", b"]")


def object_in(data: bytes) -> Json | None:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def frame_of(event: Json, named: bool) -> bytes:
    name = f"event: {event.get('type')}\n".encode() if named else b""
    return name + b"data: " + encode_plain(event) + b"\n\n"
