"""A session's messages for a packet: who said what, each call with its result, and what failed."""

import json
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from threadkeep._claims.evidence import Passage, passages
from threadkeep._context.render.previews import full_text, handle_for, tool_parts
from threadkeep._context.task.outcomes import failure_in, parsed
from threadkeep._log import edits
from threadkeep._log.entries import Kind
from threadkeep._log.pins import Citation, Speaker
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._privacy.filter import mask_credentials
from threadkeep._providers.parts import Call, Message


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
    """A session's messages, with edits applied."""

    def __init__(self, reader: Reader, hop: int) -> None:
        self.session, self.hop = reader.meta.id, hop
        self.messages: dict[int, Message] = {}
        self.exchanges: list[AnsweredCall] = []
        self._open: dict[str, dict[int, deque[tuple[int, Call]]]] = {}  # by id, then by entry
        times = {}
        for one in edits.standing(reader.entries(), Kind.MESSAGE):
            seq = one.original.seq
            message = self.messages[seq] = Record.from_body(one.body(reader)).message
            times[seq] = one.original.at
            for position, part in enumerate(tool_parts(message)):
                if isinstance(part, Call):
                    self._open.setdefault(part.id, {}).setdefault(seq, deque()).append(
                        (position, part)
                    )
                    continue
                waiting = [call for _, call in self.unanswered] if part.name else ()
                asked, call = self._answer(part.id_among(waiting)) or (seq, None)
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

    def who_gave(self, seq: int, value: str, field: str) -> Speaker | None:
        """Whose word an identifier is at this entry, or None if it is not there."""
        if (message := self.messages.get(seq)) is None or message.author == "system":
            return None
        texts: list[tuple[Speaker, str]] = [(message.author, message.text)]
        texts += [("assistant", call.arguments) for call in message.calls]
        texts += [("tool", full_text(result)) for result in message.results]
        spellings = (value, json.dumps(value)[1:-1])
        found = (by for by, text in texts if field in text and any(s in text for s in spellings))
        return next(found, None)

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


def failure_of(exchange: AnsweredCall) -> str | None:
    return failure_in(exchange.text, exchange.is_error)
