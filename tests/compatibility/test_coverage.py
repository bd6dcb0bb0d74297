"""The newest sample holds every kind of entry and of row that the code can write.

A row's kind is a constant of one or two letters. When you add one, add to the story that makes it.
"""

import ast
import importlib
import json
from contextlib import closing
from pathlib import Path

import pytest

import threadkeep as tk
from tests.compatibility import dumps
from tests.compatibility.setting import folders
from threadkeep._admin import raw_rows
from threadkeep._log.entries import EntryIndex, Kind, read_row
from threadkeep._memory.store.records import KINDS
from threadkeep._providers.registry import FORMATS
from threadkeep._storage import keys
from threadkeep._storage.database import Database
from threadkeep._storage.port import FORMAT_VERSION
from threadkeep.backends import SQLiteBackend

SOURCE = Path(tk.__file__).parent
PARTITIONS = ""
"""Stands for a constant that begins a partition's name, and not a key."""
# By constant or by module: the first letter of the partitions that hold it, then of its keys.
HOMES = {
    "_storage.keys": {
        "N": "NAME",
        "L": "GRAPH ENTRY HEAD FORK RETRY JOB KEPT META BLOB_USE SUMMARY RUN ENTRY_INDEX"
        " DESCRIPTION BOOKMARKS CALL REWOUND",
        "K": "TIMELY BACKDATED",
        "U": "SUBNAMESPACE BEHIND TOKEN NAMESPACE MEMBER RECENT",
        "B": "BLOB BLOB_COUNT",
        "S": "FORMAT RETENTION FILTER SERVICE_TOKEN",
        "W": "OPEN_LOG",
        "M": "TOOL_RESULT",
        PARTITIONS: "ALL_SESSIONS FOUNDRY QUEUE SETTINGS CLEANUPS OPEN_RUNS LOG_PREFIX"
        " LEDGER_PREFIX USER_CALLS_PREFIX",
        "Ua": "APP_PREFIX",
    },
    "integrations.adapter._user_rows": {"M": "ITEMS CACHE", "Mg": "_ITEM _STAMP _ORDER _EXPIRY"},
    "_agent.tools.cache": "M",
    "_namespaces.subnamespaces": "M",
    "_memory.store.repository": "M",
    "_memory.store.export": "M",
    "_memory.store.indexes": "M",
    "_search.index.rows": "M",
    "integrations._langgraph_rows.checkpoints": "Lc",
    "_server.gateway.bookmarks": "H",
    "_server.foundry.stores": "F",
    "_server.foundry.updates": "M",
    "_server.runs.journal": "L",
    "_summaries.background": "L",
    "_admin.cleanups": "V",
    "_admin.raw_rows": PARTITIONS,
}
LEFT_OUT = {
    # Only while work is under way, or only in format 1.
    "_storage.keys": {"COPYING", "COPY_MARK", "UPGRADING", "SPENDING"},
    "_log.calls.ledger": {"_OF_REPLIES", "_OF_OTHERS"},  # part of a key
    "_search.index.rows": {"DOCUMENT_KEY"},  # part of a key
    "testing.contract": {"_P", "_Q"},
}


def letter_constants():
    for file in SOURCE.rglob("*.py"):
        name = ".".join(file.relative_to(SOURCE).with_suffix("").parts)
        for statement in ast.parse(file.read_text("utf-8")).body:
            nodes = ast.walk(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ()
            nodes = list(nodes)
            if not any(isinstance(getattr(node, "value", None), bytes) for node in nodes):
                continue
            module = importlib.import_module(f"threadkeep.{name}")
            for node in nodes:
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    value = getattr(module, node.id, None)
                    if isinstance(value, bytes) and value.isalpha() and len(value) <= 2:
                        yield name, node.id, value


def home_of(module, constant):
    homes = HOMES.get(module)
    if isinstance(homes, dict):
        return next((home for home, names in homes.items() if constant in names.split()), None)
    return homes


@pytest.fixture
def path(tmp_path):
    return dumps.load_sqlite(folders()[-1], tmp_path)


@pytest.fixture
def stored(path):
    with closing(SQLiteBackend(path)) as backend:
        db = Database(backend)
        return [
            row for partition in raw_rows.partitions(db) for row in raw_rows.scan(db, partition)
        ]


def test_the_current_format_has_a_sample():
    assert folders()[-1].name == f"format-{FORMAT_VERSION}"
    assert json.loads((folders()[-1] / "dynamodb.json").read_text())["objects"]


def test_every_kind_of_row(stored):
    places = {row.partition[:1] + row.key[:2] for row in stored}
    constants = [
        found for found in letter_constants() if found[1] not in LEFT_OUT.get(found[0], ())
    ]
    assert len(constants) > 60
    lacking = [
        f"{module}.{constant}"
        for module, constant, value in constants
        if (home := home_of(module, constant)) is None
        or not any(place.startswith(home.encode() + value) for place in places)
    ]
    assert lacking == []


def test_every_kind_of_entry_message_and_memory(path, stored):
    logged = (row for row in stored if row.partition[:1] + row.key[:1] == b"L" + keys.ENTRY)
    entries = [entry for row in logged for entry in read_row(row.value)]
    assert {entry.kind for entry in entries} == set(Kind)
    assert {entry.index for entry in entries} == set(EntryIndex)
    with tk.open(path, background=False) as store:
        shown = [entry for info in store.sessions() for entry in store.session(info.id).entries()]
        assert {entry.format for entry in shown} - {None} == {format.name for format in FORMATS}
        assert {item.kind for item in store.memory("mina").list()} == set(KINDS)
        assert {job.state for job in store.jobs()} >= {"waiting", "failed"}


def test_records_that_share_a_batch_of_facts(stored):
    logged = (row for row in stored if row.partition[:1] + row.key[:1] == b"L" + keys.ENTRY)
    entries = (entry for row in logged for entry in read_row(row.value))
    first, second = (e for e in entries if e.kind is Kind.REDUCTION and b"batches" in e.body)
    assert set(first.blobs) & set(second.blobs)
