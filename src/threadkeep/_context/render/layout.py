"""Lays a window out under a reduction: the messages of a request, repaired and counted."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, itemgetter
from typing import Any

from threadkeep._context import wording
from threadkeep._context.entries import Reduction, Waiting
from threadkeep._context.inputs import Inputs
from threadkeep._context.render.compact_json import compact_result
from threadkeep._context.render.media_limits import Load, load_of
from threadkeep._context.render.previews import with_shortened
from threadkeep._context.render.repair import Piece, cleaned, without_thinking
from threadkeep._context.render.stretch import Setting, Stretch, arrange
from threadkeep._context.task.facts import LONG_REQUEST
from threadkeep._context.tokens.counter import TokenCounter
from threadkeep._context.window import LoggedMessage, ShownRecall, Window, size_of
from threadkeep._messages.convert import Loss, carry
from threadkeep._plain import Json
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Message,
    Part,
    Result,
    Text,
    is_answer,
    to_json,
)


class Target:
    """The inputs of a request, with what follows from them worked out once."""

    def __init__(self, inputs: Inputs, counter: TokenCounter) -> None:
        self.inputs = inputs
        self.format = inputs.format
        self.cleaning = inputs.format, inputs.rules.needs_thinking  # what `clean` depends on
        self.counter = counter
        self.tool_tokens = counter.tools(inputs.tools)
        self.system: list[Message] | None = None
        if record := inputs.system_record():
            # Not cleaned as a logged message is: the caller's own cache markers stay.
            message = carry(record.message, record.format, self.format, lambda _: None)
            parts = [p for p in message.parts if not isinstance(p, Text) or p.text.strip()]
            self.system = [message.having(parts)] if parts else []

    @cached_property
    def size(self) -> int:
        """About how many bytes its prompt and tools take."""
        return size_of([self.inputs.system, self.inputs.tools])

    def is_foreign(self, item: LoggedMessage) -> bool:
        """Whether a reply in this format came from another vendor's model."""
        outcome = item.record.outcome if item.record.format is self.format else None
        return bool(outcome and self.format.vendors_differ(outcome.model, self.inputs.model))

    def clean(self, item: LoggedMessage) -> tuple[Message, list[Loss]]:
        if (known := item.memo.get(self.cleaning)) is None:
            found: list[str] = []
            message = cleaned(
                item.record, self.format, found.append, self.inputs.rules.needs_thinking
            )
            losses = [Loss(item.seq, what) for what in dict.fromkeys(found)]
            known = item.memo[self.cleaning] = message, losses
        return known


def target_for(
    inputs: Inputs, count_tokens: Callable[[str], int] | None, last: Target | None
) -> Target:
    """A target that reuses `last`, or its counter and so its counts, where they still apply."""
    counter = counter_for(inputs, count_tokens, last)
    is_same = last and last.inputs is inputs and last.counter is counter
    return last if last and is_same else Target(inputs, counter)


def counter_for(
    inputs: Inputs, count_tokens: Callable[[str], int] | None, last: Target | None
) -> TokenCounter:
    wanted = (inputs.format, count_tokens, inputs.model)
    if last is None or (last.format, last.counter.given, last.counter.model) != wanted:
        return TokenCounter(*wanted)
    return last.counter


@dataclass
class Layout:
    """The messages of a request in the order that they are sent, with their estimated sizes."""

    system: list[Message]
    tools: Any
    pieces: list[Piece]
    losses: list[Loss]
    tool_tokens: int
    system_tokens: int
    sizes: list[int]  # of the pieces
    load: Load  # of its images and files
    responses: list[Json]  # of the open turn, as far as they are in the request's format

    @property
    def fixed_tokens(self) -> int:
        return self.tool_tokens + self.system_tokens

    @cached_property
    def tokens(self) -> int:
        return self.fixed_tokens + sum(self.sizes)

    def replies(self) -> Iterator[tuple[int, int]]:
        """Each reply's entry and the tokens ahead of it, the newest first."""
        ahead = self.tokens
        for piece, size in zip(reversed(self.pieces), reversed(self.sizes), strict=True):
            ahead -= size
            if piece.message.role == "assistant":
                yield piece.seq, ahead


def lay_out(window: Window, reduction: Reduction, target: Target) -> Layout:
    """Select, repair and count the messages that a request shows under this reduction."""
    inputs, format, count = target.inputs, target.format, target.counter.part
    losses: list[Loss] = []
    setting = Setting(
        format, inputs.rules, target.counter, inputs.compacts_json, reduction.many_images
    )
    given = _pieces(window, reduction, target, losses)
    whole, window.memo[Stretch] = arrange(given, setting, window.memo.get(Stretch))
    pieces, sizes = whole.pieces, whole.sizes
    losses += whole.losses

    system = target.system
    if system is None:
        leading = (target.clean(item)[0] for item in window.leading)
        system = [message for message in leading if message.parts]
    tools, tool_tokens = inputs.tools, target.tool_tokens
    if not tools and format.stand_in_tool and (reduction.had_tools or whole.has_calls):
        tools = [format.write_tool(format.stand_in_tool)]
        tool_tokens = target.counter.tools(tools)
    system_tokens = sum(count(part) for message in system for part in message.parts)
    system_tokens += target.counter.rules.request
    if target.counter.has_met_seal and not target.counter.rules.keeps_thinking:
        turns = (n for n in reversed(range(len(pieces))) if _opens_turn(pieces[n].message))
        opened, unread = next(turns, 0), target.counter.unread
        sizes = [sizes[n] - unread(pieces[n].message) for n in range(opened)] + sizes[opened:]
    load, responses = load_of(whole.media, inputs.rules), window.open_responses(format)
    return Layout(system, tools, pieces, losses, tool_tokens, system_tokens, sizes, load, responses)


def _opens_turn(message: Message) -> bool:
    return message.role == "user" and not all(map(is_answer, message.parts))


def _pieces(
    window: Window, reduction: Reduction, target: Target, losses: list[Loss]
) -> list[Piece]:
    short: dict[int, list[tuple[int, int]]] = {}
    for seq, position, chars in reduction.shortened:
        short.setdefault(seq, []).append((position, chars))
    items = window.shown_items(reduction)
    stripped = {item.reply for item in items if item.thinks and item.seq < reduction.thinking_from}
    for item in items:
        if item.thinks and target.is_foreign(item):
            stripped.add(item.reply)
            losses.append(Loss(item.seq, "thinking is private to its vendor"))
    recalls = window.shown_recalls(reduction)
    recalled: dict[int, list[Part]] = {}
    for recall in recalls:
        recalled.setdefault(recall.turn, []).extend(recall.parts)
    pieces: list[Piece] = []
    calls: dict[str, Call] = {}
    cleaning, compaction = target.cleaning, reduction.compaction
    for item in items:
        seq = item.seq
        message, lost = item.memo.get(cleaning) or target.clean(item)
        losses += lost
        if short and message.role == "assistant":
            calls.update((call.id, call) for call in message.calls)
        summary_only = seq == compaction and seq < reduction.start
        if seq in short or item.reply in stripped or summary_only:
            form = (item.reply in stripped, summary_only, tuple(short.get(seq, ())))
            asked = {one.id: calls[one.id] for one in message.results if one.id in calls}
            key = (
                cleaning,
                form,
                target.inputs.compacts_json,
                *(c.arguments for c in asked.values()),
            )
            if key not in item.memo:
                item.memo[key] = _reduced(item, target, asked, *form)
            message = item.memo[key]
        if seq in recalled:
            message = _with_recalled(message, recalled[seq])
        pieces.append(Piece(item.reply or seq, message))
    ours = _our_pieces(window, reduction, recalls)
    if compaction:
        places = [item.seq if item.seq >= compaction else compaction + 0.75 for item in items]
        placed = [*zip(places, pieces, strict=True), *ours]
        return [piece for _, piece in sorted(placed, key=itemgetter(0))]
    for place, piece in reversed(ours):
        pieces.insert(bisect_right(items, place, key=attrgetter("seq")), piece)
    return pieces


def _with_recalled(message: Message, recalled: list[Part]) -> Message:
    """The very same message as the last time, if it can be, which is then quick to compare."""
    known: tuple[list[Part], Message] | None = getattr(message, "_recalled", None)
    if known is None or known[0] != recalled:
        known = vars(message)["_recalled"] = recalled, message.having([*message.parts, *recalled])
    return known[1]


def waiting_calls(window: Window, reduction: Reduction) -> tuple[Waiting, ...]:
    """The open calls that are out of view. A logged reduction keeps them as they were then."""
    if reduction.moved_at <= window.upto:
        return reduction.waiting
    return tuple(
        Waiting(run.reply, f"{run.name} {to_json(run.arguments):.300}", run.status == "started")
        for run in window.open_runs
        if run.reply < reduction.start and run.status in ("awaiting_approval", "started")
    )


def record_place(window: Window, reduction: Reduction) -> float:
    """The record changes at every reduction, so it follows what may stay for several.

    That is the pins, a request that is kept from before the start, and a long one at the start.
    """
    first = window.items.get(reduction.start)
    is_long = first and first.starts_turn and len(first.record.message.text) >= LONG_REQUEST
    return reduction.start + (0.5 if is_long else -0.5)


def _our_pieces(
    window: Window, reduction: Reduction, recalls: list[ShownRecall]
) -> list[tuple[float, Piece]]:
    # What no longer has its place goes first, or just behind a compaction, which hides all before.
    front = reduction.compaction + 0.5 if reduction.compaction else 0
    parts: list[tuple[float, Part]] = []
    if reduction.claims:
        parts.append((front, wording.summary(reduction.claims)))
    if reduction.briefing:
        place = max(record_place(window, reduction), front + 0.4)
        parts.append((place, wording.record(reduction.briefing)))
    for waiting in waiting_calls(window, reduction):
        parts.append((front, wording.waiting_call(waiting.call, waiting.started)))
    for seq, posted in window.pins_and_notes.items():
        if posted.pinned or seq >= reduction.notes_from:
            parts.append((seq if seq >= reduction.start else front, wording.posted_text(posted)))
    parts += [(recall.seq, part) for recall in recalls if not recall.turn for part in recall.parts]
    for seq, names in window.refused_calls.items():
        if seq >= reduction.start:
            parts.append((seq, wording.refused_turn(names)))
    for run in window.open_runs:
        if run.status == "awaiting_approval" and not run.deferred and run.reply >= reduction.start:
            parts.append((run.seq, Result(run.call_id, [Text(wording.AWAITS_APPROVAL)])))
    parts.sort(key=lambda placed: placed[0])
    return [(place, Piece(0, Message("user", [part]))) for place, part in parts]


def _reduced(
    item: LoggedMessage,
    target: Target,
    calls: dict[str, Call],
    stripped: bool,
    summary_only: bool,
    short: tuple[tuple[int, int], ...],
) -> Message:
    message = target.clean(item)[0]
    if summary_only:
        return message.having([part for part in message.parts if isinstance(part, Compaction)])
    results = message.results if target.inputs.compacts_json else ()
    data = {one.id for one in results if compact_result(one, calls.get(one.id)) is not one}
    message = with_shortened(message, item.seq, dict(short), calls, data)
    return without_thinking(message, target.format) if stripped else message
