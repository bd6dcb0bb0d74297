"""The tool calls and results in a request, and the ways in which they may be shortened."""

from collections.abc import Sequence
from dataclasses import dataclass

from threadkeep._context.entries import Shortening
from threadkeep._context.policy import Policy
from threadkeep._context.render.layout import Target
from threadkeep._context.render.previews import (
    ATTACHMENTS,
    full_text,
    is_worth_shortening,
    tool_parts,
)
from threadkeep._context.window import LoggedMessage
from threadkeep._providers.parts import Call, Media, Result


@dataclass(frozen=True, slots=True)
class ToolPart:
    """A call or a result that may be shortened."""

    seq: int
    position: int
    part: Call | Result

    @property
    def holds_image(self) -> bool:
        inner = self.part.parts if isinstance(self.part, Result) else ()
        return any(isinstance(one, Media) and one.readable_text is None for one in inner)


def spots_in(items: Sequence[LoggedMessage], target: Target, policy: Policy) -> list[ToolPart]:
    spots, spared = [], set()
    for item in items:
        for position, part in enumerate(tool_parts(target.clean(item)[0])):
            if isinstance(part, Call):
                spared.discard(part.id)
                if part.name in policy.keep_tools:
                    spared.add(part.id)
            if part.id not in spared:
                spots.append(ToolPart(item.seq, position, part))
    return spots


def of_kind(spots: Sequence[ToolPart], kind: type[Call | Result]) -> list[ToolPart]:
    return [spot for spot in spots if isinstance(spot.part, kind)]


def cut_to(spots: Sequence[ToolPart], chars: int) -> list[Shortening]:
    """For those that would gain by it."""
    return [
        Shortening(s.seq, s.position, chars) for s in spots if is_worth_shortening(s.part, chars)
    ]


def clearings(
    spots: Sequence[ToolPart], policy: Policy, before: int, spared: int
) -> list[Shortening]:
    """Results first, then inputs, but for the newest `spared` of each."""
    steps = []
    for kind, allowed in ((Result, policy.clear_results), (Call, policy.clear_inputs)):
        older = of_kind(spots, kind)[: -spared or None] if allowed else []
        steps += cut_to([spot for spot in older if spot.seq < before], 0)
    return steps


def previews(
    spots: Sequence[ToolPart], target: Target, scale: float, over: int, preview: int
) -> list[Shortening]:
    """Of `preview` tokens, for the results of more than `over`."""
    found = []
    for spot in of_kind(spots, Result):
        if (tokens := target.counter.part(spot.part) * scale) > over:
            found += cut_to([spot], max(int(len(full_text(spot.part)) * preview / tokens), 1))
    return found


def attachments(items: Sequence[LoggedMessage], target: Target, before: int) -> list[Shortening]:
    return [
        Shortening(item.seq, ATTACHMENTS, 0)
        for item in items
        if item.seq < before and any(isinstance(p, Media) for p in target.clean(item)[0].parts)
    ]
