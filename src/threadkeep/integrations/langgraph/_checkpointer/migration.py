"""Copies threads in, history included, from a database of SqliteSaver's or PostgresSaver's."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from shlex import quote
from typing import Any

from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    Checkpoint,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from threadkeep import (
    ConflictError,
    InputError,
    MissingExtraError,
    NotFoundError,
    OwnershipError,
    Session,
    StorageError,
    Store,
)
from threadkeep.integrations._langgraph_rows.borrowed import Named, clock, require_id
from threadkeep.integrations._langgraph_rows.checkpoints import checkpoint_key
from threadkeep.integrations.langgraph._bounds import ANY, Bounds
from threadkeep.integrations.langgraph._checkpointer.catalog import Threads, find_session
from threadkeep.integrations.langgraph._checkpointer.step import CheckpointWrite
from threadkeep.integrations.langgraph._checkpointer.thread import Thread
from threadkeep.integrations.langgraph._values import Values


@dataclass
class ForeignSaver:
    """Read-only access to another saver's database.

    That saver decodes each checkpoint. SQL finds them, since its `list` would load them all.
    """

    saver: BaseCheckpointSaver[Any]
    query: Callable[..., list[tuple[Any, ...]]]
    writes_table: str | None  # None if it is too old to have task paths
    blocked: set[str]

    def threads(self) -> list[str]:
        return [id for (id,) in self.query("SELECT DISTINCT thread_id FROM checkpoints ORDER BY 1")]

    def positions(self, thread: str) -> list[tuple[str, str]]:
        """(id, namespace) of each checkpoint, the oldest first."""
        sql = "SELECT checkpoint_id, checkpoint_ns FROM checkpoints WHERE thread_id = ?"
        return sorted(self.query(sql, thread))

    def named(self, thread: str, key: str) -> list[str]:
        """All that its checkpoints' metadata names under `key`."""
        found = set()
        for (data,) in self.query("SELECT metadata FROM checkpoints WHERE thread_id = ?", thread):
            try:
                metadata = json.loads(data) if isinstance(data, str | bytes) else data
            except ValueError as error:
                raise InputError(
                    f"A checkpoint's metadata is not JSON ({error!s:.100}), so its user is unknown."
                ) from error
            if isinstance(metadata, dict) and metadata.get(key) is not None:
                found.add(str(metadata[key]))
        return sorted(found)

    def read(self, thread: str, namespace: str, id: str) -> CheckpointTuple:
        place = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}
        self.blocked.clear()
        try:
            found = self.saver.get_tuple({"configurable": place})
        except (NotImplementedError, ValueError) as error:
            raise InputError(
                f"Checkpoint {id} cannot be decoded ({error!s:.100}). Pickled and encrypted "
                "checkpoints cannot be imported."
            ) from error
        if self.blocked:
            names = " ".join(f"--allow {name}" for name in sorted(self.blocked))
            raise InputError(f"It holds types that are not on the allow-list. Add {names}.")
        if found is None:
            raise NotFoundError(f"Checkpoint {id} was deleted meanwhile. Run the command again.")
        return found

    def task_paths(self, thread: str, namespace: str, id: str) -> dict[str, str]:
        if self.writes_table is None:
            return {}
        sql = (
            f"SELECT task_id, task_path FROM {self.writes_table} "
            "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
        )
        return dict(self.query(sql, thread, namespace, id))


@contextmanager
def open_source(location: str, allow: Iterable[type]) -> Iterator[ForeignSaver]:
    """`location` is a SQLite file's path or a PostgreSQL URL. A wrong one raises at once."""
    blocked: set[str] = set()

    def note(event: SerdeEvent) -> None:
        if event["kind"].endswith("blocked"):
            blocked.add(f"{event['module']}:{event['name']}")

    serde = JsonPlusSerializer(allowed_msgpack_modules=list(allow) or None)
    connect = _postgres if location.startswith(("postgres://", "postgresql://")) else _sqlite
    with ExitStack() as stack:
        stack.callback(register_serde_event_listener(note))
        source = ForeignSaver(*stack.enter_context(connect(location, serde)), blocked)
        source.query("SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints LIMIT 1")
        yield source


_Connected = tuple[Any, Callable[..., list[tuple[Any, ...]]], str | None]


@contextmanager
def _sqlite(location: str, serde: JsonPlusSerializer) -> Iterator[_Connected]:
    saver_class = _saver_module("sqlite").SqliteSaver
    path = Path(location).expanduser().absolute()
    if not path.is_file():
        raise NotFoundError(f"There is no file at {location}. Give SqliteSaver's database.")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            columns = {row[1] for row in connection.execute("PRAGMA table_info(writes)")}
            saver = saver_class(connection, serde=serde)
            saver.is_setup = True  # setting up would write
            saver._has_task_path = "task_path" in columns

            def query(sql: str, *values: str) -> list[tuple[Any, ...]]:
                return connection.execute(sql, values).fetchall()

            yield saver, query, "writes" if saver._has_task_path else None
    except sqlite3.Error as error:
        raise StorageError(
            f"{location} cannot be read as SqliteSaver's database ({error}). Check the path."
        ) from error


@contextmanager
def _postgres(location: str, serde: JsonPlusSerializer) -> Iterator[_Connected]:
    saver_class = _saver_module("postgres").PostgresSaver
    import psycopg

    try:
        with psycopg.connect(location, prepare_threshold=None) as connection:
            connection.read_only = True
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ

            def query(sql: str, *values: str) -> list[tuple[Any, ...]]:
                return connection.execute(sql.replace("?", "%s"), values).fetchall()

            yield saver_class(connection, serde=serde), query, "checkpoint_writes"
    except psycopg.Error as error:
        # The driver quotes a URL that it cannot parse, password and all.
        said = "" if type(error) is psycopg.ProgrammingError else f": {str(error).splitlines()[0]}"
        raise StorageError(
            f"PostgresSaver's database cannot be read{said}. Check the URL."
        ) from None


def _saver_module(name: str) -> Any:
    try:
        return import_module(f"langgraph.checkpoint.{name}")
    except ImportError as error:
        raise MissingExtraError(
            f"Reading this source needs its saver: pip install langgraph-checkpoint-{name}"
        ) from error


@dataclass(frozen=True, slots=True)
class Moved:
    """What became of one thread in an import."""

    thread: str
    user: str | None = None
    checkpoints: int = 0  # those that this call copied
    error: str | None = None


def move_threads(
    source: ForeignSaver,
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
    """The import of one thread."""

    def __init__(self, source: ForeignSaver, threads: Threads, id: str) -> None:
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


def _step(found: CheckpointTuple, namespace: str) -> CheckpointWrite:
    old = found.checkpoint
    checkpoint: Checkpoint = {
        **old,
        "channel_versions": _numbered(old["channel_versions"]),
        "versions_seen": {node: _numbered(seen) for node, seen in old["versions_seen"].items()},
    }
    parent = found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
    at = clock.to_datetime(*clock.read_time(old["ts"], "A checkpoint's time"))
    return CheckpointWrite(namespace, parent, checkpoint, found.metadata, {}, guarded=False, at=at)


def _numbered(versions: dict[str, Any]) -> dict[str, Any]:
    """These savers add a random fraction to each version, to tell branches' values apart."""
    return {
        channel: int(version.partition(".")[0] or 0) if isinstance(version, str) else version
        for channel, version in versions.items()
    }
