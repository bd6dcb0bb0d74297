"""Starts a request at the provider's newest compaction, since it ignores what stands before."""

from itertools import takewhile

from threadkeep._context.entries import MessageVersion, Reduction
from threadkeep._context.render.layout import Target
from threadkeep._context.window import Window
from threadkeep._providers.parts import Compaction


def from_compaction(window: Window, plan: Reduction, target: Target, seq: int) -> Reduction:
    """`plan` itself if there is no new one. `seq` is the entry that the reduction would become."""
    for item in reversed(window.items.values()):
        if item.seq <= max(plan.compaction, plan.start - 1):
            break
        if not item.compacts:
            continue
        parts = target.clean(item)[0].parts
        if any(isinstance(part, Compaction) for part in parts):
            is_alone = all(isinstance(p, Compaction) and p.stands_first for p in parts)
            # The provider ignores what stands before it, so no thinking depends on that.
            return plan.changed(
                start=item.seq,
                compaction=item.seq,
                kept=_unanswered_before(window, item.seq) if is_alone else (),
                shortened=tuple(short for short in plan.shortened if short.seq >= item.seq),
                moved_at=seq,
                reason=f"the provider compacted the conversation at entry {item.seq}",
            )
    return plan


def _unanswered_before(window: Window, seq: int) -> tuple[MessageVersion, ...]:
    """The user's words that a compaction took in before they had a reply. They follow it."""
    earlier = (item for item in reversed(window.items.values()) if item.seq < seq)
    return tuple(item.version for item in takewhile(lambda i: i.starts_turn, earlier))[::-1]
