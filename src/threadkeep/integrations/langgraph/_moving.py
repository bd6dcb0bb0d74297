"""Copies threads in from another saver, history included."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointTuple

from threadkeep._api.store import Store
from threadkeep._errors import ConflictError, InputError, NotFoundError, OwnershipError
from threadkeep._log import clock
from threadkeep._log.checkpoints import checkpoint_key
from threadkeep.integrations.langgraph._sources import Source, open_source
from threadkeep.integrations.langgraph._step import Step
from threadkeep.integrations.langgraph._thread import Thread
from threadkeep.integrations.langgraph._threads import Threads
from threadkeep.integrations.langgraph._values import Values

_SEARCHED_FOR_USER = 20


@dataclass(frozen=True, slots=True)
class Moved:
    thread: str
    user: str | None = None
    checkpoints: int = 0  # those that this call copied
    error: str | None = None


def move_threads(
    location: str,
    store: Store,
    *,
    only: Sequence[str],
    allow: Iterable[type],
    user: str | None,
    user_key: str,
    messages_key: str,
) -> Iterator[Moved]:
    """A thread that fails does not stop the others. A repeat copies what is not there yet."""
    values = Values(allow)
    threads = Threads(lambda: store, values, messages_key)
    with open_source(location, values.allowed) as source:
        for id in only or source.threads():
            try:
                yield _move(source, threads, id, user, user_key)
            except (InputError, NotFoundError, ConflictError, OwnershipError) as error:
                yield Moved(id, error=str(error))


def _move(source: Source, threads: Threads, id: str, user: str | None, user_key: str) -> Moved:
    if not (positions := source.positions(id)):
        raise NotFoundError("The source has no such thread. Check its id.")
    for checkpoint, namespace in islice(reversed(positions), _SEARCHED_FOR_USER):
        if (named := source.read(id, namespace, checkpoint).metadata.get(user_key)) is not None:
            user = str(named)
            break

    def copy(thread: Thread) -> int:
        keys = [checkpoint_key(namespace, checkpoint) for checkpoint, namespace in positions]
        present = [bool(saved and saved.body) for saved in thread.rows.get(*keys)]
        tip, head = thread.rows.tip(), thread.log.head()
        diverged = head.caller_seq > tip.upto or (tip.id and (tip.id, "") not in positions)
        if diverged and not all(present):
            raise ConflictError(
                "The store has a session with this id and other content, which was left as it is. "
                "Delete that session to import the thread."
            )
        # The latest may have gained writes since it was copied.
        latest = set({namespace: i for i, (_, namespace) in enumerate(positions)}.values())
        for index, (checkpoint, namespace) in enumerate(positions):
            resumed = index + 1 < len(present) and not present[index + 1]
            if not present[index] or (not diverged and (resumed or index in latest)):
                found = source.read(id, namespace, checkpoint)
                _copy_writes(thread, found, namespace, source.task_paths(id, namespace, checkpoint))
                if not present[index]:
                    thread.put(_step(found, namespace))
        return present.count(False)

    return Moved(id, user, threads.use(id, user, copy, create=True) or 0)


def _copy_writes(
    thread: Thread, found: CheckpointTuple, namespace: str, paths: dict[str, str]
) -> None:
    tasks: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for task, channel, value in found.pending_writes or ():
        tasks[task].append((channel, value))
    for task, writes in tasks.items():
        writes.sort(key=lambda write: write[0] in WRITES_IDX_MAP)  # these take no position
        thread.put_writes(namespace, found.checkpoint["id"], writes, task, paths.get(task, ""))


def _step(found: CheckpointTuple, namespace: str) -> Step:
    old = found.checkpoint
    checkpoint: Checkpoint = {
        **old,
        "channel_versions": _numbered(old["channel_versions"]),
        "versions_seen": {node: _numbered(seen) for node, seen in old["versions_seen"].items()},
    }
    parent = found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
    at = clock.read_time(old["ts"], "A checkpoint's time")
    return Step(namespace, parent, checkpoint, found.metadata, {}, guarded=False, at=at)


def _numbered(versions: dict[str, Any]) -> dict[str, Any]:
    """These savers add a random fraction to each version, to tell branches' values apart."""
    return {
        channel: int(version.partition(".")[0] or 0) if isinstance(version, str) else version
        for channel, version in versions.items()
    }
