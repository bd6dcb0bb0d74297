"""Reduces a request by shortening tool calls and results to a preview or a handle."""

from collections.abc import Sequence
from dataclasses import dataclass

from threadkeep._context.entries import Reduction, Shortening
from threadkeep._context.reduce.sizer import Sizer
from threadkeep._context.render.compact_json import compact_result
from threadkeep._context.render.previews import (
    ATTACHMENTS,
    full_text,
    is_worth_shortening,
    tool_parts,
)
from threadkeep._providers.parts import Call, Media, Result

# Shares of the room, which is the budget less the system prompt and tools.
_OVERSIZED_UNSEEN = 0.75  # the model asked for it and has yet to read it
_OVERSIZED_SEEN = 0.25
_PREVIEW, _PREVIEW_UNSEEN = 0.2, 0.45
_LONGEST_PREVIEW_TOKENS = 2000


@dataclass(frozen=True, slots=True)
class ToolPart:
    """A call or a result that may be shortened."""

    seq: int
    position: int
    part: Call | Result
    call: Call | None = None  # that a result answers

    @property
    def holds_image(self) -> bool:
        inner = self.part.parts if isinstance(self.part, Result) else ()
        return any(isinstance(one, Media) and one.readable_text is None for one in inner)


def candidates(sizer: Sizer, reduction: Reduction) -> list[ToolPart]:
    """The calls and results in view, but for those of the tools that the policy keeps whole."""
    found, spared, calls = [], set(), {}
    for item in sizer.window.shown_items(reduction):
        for position, part in enumerate(tool_parts(sizer.target.clean(item)[0])):
            if isinstance(part, Call):
                calls[part.id] = part
                spared.discard(part.id)
                if part.name in sizer.policy.keep_tools:
                    spared.add(part.id)
            if part.id not in spared:
                found.append(ToolPart(item.seq, position, part, calls.get(part.id)))
    return found


def of_kind(parts: Sequence[ToolPart], kind: type[Call | Result]) -> list[ToolPart]:
    return [one for one in parts if isinstance(one.part, kind)]


def cut_to(parts: Sequence[ToolPart], chars: int) -> list[Shortening]:
    """A shortening to `chars` for each part that would gain by it."""
    worth = (one for one in parts if is_worth_shortening(one.part, chars))
    return [Shortening(one.seq, one.position, chars) for one in worth]


def shorten(sizer: Sizer, reduction: Reduction, wanted: Sequence[Shortening]) -> Reduction:
    """Apply shortenings. The prefix moves only if the model has seen what they touch."""
    chars = {(short.seq, short.position): short.chars for short in reduction.shortened}
    places = []
    for seq, position, length in wanted:
        if length < chars.get((seq, position), length + 1):
            chars[seq, position] = length
            places.append(seq)
    if not places:
        return reduction
    shorter = reduction.changed(
        shortened=tuple(Shortening(*place, n) for place, n in sorted(chars.items()))
    )
    seen = [seq for seq in places if seq <= sizer.last_reply]
    return sizer.moved(shorter, within_turn=max(seen) >= sizer.turn_start) if seen else shorter


def offload(sizer: Sizer, reduction: Reduction, parts: Sequence[ToolPart], over: int) -> Reduction:
    """Swap each of these results that has more than `over` tokens for a preview."""
    done = {short[:2] for short in reduction.shortened}
    fresh = [one for one in parts if (one.seq, one.position) not in done]
    shorter = shorten(sizer, reduction, _previews(sizer, fresh, over))
    if shorter is reduction:
        return reduction
    return shorter.changed(reason="a tool result was oversized")


def offload_unseen(sizer: Sizer, reduction: Reduction) -> Reduction:
    """Offload the oversized results that the model has yet to read."""
    # A preview shows nothing of an image, so old turns go before one that is yet unseen.
    parts = candidates(sizer, reduction)
    unseen = [one for one in parts if one.seq > sizer.last_reply and not one.holds_image]
    return offload(sizer, reduction, unseen, sizer.room(_OVERSIZED_UNSEEN))


def shortenings(sizer: Sizer, reduction: Reduction, before: int, spared: int) -> list[Shortening]:
    """All that may be shortened before an entry, with the least loss first.

    The newest `spared` results, and as many calls, are not cleared.
    """
    policy, parts = sizer.policy, candidates(sizer, reduction)
    older = [one for one in parts if one.seq < before]
    steps = _previews(sizer, older, sizer.room(_OVERSIZED_SEEN)) if policy.offload else []
    for kind, allowed in ((Result, policy.clear_results), (Call, policy.clear_inputs)):
        unspared = of_kind(parts, kind)[: -spared or None] if allowed else []
        steps += cut_to([one for one in unspared if one.seq < before], 0)
    if policy.clear_results:
        steps += [
            Shortening(item.seq, ATTACHMENTS, 0)
            for item in sizer.window.shown_items(reduction)
            if item.seq < min(before, sizer.last_reply)
            and any(isinstance(part, Media) for part in sizer.target.clean(item)[0].parts)
        ]
    return steps


def _previews(sizer: Sizer, parts: Sequence[ToolPart], over: int) -> list[Shortening]:
    found = []
    for one in of_kind(parts, Result):
        share = _PREVIEW_UNSEEN if one.seq > sizer.last_reply else _PREVIEW
        preview = min(sizer.room(share), over // 2, _LONGEST_PREVIEW_TOKENS)
        sent, count = one.part, sizer.target.counter.part
        if sizer.target.inputs.compacts_json and isinstance(sent, Result):
            sent = compact_result(sent, one.call)
        if count(sent) * sizer.scale > over:
            tokens = count(one.part) * sizer.scale  # a preview is cut from the original
            found += cut_to([one], max(int(len(full_text(one.part)) * preview / tokens), 1))
    return found
