"""Works out the rows and the entries that saving one checkpoint writes."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.constants import START
from langgraph.graph.message import add_messages
from langgraph.types import Overwrite

from threadkeep import InputError
from threadkeep.integrations._langgraph_rows.borrowed import Json
from threadkeep.integrations._langgraph_rows.checkpoint_fields import is_body
from threadkeep.integrations._langgraph_rows.checkpoints import (
    CheckpointRow,
    CheckpointRows,
    Writes,
)
from threadkeep.integrations._langgraph_rows.trees import NODE
from threadkeep.integrations.adapter.messages import to_record
from threadkeep.integrations.langgraph._checkpointer import version_token
from threadkeep.integrations.langgraph._checkpointer.authors import RunInput
from threadkeep.integrations.langgraph._checkpointer.message_copies import MessageCopy
from threadkeep.integrations.langgraph._checkpointer.message_sync import Rewrite, SessionMessages
from threadkeep.integrations.langgraph._checkpointer.transcripts import TranscriptList, as_write
from threadkeep.integrations.langgraph._checkpointer.value_store import ValueStore
from threadkeep.integrations.langgraph._types import BUILT_IN

OPENING = "00000000-0000-6000-8000-000000000000"
"""The id under which a conversation begun elsewhere is read. Only its writes are stored."""


@dataclass
class CheckpointWrite:
    """One checkpoint that is to be saved, with what its run knew."""

    namespace: str
    parent: str | None
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: ChannelVersions
    guarded: bool  # whether a run saves it, which has to lose if another got there first
    at: datetime | None = None
    input: RunInput | None = None  # of the run that saves it

    def change(
        self, value_store: ValueStore, rows: CheckpointRows, history: SessionMessages, key: str
    ) -> tuple[dict[bytes, Any], Rewrite | None, str]:
        namespace, id, tip = self.namespace, str.__str__(self.checkpoint["id"]), history.tip.id
        own, *anchors = rows.peek(namespace, id, *filter(None, [self.parent]))
        # Where the step's writes are: its parent, or a row that holds nothing else.
        anchor = rows.complete(anchors[0]) if anchors else CheckpointRow(namespace, "")
        is_replay = bool(own.body)
        leads = not namespace and (id >= (tip or "") or (self.guarded and not is_replay))
        leads &= not (is_replay and history.changed_at)
        if not namespace and self.guarded and not is_replay:
            name, tasks = rows.name, anchor.all_tasks
            version_token.require_unmoved(name, self.parent, tip, history.changed_at, tasks)
        values = self.checkpoint["channel_values"]
        transcripts: dict[str, TranscriptList] = {}
        for channel, value in values.items():
            if write := as_write(value):
                transcripts[channel] = TranscriptList(
                    value_store, rows, namespace, write.transcript_id
                )
                transcripts[channel].apply(write, is_replay=is_replay)

        trees: Json = {}
        rewrite = messages = None
        if leads:
            wanted, spelled = self._conversation(value_store, history, anchor, key, transcripts)
            # Other steps only take an input or an update in, and run no node.
            by_nodes = self.metadata.get("source") == "loop" and START not in anchor.values
            rewrite = Rewrite(
                value_store, history, wanted, self.at, self.input if by_nodes else None
            )
            messages = rewrite.tree
            if spelled:
                trees[key], messages = messages, None
            elif key not in values and (history.changed_at or self.parent == OPENING):
                # A delta channel is rebuilt from writes, and other writers' messages are not.
                trees[key] = {NODE: [BUILT_IN[_DeltaSnapshot].name, {"value": messages}]}
        else:
            messages = []
            if not namespace and (items := _as_items(value_store, values.get(key), [])) is not None:
                trees[key], messages = value_store.store_messages(items), None
        parent = _released(value_store, anchor, key)
        for channel, value in values.items():
            if channel in transcripts:
                trees[channel] = transcripts[channel].pointer(value.head)
            elif channel in trees:
                continue
            elif channel in parent.values and self._is_same(channel, parent):
                trees[channel] = parent.values[channel]
            else:
                keep = value_store.hold if leads and channel == START else value_store.store
                trees[channel] = keep(value, channel)

        parent_id = None if anchor.id in ("", OPENING) else anchor.id
        body, metadata = (
            self._body(value_store),
            value_store.plain.flatten(self.metadata, "metadata"),
        )
        saved = CheckpointRow(namespace, id, own.tasks, parent_id, body, metadata, trees, messages)
        saved.stored = own.stored
        changed = dict(transcript.row() for transcript in transcripts.values())
        if parent != anchor:
            changed[parent.key] = parent
        return {**changed, saved.key: saved}, rewrite, id

    def _body(self, value_store: ValueStore) -> Json:
        fields = {k: v for k, v in self.checkpoint.items() if k not in ("id", "channel_values")}
        body: Json = value_store.plain.flatten(fields, "checkpoint")
        if not is_body(body):
            raise InputError(
                "A checkpoint needs v, ts, channel_versions and versions_seen, of the types that "
                "LangGraph gives them. Start from langgraph.checkpoint.base.empty_checkpoint()."
            )
        return body

    def _is_same(self, channel: str, parent: CheckpointRow) -> bool:
        version = self.checkpoint["channel_versions"].get(channel)
        return (
            version is not None
            and channel not in self.new_versions
            and version == parent.body.get("channel_versions", {}).get(channel)
        )

    def _conversation(
        self,
        value_store: ValueStore,
        history: SessionMessages,
        anchor: CheckpointRow,
        key: str,
        transcripts: dict[str, TranscriptList],
    ) -> tuple[list[MessageCopy], bool]:
        """The messages at this checkpoint, and whether the channel's value is just that list."""
        value: Any = self.checkpoint["channel_values"].get(key)
        parent = anchor if anchor.body else None
        follows_tip = (parent.id if parent else None) == history.tip.id and not history.tip.ahead

        def inherited() -> list[MessageCopy]:
            return history.items if follows_tip else conversation_at(value_store, parent, key)

        if key in transcripts:
            members = transcripts[key].members[: value.head]
            return members if all(type(m) is MessageCopy for m in members) else inherited(), False
        is_same = parent is not None and self._is_same(key, parent)
        if is_same and type(value) is list and parent and parent.messages is None:
            return inherited(), True
        is_snapshot = isinstance(value, _DeltaSnapshot)
        items = _as_items(value_store, value.value if is_snapshot else value, history.items)
        if items is not None:
            return items, not is_snapshot
        items = inherited()
        if value is None and self.parent and not is_same:
            writes = [
                value_store.revive(tree) for _, channel, tree in anchor.pending() if channel == key
            ]
            items = _replay(value_store, items, writes)
        return items, False


def _released(value_store: ValueStore, saved: CheckpointRow, key: str) -> CheckpointRow:
    """Once a checkpoint has a child, the messages that its row held have a lasting place."""

    def released(index: int, channel: str, tree: Any) -> list[Any]:
        return [index, channel, value_store.release(tree) if channel == key else tree]

    tasks = {
        task: Writes(one.path, [released(*write) for write in one.writes])
        for task, one in saved.tasks.items()
    }
    given = {START: value_store.release(saved.values[START])} if START in saved.values else {}
    return replace(saved, tasks=tasks, values=saved.values | given)


def conversation_at(
    value_store: ValueStore, saved: CheckpointRow | None, key: str
) -> list[MessageCopy]:
    if saved is None:
        return []
    tree = saved.values.get(key, []) if saved.messages is None else saved.messages
    return value_store.only(MessageCopy, value_store.items_in(tree))


def _as_items(
    value_store: ValueStore, value: Any, likely: list[MessageCopy]
) -> list[MessageCopy] | None:
    """Return a copy of each message, or None unless the value is a list of messages."""
    if type(value) is not list:
        return None
    kinds = set(map(type, value))
    if not kinds <= {dict, *value_store.message_types}:
        return None
    items = value_store.loans.items_of(value, likely)
    if dict in kinds:
        try:
            for item in items:
                if item.slot is None and item.kind is dict:
                    to_record(item.state)
        except InputError:
            return None
    return items


def _replay(
    value_store: ValueStore, items: list[MessageCopy], writes: list[Any]
) -> list[MessageCopy]:
    """A delta channel's messages. Its reducer is out of reach, so `add_messages` stands in.

    This shapes only what the session shows, and the channel's next snapshot corrects it.
    """
    messages: Any = [item.message for item in items]
    if any(getattr(message, "id", None) is None for message in messages):
        messages = [item.copy() for item in items]  # add_messages gives them ids, in place
    for write in writes:
        with suppress(ValueError, TypeError, NotImplementedError):  # not messages
            if isinstance(write, Overwrite):
                messages, write = [], write.value or []
            messages = add_messages(messages, write)
    return _as_items(value_store, messages, items) or []
