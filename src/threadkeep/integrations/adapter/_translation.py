"""A built request, and its translation back into a framework's own messages.

A message is stored in a provider's format, and carries the framework's own. A request is built
from the stored form, and whatever it left unchanged is then swapped for the framework's own part,
so that signatures, ids and content that no format knows still reach the provider.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from threadkeep._context.explain import Context, facts_of
from threadkeep._messages.convert import with_error_shown
from threadkeep._plain import Json
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Call, Media, Message, Part, Result, Role, Text, Thinking
from threadkeep._providers.registry import ANTHROPIC, CONVERSE, RESPONSES
from threadkeep.integrations.adapter._history import StoredMessage


class Pair(NamedTuple):
    """A message's part as threadkeep reads it and as the framework holds it. Either may be None."""

    part: Part | None
    native: Any


@dataclass(frozen=True, slots=True)
class Outgoing:
    """One message of a request. A part with no `native` has to be written from its fields."""

    role: Role
    pairs: list[Pair]
    whole: StoredMessage | None = None  # the stored reply, when it goes exactly as it came
    cached: bool = False  # a cache marker belongs at its end


class BuiltRequest:
    """The next request of a session, in the forms that an adapter may need."""

    context: Context
    """The request in the provider's format, as `Session.context` gives it."""

    def __init__(self, _context: Context) -> None:
        self.context = _context
        self._facts = facts_of(_context)

    @property
    def system(self) -> list[str]:
        """The texts of the system prompt in use, which may be one that was logged as a message."""
        return [message.text for message in self._facts.layout.system]

    @property
    def caches_system(self) -> bool:
        """Whether a cache marker belongs at the end of the system prompt."""
        system, marker = self.context.request.get("system"), self._facts.target.format.marker
        return isinstance(system, list) and any(marker in block for block in system)

    @property
    def can_cache_long(self) -> bool:
        """Whether the model takes cache markers that last an hour."""
        return bool(self._facts.target.inputs.rules.cache_long)

    @property
    def signs_calls(self) -> bool:
        """Whether the model refuses a reply whose first call has no signature."""
        return self._facts.target.inputs.rules.signs_calls

    @property
    def messages(self) -> list[tuple[int, Message]]:
        """Each message after the system prompt, with the number of the entry that it came from."""
        return [(piece.seq, piece.message) for piece in self._facts.layout.pieces]

    def outgoing(
        self,
        history: Sequence[StoredMessage],
        pairs_of: Callable[[StoredMessage], list[Pair] | None],
    ) -> Iterator[Outgoing]:
        """The messages, with the framework's own part wherever the request left one unchanged.

        `pairs_of` gives a stored message's parts, or None if another framework wrote it.
        """
        format, plan = self._facts.target.format, self._facts.reduction
        kept = {version.seq for version in plan.kept}
        shown = {one.seq: one for one in history if one.seq >= plan.start or one.seq in kept}
        own = _OwnParts(format)
        for stored in shown.values():
            if stored.record.message.role == "user":
                own.add(pairs_of(stored) or [])
        marked = _marked_messages(self.context.request, format)
        for place, (seq, message) in enumerate(self.messages):
            if message.role != "assistant":
                pairs = [pair for part in message.parts for pair in own.take(part)]
                yield Outgoing(message.role, pairs, cached=place in marked)
            elif (reply := shown.get(seq)) and reply.record.format is format:
                yield _reply(message, reply, pairs_of(reply))
            else:
                yield Outgoing("assistant", _said(message))


def _reply(message: Message, stored: StoredMessage, pairs: list[Pair] | None) -> Outgoing:
    if pairs is None or stored.record.incomplete:
        return Outgoing("assistant", _said(message))
    if _essence(message) == _essence(stored.record.message):
        return Outgoing("assistant", pairs, stored)
    # OpenAI refuses reasoning without the ids of what followed it, which a rewritten part lacks.
    thinks = stored.record.format is not RESPONSES and Thinking in map(type, message.parts)
    thinking = [pair for pair in pairs if thinks and isinstance(pair.part, Thinking)]
    return Outgoing("assistant", thinking + _said(message))


def _said(message: Message) -> list[Pair]:
    return [Pair(part, None) for part in message.parts if isinstance(part, Text | Call)]


def _essence(message: Message) -> list[object]:
    return [
        (part.id, part.name, part.input, part.is_malformed)
        if isinstance(part, Call)
        else type(part)
        for part in message.parts
        if not isinstance(part, Text) or part.text.strip()
    ]


def _marked_messages(request: Json, format: Format) -> set[int]:
    """Only these formats mark messages, and they write one message for each piece."""
    messages = request["messages"] if format in (ANTHROPIC, CONVERSE) else []
    return {i for i, m in enumerate(messages) if any(format.marker in b for b in m["content"])}


class _OwnParts:
    """The framework's parts on the user's side, found again by what they hold."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._groups: defaultdict[object, deque[tuple[Pair, list[Pair]]]] = defaultdict(deque)

    def add(self, pairs: list[Pair]) -> None:
        """A part that we cannot read travels with the one before it, or else with the first."""
        group: list[Pair] = []
        started = False
        for pair in pairs:
            if pair.part is not None:
                group, started = [] if started else group, True
                self._groups[_key(pair.part)].append((pair, group))
            group.append(pair)

    def take(self, part: Part) -> list[Pair]:
        if not (found := self._groups.get(_key(part))):
            return [Pair(part, None)] if isinstance(part, Text | Media | Result) else []
        pair, group = found.popleft()
        # The framework has its own way to say that a tool failed.
        own = pair.part
        shown = with_error_shown(own, self._format) if isinstance(own, Result) else own
        if _held(part) not in (_held(own), _held(shown)):  # the request shortened it
            return [Pair(part, None) if one is pair else one for one in group]
        return group


def _held(part: Part | None) -> list[object]:
    inner = part.parts if isinstance(part, Result) else ()
    return [_key(one) for one in inner if not isinstance(one, Text) or one.text.strip()]


def _key(part: Part) -> object:
    if isinstance(part, Result):
        return (part.id,)
    if isinstance(part, Media):
        return content_key(part)
    return part.text if isinstance(part, Text) else None


def content_key(media: Media) -> str:
    """The text that is stored for content which no format takes, and that finds it again."""
    if (text := media.readable_text) is not None:
        return text
    digest = hashlib.sha256(media.content or (media.url or "").encode()).hexdigest()
    return f"[{media.kind} {digest[:12]}]"
