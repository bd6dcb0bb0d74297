"""Read-only access to the databases of LangGraph's SqliteSaver and PostgresSaver."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from threadkeep._errors import InputError, MissingExtraError, NotFoundError, StorageError


@dataclass
class Source:
    """The saver itself decodes each checkpoint. SQL finds them, since its `list` loads them all."""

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
def open_source(location: str, allow: Iterable[type]) -> Iterator[Source]:
    """`location` is a SQLite file's path or a PostgreSQL URL. A wrong one raises at once."""
    blocked: set[str] = set()

    def note(event: SerdeEvent) -> None:
        if event["kind"].endswith("blocked"):
            blocked.add(f"{event['module']}:{event['name']}")

    serde = JsonPlusSerializer(allowed_msgpack_modules=list(allow) or None)
    connect = _postgres if location.startswith(("postgres://", "postgresql://")) else _sqlite
    with ExitStack() as stack:
        stack.callback(register_serde_event_listener(note))
        source = Source(*stack.enter_context(connect(location, serde)), blocked)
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
