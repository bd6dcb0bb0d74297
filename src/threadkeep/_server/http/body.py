"""Reads a request's body, within limits on its size, its nesting and the time that it takes."""

import asyncio
import json

import numpy as np
from starlette.requests import Request

from threadkeep import InputError
from threadkeep._plain import MAX_DEPTH, MAX_VALUES
from threadkeep._server.http.errors import HttpError
from threadkeep._server.settings import BODY_SECONDS

SMALL_BODY = 2**16
"""Larger bodies are worked on off the event loop."""
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_CHUNK = 2**18


async def read_body(request: Request, limit: int) -> bytes:
    """Read the whole body. One that declares itself too large is refused unread."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise _too_large(limit)
    except TimeoutError:
        raise HttpError(408, "timeout", f"The body took over {BODY_SECONDS} s to come.") from None
    return bytes(body)


def require_shallow(body: bytes) -> None:
    """Refuse JSON that is nested too deeply or has too many values, without building it."""
    if len(body) < MAX_VALUES and body.count(b"[") + body.count(b"{") <= MAX_DEPTH:
        return
    # In UTF-16, half of a letter can look like a quote or a bracket.
    narrow = body.decode(json.detect_encoding(body), "replace").encode("ascii", "replace")
    unescaped = narrow.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quoted = depth = values = 0
    for start in range(0, len(marks), _CHUNK):
        chunk = marks[start : start + _CHUNK]
        inside = (np.cumsum(chunk == ord('"')) + quoted) % 2
        bare = np.where(inside, 0, chunk)
        opens, closes = np.isin(bare, list(b"[{")), np.isin(bare, list(b"]}"))
        depths = np.cumsum(opens.astype(np.int8) - closes) + depth
        values += int(opens.sum() + (bare == ord(",")).sum())
        if depths.max() > MAX_DEPTH:
            raise InputError(f"The body is nested over {MAX_DEPTH} deep. Flatten it.")
        if values > MAX_VALUES:
            raise InputError(f"The body has over {MAX_VALUES:,} parts. Send it in pieces.")
        quoted, depth = int(inside[-1]), int(depths[-1])


def _too_large(limit: int) -> HttpError:
    message = f"The body is over {limit:,} bytes. Send less at once, or raise --max-body."
    return HttpError(413, "too_large", message)
