"""Splits a stream of server-sent events into frames, whose bytes can be passed on as they came."""

import json
import re
from collections.abc import AsyncIterator

from threadkeep._plain import Json
from threadkeep._server.http.encoding import encode_plain

_FRAME_END = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")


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


def event_in(frame: bytes) -> Json | None:
    """The object that a frame holds, if it holds one."""
    data = b"\n".join(line[5:] for line in frame.splitlines() if line.startswith(b"data:"))
    return object_in(data)


def object_in(data: bytes) -> Json | None:
    value = value_in(data)
    return value if isinstance(value, dict) else None


def value_in(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def frame_of(event: Json, named: bool) -> bytes:
    name = f"event: {event.get('type')}\n".encode() if named else b""
    return name + b"data: " + encode_plain(event) + b"\n\n"
