"""Removes a graph's checkpoints, and finds what those that remain still need."""

from bisect import bisect
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import accumulate
from typing import Any

from threadkeep.integrations._langgraph_rows import checkpoints
from threadkeep.integrations._langgraph_rows.borrowed import clock
from threadkeep.integrations._langgraph_rows.checkpoints import CheckpointRow, CheckpointRows
from threadkeep.integrations._langgraph_rows.trees import Pointer, links_in
from threadkeep.integrations.adapter import SessionRows, SessionSnapshot

Choice = Callable[[list[CheckpointRow], str | None], Iterable[CheckpointRow]]
"""Picks the checkpoints that stay, given all of them and the id of the root graph's latest."""


def needed_entries(stored: SessionRows, before: int) -> set[int]:
    """The entries that pruning must keep, for the checkpoints that `drop_older` leaves."""
    rows = CheckpointRows(stored)
    if (tip := rows.tip()) == checkpoints.Tip():
        return set()
    kept = list(_since(before)(list(rows.history(None)), tip.id))
    spans = sorted(_reach(rows, [tip, *kept])[1])
    return stored.read(lambda snapshot: _entries_in(snapshot, spans)) if spans else set()


def drop_older(stored: SessionRows, before: int) -> None:
    """Remove the checkpoints made before that time, but for those that the thread resumes from."""
    if CheckpointRows(stored).tip() != checkpoints.Tip():
        keep_only(stored, _since(before))


def latest_of_each(history: list[CheckpointRow], tip: str | None) -> list[CheckpointRow]:
    return _with_deltas(history, _latest(history, tip))


def keep_only(stored: SessionRows, choose: Choice) -> None:
    """Remove all but the chosen checkpoints. It is safe beside writers, and to repeat."""
    rows = CheckpointRows(stored)

    def remove_spent(snapshot: SessionSnapshot) -> bool:
        tip, present = rows.tip(), [key for key, _ in stored.scan()]
        history = list(rows.history(None))
        kept = list(choose(history, tip.id))
        owners = {
            key: checkpoints.split_key(key)[:2]
            for key in present
            if key.startswith(checkpoints.CHECKPOINT)
        }
        # Writes can be ahead of their checkpoint. Those of a run that lost a race never get one.
        known, staying = {saved.key for saved in history}, {saved.key for saved in kept}
        early = [
            k for k, (owner, id) in owners.items() if owner not in known and id > (tip.id or "")
        ]
        needed = {checkpoints.TIP, *early, *_reach(rows, [tip, *kept, *rows.get(*early)])[0]}
        needed.update(key for key, (owner, _) in owners.items() if owner in staying)
        # Checkpoints sort before the values that they point at.
        return stored.remove(snapshot, [key for key in present if key not in needed])

    stored.update(remove_spent)


def _since(before: int) -> Choice:
    def choose(history: list[CheckpointRow], tip: str | None) -> list[CheckpointRow]:
        def resumable(saved: CheckpointRow) -> bool:
            # A namespace with a task's id in it belongs to one step of the root graph.
            return ":" not in saved.namespace or _table(saved, "parents").get("") == tip

        recent = [saved for saved in history if _time(saved) >= before]
        return _with_deltas(history, [*recent, *filter(resumable, _latest(history, tip))])

    return choose


def _table(saved: CheckpointRow, name: str) -> dict[str, Any]:
    found = saved.metadata.get(name)
    return found if type(found) is dict else {}


def _time(saved: CheckpointRow) -> int:
    try:
        return int(datetime.fromisoformat(saved.body["ts"]).timestamp() * clock.SECOND)
    except (ValueError, OverflowError):
        return 0


def _latest(history: list[CheckpointRow], tip: str | None) -> list[CheckpointRow]:
    eligible = (saved for saved in reversed(history) if saved.namespace or saved.id == tip)
    return list({saved.namespace: saved for saved in eligible}.values())


def _with_deltas(history: list[CheckpointRow], kept: list[CheckpointRow]) -> list[CheckpointRow]:
    """Adds the ancestors whose writes a delta channel is rebuilt from."""
    by_id = {(saved.namespace, saved.id): saved for saved in history}
    found = {(saved.namespace, saved.id): saved for saved in kept}
    walked: set[tuple[str, str, str]] = set()
    for start in kept:
        for channel in _table(start, "counters_since_delta_snapshot"):
            saved: CheckpointRow | None = start
            while saved and (step := (saved.namespace, saved.id, channel)) not in walked:
                walked.add(step)
                found[saved.namespace, saved.id] = saved
                if channel in saved.values or channel not in saved.body["channel_versions"]:
                    break
                saved = by_id.get((saved.namespace, saved.parent or ""))
    return list(found.values())


def _tree_of(row: Any) -> Any:
    if isinstance(row, CheckpointRow):
        return [*row.values.values(), row.messages, *(tree for _, _, tree in row.pending())]
    return list(row) if isinstance(row, tuple) else row


def _reach(rows: CheckpointRows, starts: list[Any]) -> tuple[set[bytes], set[tuple[int, int]]]:
    """The rows and the spans of entries that these rows point at, however indirectly."""
    reached: set[bytes] = set()
    spans: set[tuple[int, int]] = set()
    while starts:
        found: set[bytes] = set()
        for kind, *fields in links_in([*map(_tree_of, starts)]):
            if kind == Pointer.RUN:
                spans.add((fields[0], fields[1]))
            elif kind == Pointer.GROUP:
                spans.update((seq, seq) for seq in fields)
            else:
                prefix = checkpoints.TRANSCRIPT if kind == Pointer.TRANSCRIPT else checkpoints.VALUE
                found.add(prefix + fields[0])
        starts = rows.get(*(found - reached))
        reached |= found
    return reached, spans


def _entries_in(snapshot: SessionSnapshot, spans: list[tuple[int, int]]) -> set[int]:
    """The spans' messages with all their edits, without which a withdrawn one would come back."""
    firsts = [first for first, _ in spans]
    reaches = list(accumulate((last for _, last in spans), max))
    starts, originals, targets = set(firsts), set(), {}
    for entry in snapshot.messages(firsts[0]):
        if entry.origin != entry.seq:
            targets[entry.seq] = entry.origin
            if entry.seq in starts:
                originals.add(entry.origin)
        elif entry.seq <= reaches[bisect(firsts, entry.seq) - 1]:
            originals.add(entry.seq)
    return originals | {seq for seq, target in targets.items() if target in originals}
