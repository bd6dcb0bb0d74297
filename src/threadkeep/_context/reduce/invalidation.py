"""Notices when the last reduction no longer describes the log, or what the caller wants."""

from threadkeep._context.entries import Reduction
from threadkeep._context.inputs import Inputs, allows_more
from threadkeep._context.render.layout import shown_items, shown_recalls
from threadkeep._context.window import Window
from threadkeep._log.entries import EntryIndex
from threadkeep._log.reader import Reader
from threadkeep._log.summaries import read_fold


def revised(
    reader: Reader, window: Window, plan: Reduction, inputs: Inputs, binds: bool, seq: int
) -> tuple[Window, Reduction]:
    """What to reduce from: these two themselves, if they stand. `seq` is the entry to be."""
    reason = _why_choose_afresh(reader, window, inputs)
    if not reason and window.watermark <= max(plan.start, plan.pruned, 1):
        return window, plan
    move = {
        "thinking_from": max(plan.thinking_from, window.thinking_cut(binds)),
        "pruned": window.watermark,
        "moved_at": seq,
        "reason": reason or f"entries before {window.watermark} were pruned",
    }
    if not reason:
        return window, plan.changed(**move)
    # What stands in for pruned turns cannot be made again.
    identifiers = tuple(one for one in plan.identifiers if not reader.shows(one.seq))
    fresh = Reduction(
        recalls_from=min((recall.seq for recall in shown_recalls(window, plan)), default=seq),
        noted=bool(identifiers),
        identifiers=identifiers,
        packet=plan.packet if window.watermark > 1 else None,
        scale=plan.scale,
    ).changed(**move)
    whole = Window(reader, fresh, window)
    whole.recalls = window.recalls  # these have their texts
    return whole, fresh


def _why_choose_afresh(reader: Reader, window: Window, inputs: Inputs) -> str | None:
    """A reason to go back to the whole history, rather than on from the last reduction."""
    plan, old = window.plan, window.inputs
    if window.last_fold > plan.fold and (undone := _undone_since(reader, plan.fold)):
        return f"the fold at entry {undone} was undone"
    if old is None or not (plan.start > 1 or plan.compaction or plan.shortened or plan.notes_from):
        return None
    if plan.compaction and (old.format is not inputs.format or plan.compaction not in window.items):
        return "the provider's compaction no longer applies"
    if old is not inputs and allows_more(old, inputs):
        return "the policy changed"
    if plan.start > 1 and not shown_items(window, plan):
        return "every message in view was withdrawn"
    return None


def _undone_since(reader: Reader, seq: int) -> int:
    return max(
        read_fold(reader, entry).undoes for entry in reader.indexed(EntryIndex.FOLDS, seq + 1)
    )
