"""Decides whether the last reduction still holds, and what to go on from if it does not."""

from threadkeep._context.entries import Reduction
from threadkeep._context.inputs import Inputs, allows_more
from threadkeep._context.task import facts
from threadkeep._context.window import Window
from threadkeep._log.entries import EntryIndex
from threadkeep._log.reader import Reader
from threadkeep._log.summaries import read_fold


def revalidated(
    reader: Reader, window: Window, reduction: Reduction, inputs: Inputs, binds: bool, seq: int
) -> tuple[Window, Reduction]:
    """The window and the reduction to go on from, which are those given unless they are outdated.

    An undone summary or a wider policy invalidates the reduction, and the whole history is read
    again. `seq` is the entry that the new reduction would become.
    """
    reason = _why_invalid(reader, window, inputs)
    if not reason and window.watermark <= max(reduction.start, reduction.pruned, 1):
        return window, reduction
    move = {
        "thinking_from": max(reduction.thinking_from, window.thinking_cut(binds)),
        "pruned": window.watermark,
        "moved_at": seq,
        "reason": reason or f"entries before {window.watermark} were pruned",
    }
    if not reason:
        return window, reduction.changed(briefing=None, **move)
    # What stands in for pruned turns cannot be made again.
    pruned = (fact for fact in reduction.facts or () if fact.seq < window.watermark)
    fresh = Reduction(
        recalls_from=min((recall.seq for recall in window.shown_recalls(reduction)), default=seq),
        facts=tuple(facts.without_pruned(pruned, window.watermark)),
        scale=reduction.scale,
    ).changed(**move)
    whole = Window(reader, fresh, window)
    whole.recalls = window.recalls  # these have their texts
    return whole, fresh


def _why_invalid(reader: Reader, window: Window, inputs: Inputs) -> str | None:
    """A reason to go back to the whole history, rather than on from the last reduction."""
    reduction, old = window.reduction, window.inputs
    if window.last_fold > reduction.fold and (undone := _undone_since(reader, reduction.fold)):
        return f"the fold at entry {undone} was undone"
    if old is None or not (
        reduction.start > 1 or reduction.compaction or reduction.shortened or reduction.notes_from
    ):
        return None
    if reduction.compaction and (
        old.format is not inputs.format or reduction.compaction not in window.items
    ):
        return "the provider's compaction no longer applies"
    if old is not inputs and allows_more(old, inputs):
        return "the policy changed"
    # Messages that were appended since do not count, as when a user edits an early one.
    shown = window.shown_items(reduction) if reduction.start > 1 else None
    is_unpruned = window.watermark <= reduction.start
    if shown == [] or (shown and is_unpruned and shown[0].seq > window.reflected):
        return "every message in view was withdrawn"
    return None


def _undone_since(reader: Reader, seq: int) -> int:
    return max(
        read_fold(reader, entry).undoes for entry in reader.indexed(EntryIndex.FOLDS, seq + 1)
    )
