"""Copies threads in from another saver, history included."""

from threadkeep import Session
from threadkeep.integrations._langgraph_rows.borrowed import Named, require_id
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, CheckpointTuple

from threadkeep._api.store import Store
from threadkeep._errors import ConflictError, InputError, NotFoundError, OwnershipError
from threadkeep._log import catalog
from threadkeep._log.writer import Log
from threadkeep._storage import clock
from threadkeep.integrations._langgraph_rows.checkpoints import checkpoint_key
from threadkeep.integrations.langgraph._bounds import ANY, Bounds
from threadkeep.integrations.langgraph._checkpointer.catalog import Threads, find_session
from threadkeep.integrations.langgraph._checkpointer.migration_sources import Source
from threadkeep.integrations.langgraph._checkpointer.step import Step
from threadkeep.integrations.langgraph._checkpointer.thread import Thread
from threadkeep.integrations.langgraph._values import Values


@dataclass(frozen=True, slots=True)
class Moved:
    thread: str
    user: str | None = None
    checkpoints: int = 0  # those that this call copied
    error: str | None = None


def move_threads(
    source: Source,
    store: Store,
    values: Values,
    *,
    only: Sequence[str],
    user: str | None,
    user_key: str,
    messages_key: str,
    app: str | None = None,
    app_key: str = "app_id",
    private_key: str = "private",
) -> Iterator[Moved]:
    """A thread that fails does not stop the others. A repeat copies what is not there yet.

    `user` and `app` are for the threads whose checkpoints name none.
    """
    threads = Threads(lambda: store, values, messages_key)
    for id in dict.fromkeys(only) or source.threads():
        try:
            move = _Move(source, threads, id)
            there = find_session(store, id)
            owner = move.owner(there, source.named(id, user_key), user, is_singled_out=bool(only))
            private = "True" in source.named(id, private_key)
            bounds = Bounds(owner, _app(source.named(id, app_key), app), private or None)
            yield Moved(id, owner, move.run(bounds, is_new=there is None))
        except (InputError, NotFoundError, ConflictError, OwnershipError) as error:
            yield Moved(id, error=str(error))


def _app(named: list[str], given: str | None) -> Named:
    if len(named) > 1 and given not in named:
        raise OwnershipError(
            f"Its checkpoints name several apps ({', '.join(named):.300}), and a thread has one. "
            "Choose one of them with --app."
        )
    return named[0] if len(named) == 1 else ... if given is None else given


class _Move:
    def __init__(self, source: Source, threads: Threads, id: str) -> None:
        self._source = source
        self._threads = threads
        self._id = require_id(id, "A thread's id")
        self._positions = source.positions(id)
        if not self._positions:
            raise NotFoundError("The source has no such thread. Check its id.")

    def owner(
        self, there: Session | None, named: list[str], given: str | None, *, is_singled_out: bool
    ) -> str | None:
        """`there` is the store's session of this id, and `named` the users in the source."""
        held = there.user if there else None
        if len(named) < 2:
            owner = named[0] if named else held if given is None else given
        elif is_singled_out and given in named:
            owner = given
        elif held in named and all(self._threads.use(self._id, ANY, self._present) or [False]):
            owner = held  # an earlier import chose it
        else:
            raise OwnershipError(
                f"Its checkpoints name several users ({', '.join(named):.300}), and a thread has "
                f"one owner. Choose one of them: --thread {quote(self._id)} --user USER."
            )
        if there and owner != held:
            whose = "with no user" if held is None else f"as {held}'s"
            raise OwnershipError(
                f"The store has it {whose}, and a session's user cannot be changed. To import it "
                f"as {owner}'s, first run `threadkeep delete {quote(self._id)}`, which also drops "
                "any turns that only the store has."
            )
        return owner

    def run(self, bounds: Bounds, *, is_new: bool) -> int:
        """Returns how many checkpoints it copied."""
        try:
            return self._threads.use(self._id, bounds, self._copy, create=True) or 0
        except InputError:
            # Half a thread would pass for the whole, and hold on to its owner.
            if is_new and self._threads.use(self._id, ANY, self._has_diverged) is False:
                self._threads.delete(self._id)
            raise

    def _present(self, thread: Thread) -> list[bool]:
        keys = [checkpoint_key(namespace, checkpoint) for checkpoint, namespace in self._positions]
        return [bool(saved and saved.body) for saved in thread.rows.get(*keys)]

    def _has_diverged(self, thread: Thread) -> bool:
        tip, last = thread.rows.tip(), thread.stored.read(lambda now: now.last_by_caller)
        return last > tip.upto or bool(tip.id and (tip.id, "") not in self._positions)

    def _copy(self, thread: Thread) -> int:
        source, id, positions = self._source, self._id, self._positions
        present, diverged = self._present(thread), self._has_diverged(thread)
        if diverged and not all(present):
            cause = (
                "It has gone on both in the source and in the store, and the two cannot be merged"
                if any(present)
                else "The store has a session with this id and other content"
            )
            raise ConflictError(
                f"{cause}. That session was left as it is. To give it up for the source's thread, "
                f"run `threadkeep delete {quote(id)}` and import again."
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
    at = clock.to_datetime(*clock.read_time(old["ts"], "A checkpoint's time"))
    return Step(namespace, parent, checkpoint, found.metadata, {}, guarded=False, at=at)


def _numbered(versions: dict[str, Any]) -> dict[str, Any]:
    """These savers add a random fraction to each version, to tell branches' values apart."""
    return {
        channel: int(version.partition(".")[0] or 0) if isinstance(version, str) else version
        for channel, version in versions.items()
    }
