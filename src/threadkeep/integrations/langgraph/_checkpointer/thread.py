"""One thread: a session's log, read and written as checkpoints."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple, DeltaChannelHistory
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from threadkeep import Session
from threadkeep.integrations._langgraph_rows import ADAPTER, checkpoints
from threadkeep.integrations._langgraph_rows.borrowed import attempts
from threadkeep.integrations._langgraph_rows.checkpoints import (
    TASKS_IN_ROW,
    CheckpointRow,
    CheckpointRows,
    Tip,
    Writes,
    checkpoint_key,
    id_key,
)
from threadkeep.integrations.adapter import SessionRow, SessionRows, SessionSnapshot
from threadkeep.integrations.langgraph._checkpointer import version_token
from threadkeep.integrations.langgraph._checkpointer.authors import RunInput
from threadkeep.integrations.langgraph._checkpointer.message_copies import (
    MessageCopy,
    MessageSlot,
    copies_of,
)
from threadkeep.integrations.langgraph._checkpointer.message_sync import (
    Rewrite,
    SessionMessages,
    items_of,
)
from threadkeep.integrations.langgraph._checkpointer.step import (
    OPENING,
    CheckpointWrite,
    conversation_at,
)
from threadkeep.integrations.langgraph._checkpointer.transcripts import (
    TranscriptList,
    revive_channel,
)
from threadkeep.integrations.langgraph._checkpointer.value_store import ValueStore
from threadkeep.integrations.langgraph._values import Values

T = TypeVar("T")
Change = tuple[dict[bytes, Any], Rewrite | None, str | None]
"""Rows to write; and where the messages or the latest checkpoint change, the entries and its id."""

_ROWS_IN_COMMIT = 24  # the rest is left to the entries, their blobs and their jobs
_SPARE_ITEMS = 2_000
_BYTES = 20_000  # in memory, of a thread with no messages


class Thread:
    """Reads and writes one session as a graph's thread.

    Every read starts from a snapshot of the session, and every write is conditional on it. So what
    is remembered here is never stale, and writers on any machine take turns.
    """

    def __init__(self, session: Session, values: Values, messages_key: str) -> None:
        self.session = session
        self.stored = SessionRows(session, ADAPTER)
        self.rows = CheckpointRows(self.stored)
        self._values = values
        self._key = messages_key
        self._lock = threading.RLock()
        self._seen: SessionSnapshot | None = None
        self._item_limit: int | None = None  # past it, old versions of messages are let go
        self._tasks: tuple[bytes, set[str]] = b"", set()  # a checkpoint's key and its tasks
        self._value_store: ValueStore
        self._history: SessionMessages

    def weigh(self) -> int:
        """About how many bytes it holds."""
        return _BYTES + (self._value_store.items.weigh() if hasattr(self, "_value_store") else 0)

    def get(
        self, namespace: str, id: str | None, *, marked: bool, for_run: bool = False
    ) -> CheckpointTuple | None:
        return self._read(lambda: self._get(namespace, id, marked, for_run))

    def deltas(
        self, namespace: str, id: str | None, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        def walk() -> dict[str, DeltaChannelHistory]:
            found: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
            unseeded, start = set(channels), self._find(namespace, id)
            for saved in self.rows.lineage(namespace, start.parent if start else None):
                for task, channel, tree in reversed(saved.pending()):
                    if channel in unseeded:
                        found[channel]["writes"].append(
                            (task, channel, self._value_store.revive(tree))
                        )
                for channel in unseeded & saved.values.keys():
                    found[channel]["seed"] = revive_channel(
                        self._value_store, saved.values[channel]
                    )
                if not (unseeded := unseeded - saved.values.keys()):
                    break
            for history in found.values():
                history["writes"].reverse()
            return found

        return self._read(walk)

    def transcript(self, namespace: str, ref: _TranscriptRef) -> _Transcript:
        return self._read(
            lambda: TranscriptList(self._value_store, self.rows, namespace, ref.transcript_id).read(
                ref.head
            )
        )

    def put(self, step: CheckpointWrite) -> None:
        with self._lock:
            self._write(lambda: step.change(self._value_store, self.rows, self._history, self._key))
            if isinstance(step.parent, version_token.VersionToken):
                step.parent.has_child = True

    def put_writes(
        self, namespace: str, id: str, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> None:
        def change() -> Change:
            [saved], tip = self.rows.peek(namespace, id), self._history.tip.id
            if isinstance(id, version_token.VersionToken) and not id.has_child:
                version_token.require_unmoved(self.rows.name, id, tip, 0, self._tasks_of(saved))
            is_further = task not in saved.tasks and len(saved.tasks) >= TASKS_IN_ROW
            key = saved.key + id_key(task)
            stored = self.rows.get(key)[0] if is_further else saved.tasks.get(task)
            # Only a child that is still to come can release what the row holds.
            may_hold = not (is_further or namespace) and id >= (tip or "")
            keep_said = self._value_store.hold if may_hold else self._value_store.store_said
            found = {write[0]: write for write in (stored.writes if stored else ())}
            for position, (channel, value) in enumerate(writes):
                # An error or an interrupt replaces the one before. Other writes are made once.
                index = WRITES_IDX_MAP.get(channel, position)
                if index < 0 or index not in found:
                    keep = keep_said if channel == self._key else self._value_store.store
                    found[index] = [index, channel, keep(value, channel)]
            merged = Writes(path or (stored.path if stored else ""), sorted(found.values()))
            if is_further:
                return {key: merged}, None, None
            saved.tasks[task] = merged
            return {saved.key: saved}, None, None

        with self._lock:
            self._write(change)
            if self._tasks[0] == checkpoint_key(namespace, id):
                self._tasks[1].add(task)
            if isinstance(id, version_token.VersionToken):
                id.tasks.add(task)

    def _tasks_of(self, saved: CheckpointRow) -> set[str]:
        """Return the tasks with writes. They are remembered, or each would read all the others'."""
        if self._tasks[0] != saved.key:
            self._tasks = saved.key, set(self.rows.complete(saved).all_tasks)
        return self._tasks[1]

    def has_stored(self, ids: Mapping[str, str]) -> bool:
        """Whether these checkpoints, by namespace, are saved."""

        def look() -> bool:
            tip = self._history.tip.id
            for namespace, id in ids.items():
                # A subgraph may have a checkpointer where the graph around it has none.
                is_moot = not namespace and (id in (tip, OPENING) or (not tip and len(ids) > 1))
                if not is_moot and not self.rows.peek(namespace, id)[0].body:
                    return False
            return True

        return self._read(look)

    def follow(
        self,
        messages: list[Any],
        choose: Callable[[SessionMessages, list[MessageCopy]], list[MessageCopy] | None],
        *,
        learns: bool,
        input: RunInput | None = None,
    ) -> tuple[list[MessageSlot], int] | None:
        """Have the session show what `choose` makes of a node's messages, with no checkpoint.

        Gives its slots and the entry that they are as of, or None if `choose` does. Unless it
        `learns`, no job is queued for the new messages.
        """
        declined = False

        def change() -> Change:
            nonlocal declined
            value_store, history = self._value_store, self._history
            wanted = choose(
                history, value_store.loans.items_of(messages, history.items) if messages else []
            )
            if (declined := wanted is None) or wanted == history.items:
                return {}, None, None
            return {}, Rewrite(value_store, history, wanted or [], None, input), history.tip.id

        with self._lock:
            self._write(change, ahead=True, jobs=learns)
            assert self._seen
            return None if declined else (self._history.slots, self._seen.head)

    def step_back(self, doomed: Iterable[str]) -> None:
        """If the root graph's latest checkpoint is one of these, the newest other takes over."""
        gone = set(doomed)

        def change() -> Change:
            value_store, history = self._value_store, self._history
            if history.tip.id not in gone:
                return {}, None, None
            saved = next((one for one in self.rows.history("") if one.id not in gone), None)
            wanted = conversation_at(value_store, saved, self._key)
            since = history.tip.upto if saved else 0
            abroad = [s for s in history.slots if s.is_foreign and s.origins[0] > since]
            rewrite = Rewrite(value_store, history, wanted + items_of(abroad), None)
            return {}, rewrite, saved.id if saved else None

        self._write(change)

    def _read(self, work: Callable[[], T]) -> T:
        def refreshed(snapshot: SessionSnapshot) -> T:
            self._refresh(snapshot)
            return work()

        with self._lock:
            return self.stored.read(refreshed)

    def _refresh(self, now: SessionSnapshot) -> None:
        seen, self._seen = self._seen, None  # so that an error below leaves nothing half known
        if seen is not None and self._item_limit is None:
            self._item_limit = 2 * self._value_store.items.count + _SPARE_ITEMS
        if not (seen and now.follows(seen)) or self._value_store.items.count > (
            self._item_limit or 0
        ):
            self._value_store, seen, self._item_limit = (
                ValueStore(self._values, self.rows, now),
                None,
                None,
            )
        self._value_store.snapshot = now
        self._value_store.undo()
        if seen != now:
            self._tasks = b"", set()
            self.rows.forget()
            self._value_store.confirm_values()
            tip = self.rows.tip()
            if tip.upto > now.head:
                raise self._value_store.missing(f"entry {tip.upto}")
            if seen is None or tip != self._history.tip:
                self._history = SessionMessages(
                    tip, self._value_store.slots_in([] if tip.messages is None else tip.messages)
                )
            self._history.catch_up(self._value_store)
        self._seen = now

    def _find(self, namespace: str, id: str | None) -> CheckpointRow | None:
        if namespace:
            return self.rows.find(namespace, id) if id else next(self.rows.history(namespace), None)
        history = self._history
        if (id := id or history.tip.id or OPENING) != OPENING:
            saved = self.rows.find("", id)
            if saved is None and id == history.tip.id:  # or the thread would silently start anew
                raise self._value_store.missing("the row")
            return saved
        if history.tip.id or not (history.slots or history.changed_at):
            return None
        # A conversation begun elsewhere has messages and no checkpoint.
        begun = self.stored.created.isoformat()
        opening = self.rows.complete(self.rows.peek("", id)[0])
        opening.body = {"v": 4, "ts": begun, "channel_versions": {}, "versions_seen": {}}
        opening.metadata = {"source": "update", "step": -1, "parents": {}}
        return opening

    def _get(
        self, namespace: str, id: str | None, marked: bool, for_run: bool
    ) -> CheckpointTuple | None:
        if (saved := self._find(namespace, id)) is None:
            return None
        value_store, history, id = self._value_store, self._history, saved.id
        checkpoint = value_store.plain.revive(saved.body)
        is_latest = not namespace and id == (history.tip.id or OPENING)
        overlaid = is_latest and (history.changed_at or id == OPENING)
        tree = saved.values.get(self._key)
        is_known = overlaid or (is_latest and tree is not None and tree == history.tip.messages)
        values = {
            channel: None if is_known and channel == self._key else revive_channel(value_store, one)
            for channel, one in saved.values.items()
        }
        if is_known:
            values[self._key] = (value_store.loans.lend if for_run else copies_of)(history.items)
        if overlaid:
            versions = checkpoint["channel_versions"]
            versions.setdefault(self._key, min(versions.values(), default=1))
        if marked and not namespace:
            id = version_token.VersionToken.of(
                id, history.tip.id, value_store.snapshot.head, saved.all_tasks
            )
        place = {"thread_id": self.session.id, "checkpoint_ns": namespace}
        return CheckpointTuple(
            {"configurable": {**place, "checkpoint_id": id}},
            {**checkpoint, "id": id, "channel_values": values},  # type: ignore[typeddict-item]
            value_store.plain.revive(saved.metadata),
            {"configurable": {**place, "checkpoint_id": saved.parent}} if saved.parent else None,
            [(task, channel, value_store.revive(tree)) for task, channel, tree in saved.pending()],
        )

    def _write(
        self, decide: Callable[[], Change], *, ahead: bool = False, jobs: bool = True
    ) -> None:
        for _ in attempts(self.rows.name):
            if self._read(lambda: self._commit(*decide(), leads=ahead, jobs=jobs)):
                return

    def _commit(
        self,
        trees: Mapping[bytes, Any],
        rewrite: Rewrite | None,
        id: str | None,
        *,
        leads: bool,
        jobs: bool,
    ) -> bool:
        if not trees and rewrite is None:
            return True
        value_store, history, before = self._value_store, self._history, self._value_store.snapshot
        final = [self.rows.encode(key, tree) for key, tree in trees.items()]
        writes = rewrite.writes if rewrite else []
        if rewrite:
            tip = Tip(id, before.head + len(writes), rewrite.last_message, rewrite.tree, leads)
            history = SessionMessages(tip, rewrite.slots, rewrite.items)
            final.append(self.rows.encode(checkpoints.TIP, tip))
        witness = final[-1]
        values, links = self._value_rows(value_store.staged), self._value_rows(value_store.links)
        # Values that do not fit go ahead, since nothing points at them yet.
        ahead = len(values) > _ROWS_IN_COMMIT
        if ahead and not self.stored.stage(before, values):
            return False
        final += [*([] if ahead else values), *links[:_ROWS_IN_COMMIT]]
        if (after := self.stored.commit(before, final, writes, jobs=jobs)) is None:
            return False
        value_store.confirm(witness)
        for tree, row in zip(trees.values(), final, strict=False):
            if isinstance(tree, CheckpointRow):
                self.rows.remember(tree, row)
        self._seen, self._history = after, history
        # If this fails, those messages merely stay stored twice.
        self.stored.stage(after, links[_ROWS_IN_COMMIT:])
        return True

    def _value_rows(self, trees: Mapping[bytes, Any]) -> list[SessionRow]:
        return [self.rows.encode(checkpoints.VALUE + key, tree) for key, tree in trees.items()]
