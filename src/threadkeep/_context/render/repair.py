"""Makes each message, and their order, acceptable to the provider. The log is never touched.

What a reply and everything before it become never depends on what comes later, apart from a late
result. That is what keeps the prefix still.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import msgspec

from threadkeep._context import wording
from threadkeep._context.render.previews import full_text
from threadkeep._context.wording import Ours
from threadkeep._messages.convert import Report, carry, carry_media
from threadkeep._messages.record import Record
from threadkeep._messages.waiting import WaitingCalls
from threadkeep._plain import Json
from threadkeep._providers.base import Format, legal_name
from threadkeep._providers.fields import without
from threadkeep._providers.parts import (
    Call,
    Media,
    Message,
    Opaque,
    Part,
    Result,
    Role,
    Text,
    Thinking,
    is_answer,
    open_ids,
)
from threadkeep._providers.profile import Rules
from threadkeep._providers.registry import MARKERS

_OPENING = Message("user", [Ours(wording.OPENING)])
_GO_ON = Message("user", [Ours(wording.GO_ON)])
_ANY_REPLY = Message("assistant", [Text("")])
# Blocks that some format reads. One that was left unread is misplaced, or of another format.
_READ_BLOCKS = frozenset(
    (
        *("text", "image", "document", "tool_use", "tool_result", "thinking", "redacted_thinking"),
        *("image_url", "file", "refusal", "input_text", "output_text", "input_image", "input_file"),
        *("message", "function_call", "function_call_output", "reasoning"),
    )
)


class Piece(msgspec.Struct, frozen=True):
    """A message and its entry. The items of one reply share the first one's number."""

    seq: int
    message: Message


@dataclass(slots=True)
class _Round:
    """A reply, and all that follows it up to the next one."""

    seq: int
    reply: Message | None
    has_blocks: bool = False  # of the provider's own tools, in the reply
    answers: list[Part] = field(default_factory=list)
    unanswered: dict[str, None] = field(default_factory=dict)
    beside: list[Part] = field(default_factory=list)  # came in one message with the answers
    after: list[Piece] = field(default_factory=list)
    # Places in the reply of the provider's tools with a reused id.
    repeated: set[int] = field(default_factory=set)
    is_emitted: bool = False


class UnsettledError(Exception):
    """The messages before a cut turn out to depend on those behind it."""


def stands_alone(reply: Sequence[Part]) -> bool:
    """Whether a reply leaves the repair of what precedes it as any other reply would."""
    return any(isinstance(part, Text | Call) for part in reply) and all(
        isinstance(part, Text | Call | Thinking | Media) for part in reply
    )


class Repair:
    """One pass over the messages, which pairs calls with results and reports what it changes."""

    def __init__(
        self,
        format: Format,
        rules: Rules,
        report: Callable[[int, str], None],
        earlier: "Repair | None" = None,
    ) -> None:
        """It goes on from the `earlier` pass, which stays as it is."""
        self._format = format
        self._rules = rules
        self._takes_system = format.system_messages == "by-model" and rules.system_messages
        self._report = report
        self._exchanges = [_Round(0, None)]
        self._sent_ids: set[str] = set()
        self._running: set[str] = set()  # the provider's own tools that have yet to give a result
        self._waiting: WaitingCalls[tuple[_Round, str]] = WaitingCalls()  # with the id that is sent
        self._continuing: dict[str, str] = {}  # those whose last result said that more is to come
        if earlier:
            self._exchanges = []
            self._sent_ids, self._running = set(earlier._sent_ids), set(earlier._running)
            self._waiting, self._continuing = earlier._waiting.copy(), dict(earlier._continuing)

    def run(self, pieces: Iterable[Piece], is_whole: bool = True) -> list[Piece]:
        """Unless these end the request, a reply that `stands_alone` follows them.

        Raises UnsettledError if a cut between two passes would change the outcome.
        """
        for piece in _whole_replies(pieces):
            seq, message = piece.seq, piece.message
            if message.role != "assistant":
                self._add_other(seq, message)
                continue
            reply = self._sendable(seq, self._format.for_model(message, self._rules))
            if not self._exchanges and not stands_alone(reply.parts):
                raise UnsettledError
            if reply.parts:
                self._add_reply(seq, reply)
        exchanges, after = self._exchanges, None if is_whole else _Round(0, _ANY_REPLY)
        repaired: list[Piece] = []
        for exchange, following in zip(exchanges, [*exchanges[1:], after], strict=True):
            repaired += self._emit(exchange, following)
        if not is_whole and (not repaired or repaired[-1].message.role == "assistant"):
            raise UnsettledError
        return self._merged(repaired) if self._format.merges_user_turns else repaired

    def _sendable(self, seq: int, reply: Message) -> Message:
        if reply.parts and isinstance(reply.parts[-1], Thinking):
            self._report(seq, "thinking that led to nothing is not sent")
            if not self._format.itemised:  # a message's thinking goes whole or not at all
                return without_thinking(reply, self._format)
            parts = list(reply.parts)
            while parts and isinstance(parts[-1], Thinking):
                parts.pop()
            return reply.having(parts)
        return reply

    def _add_reply(self, seq: int, reply: Message) -> None:
        exchange = _Round(seq, reply)
        self._exchanges.append(exchange)
        parts, opened = list(reply.parts), set()
        for index, part in enumerate(parts):
            if isinstance(part, Call):
                sent, name = self._fresh_id(part.id, seq), part.name
                if not self._rules.any_tools:
                    name = legal_name(name, self._format.longest_tool_name)
                if sent != part.id or name != part.name:
                    if not (self._format.pairs_by_name and part.id == name):
                        what = "a call's id or name was reused or not allowed, and changed"
                        self._report(seq, what)
                    parts[index] = replace(part, id=sent, name=name)
                    exchange.reply = reply.having(parts)
                self._waiting.add_call(part, seq, (exchange, sent))
                exchange.unanswered[sent] = None
            if not isinstance(part, Opaque):
                continue
            exchange.has_blocks = True
            if part.opens is not None:
                # The provider's own blocks cannot be renamed, so a repeated one is left out.
                if part.opens in self._sent_ids:
                    exchange.repeated.add(index)
                elif self._format.itemised:
                    self._waiting.add(part.opens, seq, (exchange, part.opens))
                    exchange.unanswered[part.opens] = None
                    opened.add(part.opens)
                self._sent_ids.add(part.opens)
            elif part.closes in opened:
                opened.remove(part.closes)
                self._answer(part.closes)  # the provider ran it, and the reply holds both halves

    def _answer(self, logged_id: str) -> tuple[_Round, str] | None:
        """The exchange that takes the next result for this id, and the id that is sent."""
        if waiting := self._waiting.take(logged_id):
            exchange, sent_id = waiting
            if exchange.is_emitted:
                raise UnsettledError
            del exchange.unanswered[sent_id]
            return exchange, sent_id
        if logged_id in self._continuing:
            return self._exchanges[-1], self._continuing.pop(logged_id)
        return None

    def _fresh_id(self, logged_id: str, seq: int) -> str:
        sent = self._format.call_id(logged_id, "", self._rules)
        attempt = 0
        while sent in self._sent_ids:
            suffix = f"_{seq}" if not attempt else f"_{seq}_{len(self._sent_ids) + attempt}"
            sent, attempt = self._format.call_id(logged_id, suffix, self._rules), attempt + 1
        self._sent_ids.add(sent)
        return sent

    def _add_other(self, seq: int, message: Message) -> None:
        current = self._exchanges[-1]
        if not any(map(is_answer, message.parts)):
            if message.parts:
                current.after.append(Piece(seq, message))
            return
        answers_before = len(current.answers)
        rest = [left for part in message.parts for left in self._place(seq, part)]
        if rest and len(current.answers) > answers_before and not current.after:
            current.beside += rest
        elif rest:
            current.after.append(Piece(seq, Message("user", rest)))

    def _place(self, seq: int, part: Part) -> list[Part]:
        """Hand an answer to its call. Returns what remains to be said in the user's turn."""
        closes = getattr(part, "closes", None)
        logged_id = self._waiting.id_for(part) if isinstance(part, Result) else closes
        if logged_id is None:
            return [part]
        # Only Responses has the client answer one of the provider's own blocks.
        is_answerable = isinstance(part, Result) or self._format.itemised
        if is_answerable and (call := self._answer(logged_id)):
            exchange, sent_id = call
            if isinstance(part, Result):
                if part.raw and part.raw.get("status") == "running":
                    self._continuing[logged_id] = sent_id
                part = part if sent_id == part.id else replace(part, id=sent_id)
            exchange.answers.append(part)
            return []
        if not isinstance(part, Result):
            self._report(seq, "an output without its call is not sent")
            return []
        self._report(seq, "a result without its call is sent as marked text")
        media = [inner for inner in part.parts if isinstance(inner, Media)]
        return [wording.stray_result(full_text(part)), *media]

    def _emit(self, exchange: _Round, following: _Round | None) -> list[Piece]:
        pieces: list[Piece] = []
        paused, exchange.is_emitted = False, True
        if reply := exchange.reply:
            if exchange.has_blocks:
                reply, paused = self._drop_unpaired(exchange, reply, following)
            if reply.parts:
                pieces.append(Piece(exchange.seq, reply))
            for call in reply.calls if exchange.unanswered else ():
                if call.id in exchange.unanswered:
                    self._report(exchange.seq, f"{call.name} has no result: outcome unknown")
                    exchange.answers.append(Result(call.id, [Text(wording.UNKNOWN_OUTCOME)]))
        said = (
            [Piece(0, Message("user", exchange.answers + exchange.beside))]
            if exchange.answers
            else []
        )
        said += self._with_system_placed(exchange.after, bool(said))
        if not said and not exchange.reply:
            first = following.reply.parts[0] if following and following.reply else None
            said = [] if getattr(first, "stands_first", False) else [Piece(0, _OPENING)]
        elif not said and pieces and not paused and self._format.strict_turns:
            said = [Piece(0, _GO_ON)]
        return pieces + said

    def _drop_unpaired(
        self, exchange: _Round, reply: Message, following: _Round | None
    ) -> tuple[Message, bool]:
        """Drop the provider's own tool blocks that lack their other half, unless it is to come.

        Also says whether the provider goes on from this reply with no word from the user.
        """
        may_wait = self._format.pauses and not (exchange.after or exchange.beside)
        may_wait &= bool(reply.calls) or _is_paired(reply.parts[-1])
        unfinished = open_ids(reply.parts)
        later = following.reply.parts if following and following.reply else None
        closed_later = {getattr(part, "closes", None) for part in later or ()}
        if not self._format.pauses:  # then no later reply finishes what an earlier one began
            self._running.clear()
        kept: list[Part] = []
        for index, part in enumerate(reply.parts):
            if isinstance(part, Opaque) and part.opens is not None:
                if self._format.itemised:
                    keep = part.opens not in exchange.unanswered
                elif not (keep := part.opens not in unfinished) and may_wait:
                    keep = later is None or part.opens in closed_later
                if not keep or index in exchange.repeated:
                    continue
                self._running.add(part.opens)
            elif isinstance(part, Opaque) and part.closes is not None:
                if part.closes not in self._running:
                    continue
                self._running.remove(part.closes)
            kept.append(part)
        if len(kept) < len(reply.parts):
            what = "a provider's tool block without its other half is not sent"
            self._report(exchange.seq, what)
            reply = self._sendable(exchange.seq, reply.having(kept))
        return reply, self._format.pauses and any(map(_is_paired, reply.parts[-1:]))

    def _with_system_placed(self, pieces: list[Piece], follows_user: bool) -> list[Piece]:
        if not pieces or (
            self._format.system_messages == "anywhere" and not self._rules.one_system
        ):
            return pieces
        if not (system := [piece for piece in pieces if piece.message.role == "system"]):
            return pieces
        others = [piece for piece in pieces if piece.message.role != "system"]
        if self._takes_system and (others or follows_user):
            # It has to follow the user's turn and come just before the reply.
            for _, alike in groupby(system, key=_settings):
                first, *more = alike
                parts = [part for piece in (first, *more) for part in piece.message.parts]
                others.append(Piece(first.seq, first.message.having(parts)))
            return others
        placed = []
        for piece in pieces:
            seq, message = piece.seq, piece.message
            if message.role != "system":
                placed.append(Piece(seq, message))
                continue
            if any(isinstance(part, Opaque) for part in message.parts):
                self._report(seq, "only the text of a system message can be sent to this model")
            if text := message.text:
                placed.append(
                    Piece(seq, Message("user", [wording.marked("system", text, "system")]))
                )
        return placed

    @staticmethod
    def _merged(pieces: list[Piece]) -> list[Piece]:
        merged: list[Piece] = []
        joined: list[Part] = []
        for piece in pieces:
            if merged and merged[-1].message.role == piece.message.role:
                joined += piece.message.parts
            else:
                joined = list(piece.message.parts)
                merged.append(Piece(piece.seq, piece.message.having(joined)))
        return merged


def without_thinking(reply: Message, format: Format) -> Message:
    parts = [part for part in reply.parts if not isinstance(part, Thinking)]
    return format.unlink(reply.having(parts))


def _whole_replies(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Join the items of each reply. A pin between two of them moves behind the reply."""
    reply: Piece | None = None
    joined: list[Part] = []
    between: list[Piece] = []
    for piece in pieces:
        if piece.message.role != "assistant":
            between.append(piece)
        elif reply and reply.seq == piece.seq:
            if reply.message.parts is not joined:
                joined = list(reply.message.parts)
                reply = Piece(reply.seq, reply.message.having(joined))
            joined += piece.message.parts
        else:
            yield from [reply, *between] if reply else between
            reply, between = piece, []
    yield from [reply, *between] if reply else between


def _settings(piece: Piece) -> Json:
    """What a system message says beside its content, which would be lost if it joined another."""
    return without(piece.message.raw or {}, "role", "content")


def _is_paired(part: Part) -> bool:
    return isinstance(part, Opaque) and (part.opens, part.closes) != (None, None)


def cleaned(
    record: Record, target: Format, report: Report, needs_thinking: bool = False
) -> Message:
    """One message made acceptable to the target, whatever stands around it."""
    message = record.message
    if record.incomplete:
        report("the reply broke off, so only its text is sent")
        said = [Text(f"{message.text}\n{wording.BROKE_OFF}")] if message.text.strip() else []
        message = Message(message.role, said)
    message = carry(message, record.format, target, report)
    if record.format is target:
        message = target.tidy(message)
    parts = [p for part in message.parts if (p := _part(part, message.role, target, report))]
    if not needs_thinking and any(
        isinstance(part, Thinking) and part.seal is None for part in parts
    ):
        report("thinking without a signature cannot be sent")
        parts = [part for part in parts if not isinstance(part, Thinking)]
    return message.having(parts)


def _is_sendable(media: Media, target: Format) -> bool:
    return target.takes_back(media) if media.raw else target.accepts(media)


def _part(part: Part, role: Role, target: Format, report: Report) -> Part | None:
    # Markers that were logged with a message would pile up past the provider's limit.
    if isinstance(part, Opaque) and part.type in MARKERS:
        return None
    if part.raw and not MARKERS.isdisjoint(part.raw):
        part = replace(part, raw=without(part.raw, *MARKERS))
    if isinstance(part, Opaque) and part.type in _READ_BLOCKS:
        report(f"a '{part.type}' block has no place here in {target.name}")
        return None
    if isinstance(part, Text) and not part.text.strip():
        return None
    may_attach = role == "user" or (role == "assistant" and target.draws and bool(part.raw))
    if isinstance(part, Media) and not (may_attach and _is_sendable(part, target)):
        return _part(carry_media(part, role, target, report), role, target, report)
    if isinstance(part, Result):
        inner = [p for one in part.parts if (p := _part(one, role, target, report))]
        if not inner and target.strict_turns:
            inner = [Text(wording.NO_OUTPUT)]
        return replace(part, parts=inner)
    if isinstance(part, Call) and part.given in (None, ""):
        return replace(part, given={})
    if isinstance(part, Call) and part.is_malformed and target.arguments_as_text:
        # Servers such as vLLM and llama.cpp parse every earlier call.
        report("arguments that are not a JSON object are carried under '_raw'")
        return replace(part, given=part.input)
    return part
