"""A session's messages for a packet: who said what, each call with its result, and what failed."""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from threadkeep._claims.evidence import Passage, passages
from threadkeep._context.render.previews import full_text, handle_for, tool_parts
from threadkeep._log import edits
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.pins import Citation
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._privacy.filter import mask_credentials
from threadkeep._providers.parts import Call, Message

_OUTCOME_CHARS = 200
_FAILED = re.compile(
    r"\A\s*(?i:error|fatal|failed|failure|exception|오류|에러|실패)(?![a-z_])"
    r"|\A\s*[\w.]*(?:Error|Exception)(?::|$)"
    r"|^(?:Traceback \(most recent call last\)|FAILED\b|FAIL[:\s]|--- FAIL|panic:|npm ERR!)"
    r"|^[= ]*(?:Tests?:\s+)?[1-9]\d* (?:failed|failing|errors?)\b"
    r"|^[\[(]?(?i:(?:\w+ )?exit(?:ed with)?(?: code| status)?|return ?code)[:= ]+-?[1-9]",
    re.MULTILINE,
)
# The line that names the failure, the most telling kind first.
_CAUSES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^E {2,}(\S.*)",
        r"^ *([\w.]*(?:Error|Exception)\b.*)",
        r"^(.{0,200}?(?:(?i:\berror\b|\bfail|\bfatal\b|\bpanic\b)|오류|에러|실패).*)",
        r"(\S.*)",
    )
]
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.:+Z]*|\b0x[0-9a-fA-F]{6,}\b|\b\d+\.\d+ ?m?s\b"
    r"|\b\d+ ?ms\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)
_EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code")
_STREAMS = ("error", "stderr", "stdout", "output", "message")


@dataclass
class AnsweredCall:
    """A call and its result. `call` is None if that is no longer in the log."""

    call: Call | None
    raw: str
    is_error: bool
    source: Citation
    waited: int  # microseconds

    @property
    def tool(self) -> str:
        return self.call.name if self.call else "unknown"

    @cached_property
    def text(self) -> str:
        """The result with credentials masked, as a whole, since an excerpt could cut one in two."""
        return mask_credentials(self.raw)

    @cached_property
    def value(self) -> Any:
        return parsed(self.text)


class Transcript:
    """The messages from entry `start` up to `end`, with edits applied."""

    def __init__(self, reader: Reader, hop: int, start: int = 1, end: int | None = None) -> None:
        self.session, self.hop = reader.meta.id, hop
        self.messages: dict[int, Message] = {}
        self.exchanges: list[AnsweredCall] = []
        self._open: dict[str, dict[int, deque[tuple[int, Call]]]] = {}  # by id, then by entry
        stop = reader.upto + 1 if end is None else end
        covered = takewhile(lambda entry: entry.seq < stop, reader.entries(start))
        times = {}
        for one in edits.standing(
            [*covered, *reader.indexed(EntryIndex.EDITS, stop)], Kind.MESSAGE
        ):
            seq = one.original.seq
            message = self.messages[seq] = Record.from_body(one.body(reader)).message
            times[seq] = one.original.at
            for position, part in enumerate(tool_parts(message)):
                if isinstance(part, Call):
                    self._open.setdefault(part.id, {}).setdefault(seq, deque()).append(
                        (position, part)
                    )
                    continue
                asked, call = self._answer(part.id) or (seq, None)
                source = self.cite(seq, handle_for(seq, position))
                waited = times[seq] - times[asked]
                self.exchanges.append(
                    AnsweredCall(call, full_text(part), part.is_error, source, waited)
                )

    @property
    def unanswered(self) -> list[tuple[int, Call]]:
        """The calls that have no result, in the order that they were made."""
        places = {
            (seq, position): call
            for replies in self._open.values()
            for seq, calls in replies.items()
            for position, call in calls
        }
        return [(place[0], places[place]) for place in sorted(places)]

    def cite(self, entry: int | None, handle: str | None = None) -> Citation:
        return Citation(session=self.session, hop=self.hop, seq=entry, handle=handle)

    def said(self, author: str) -> Iterator[tuple[int, str]]:
        for seq, message in self.messages.items():
            if message.author == author and message.text.strip():
                yield seq, message.text

    def passages(self, seq: int) -> list[Passage]:
        """An entry's passages with credentials masked, as a packet quotes them."""
        found = passages(seq, self.messages[seq]) if seq in self.messages else ()
        return [Passage(seq, one.source, mask_credentials(one.text)) for one in found]

    def _answer(self, id: str) -> tuple[int, Call] | None:
        # Models reuse ids: a result belongs to the first such call of the newest reply with one.
        if not (replies := self._open.get(id)):
            return None
        seq, calls = replies.popitem()
        _, call = calls.popleft()
        if calls:
            replies[seq] = calls
        return seq, call


def parsed(text: str) -> Any:
    """The JSON value that a text is, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def failure_of(exchange: AnsweredCall) -> str | None:
    """The failure in one line, less the times and addresses that vary between runs."""
    value, text = exchange.value, exchange.text
    if isinstance(value, dict):
        streams = "\n".join(str(value[key]) for key in _STREAMS if value.get(key))
        failed, text = _reports_failure(value), streams or text
    else:
        failed = value is None and bool(_FAILED.search(text))
    if not failed and not exchange.is_error:
        return None
    cause = find_cause(text)
    return (
        _VARYING.sub("…", cause[1][: _OUTCOME_CHARS * 2].strip())[:_OUTCOME_CHARS] if cause else ""
    )


def find_cause(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(text) for pattern in _CAUSES)), None)


def _reports_failure(value: dict[str, Any]) -> bool:
    return (
        any(value.get(key) for key in ("error", *_EXIT_CODES))
        or any(value.get(key) is False for key in ("ok", "success", "passed"))
        or value.get("status") in ("error", "failed", "failure")
    )
