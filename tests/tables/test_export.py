"""The exported tables say what the store says, after any change and any interruption."""

import asyncio
import json
import random
import signal
import sqlite3
import stat
import subprocess
import sys
import tracemalloc
from contextlib import closing, suppress
from pathlib import Path

import pytest

import threadkeep as tk
from tests.admin.kit import chat, dump
from tests.cli.conftest import _folder, run  # noqa: F401
from tests.compatibility import dumps
from tests.histories import assistant, reply, result, user
from tests.log.test_ledger import PRICES, response
from tests.tables.kit import File, Folder, Schema, changes, contents
from threadkeep._admin import raw_rows
from threadkeep._api.tables import export, parquet, sqlite
from threadkeep._api.tables.schema import TABLES
from threadkeep._log.reader import Reader
from threadkeep._providers.registry import FORMATS
from threadkeep._storage import clock, keys
from threadkeep._storage.port import Put

# ruff: noqa: F811 - a fixture is imported, and then named as an argument


@pytest.fixture(params=["sqlite", "parquet", "postgres"])
def place(request, tmp_path):
    if request.param == "postgres":
        return Schema(request.getfixturevalue("postgres_server"))
    return {"sqlite": File, "parquet": Folder}[request.param](tmp_path)


@pytest.fixture
def file(tmp_path):
    return File(tmp_path)


def fill(store, name="minseo"):
    session = store.session(f"{name}-1", user=name, app="shop")
    session.describe(title=f"{name}'s title", metadata={"channel": "웹"})
    session.append(
        [user(f"{name} asks"), response(text=f"{name} is told")], at="2026-03-01T09:30+09:00"
    )
    session.append(reply("anthropic", calls=[("a", {"for": name})]))
    session.append(result("anthropic", "a", f"{name}'s result", error=True))
    store.memory(name, app="shop").remember(f"{name} keeps two cats.")
    return session


def fresh(store, tmp_path):
    (folder := tmp_path / f"fresh-{len([*tmp_path.iterdir()])}").mkdir()
    store.export_tables((other := File(folder)).to)
    return contents(other)


def said(place):
    return sorted(place.query("SELECT session_id, text FROM messages"))


def test_the_tables_hold_what_the_store_does(store, place):
    fill(store).append(user("NUL \0, half \ud83d, '; DROP TABLE messages; -- $1 %s"))
    stored = dump(store)
    report = store.export_tables(place.to, prices=PRICES)
    assert [*report.added.values()] == [1, 5, 1, 1, 1] and dump(store) == stored
    assert place.query(
        "SELECT session_id, user_id, app, title, metadata, archived FROM sessions"
    ) == [("minseo-1", "minseo", "shop", "minseo's title", '{"channel": "웹"}', False)]
    assert place.query("SELECT seq, role, text, model FROM messages ORDER BY seq") == [
        (1, "user", "minseo asks", None),
        (2, "assistant", "minseo is told", "m"),
        (3, "assistant", "", None),
        (4, "tool", "minseo's result", None),
        (5, "user", "NUL \ufffd, half \ufffd, '; DROP TABLE messages; -- $1 %s", None),
    ]
    assert place.query(
        "SELECT seq, name, arguments, result_seq, result, is_error FROM tool_calls"
    ) == [(3, "look", '{"for": "minseo"}', 4, "minseo's result", True)]
    assert place.query(
        "SELECT seq, user_id, input_tokens, output_tokens, cost FROM model_calls"
    ) == [(2, "minseo", 10, 1, 12.0)]
    assert place.query("SELECT user_id, app, text FROM memories") == [
        ("minseo", "shop", "minseo keeps two cats.")
    ]
    zone = "" if isinstance(place, File) else "+00"
    between = f"BETWEEN '2026-03-01 00:30:00{zone}' AND '2026-03-01 00:30:01{zone}'"
    assert place.query(f"SELECT count(*) FROM messages WHERE created_at {between}") == [(2,)]
    assert {stat.S_IMODE(file.stat().st_mode) for file in place.files()} <= {0o600}


def test_an_empty_store_has_tables_too(store, place):
    store.export_tables(place.to)
    assert contents(place) == {table: [] for table in TABLES}


def test_from_every_backend(any_store, file):
    fill(any_store).fork("fork").append(user("More"))
    fill(any_store, "jun")
    assert [*any_store.export_tables(file.to).added.values()] == [3, 9, 2, 2, 2]
    assert changes(any_store.export_tables(file.to)) == {}
    any_store.erase(user="jun")
    assert [*any_store.export_tables(file.to).removed.values()] == [1, 4, 1, 1, 1]


def test_through_pgbouncer(store, pgbouncer_url):
    fill(store)
    store.export_tables(pgbouncer_url)  # into a store's own schema, beside its tables
    store.delete("minseo-1")
    assert store.export_tables(pgbouncer_url).removed["messages"] == 4


def test_a_later_run_reads_and_writes_only_what_changed(store, place, monkeypatch):
    session, _ = fill(store), fill(store, "jun")
    store.export_tables(place.to)
    opened, entries = [], Reader.entries
    monkeypatch.setattr(Reader, "entries", lambda r, *a: opened.append(r.meta.id) or entries(r, *a))
    files = {file: file.stat().st_mtime_ns for file in place.files()}
    assert changes(store.export_tables(place.to)) == {} and opened == []
    assert files == {file: file.stat().st_mtime_ns for file in place.files()}
    session.append(user("More"))
    assert changes(store.export_tables(place.to)) == {"sessions": (1, 1), "messages": (1, 0)}
    assert set(opened) == {"minseo-1"}
    session.describe(title="Renamed")
    assert changes(store.export_tables(place.to)) == {"sessions": (1, 1)}
    assert changes(store.export_tables(place.to, prices=PRICES)) == {"model_calls": (2, 2)}


REMOVALS = {
    "erase": (lambda store: store.erase(user="minseo"), "minseo"),
    "delete": (lambda store: store.delete("minseo-1"), "minseo's"),
    "rewind": (lambda store: store.session("minseo-1").rewind(3), "minseo's result"),
    "prune": (lambda store: store.prune(keep=1, force=True, user="minseo"), "minseo asks"),
    "forget": (lambda store: store.memory("minseo", app="shop").forget_all(), "minseo keeps"),
}


@pytest.mark.parametrize("how", REMOVALS)
def test_what_left_the_store_leaves_the_files(store, place, tmp_path, how):
    remove, text = REMOVALS[how]
    chat(fill(store), 2), fill(store, "jun")
    store.export_tables(place.to)
    assert place.holds(text)
    remove(store)
    store.export_tables(place.to)
    assert not place.holds(text) and place.holds("jun asks")
    assert contents(place) == fresh(store, tmp_path)
    assert place.query("SELECT count(*), sum(input_tokens) FROM model_calls") == [(2, 20)]


def test_it_leaves_a_write_ahead_log_that_the_user_turned_on(store, file):
    fill(store)
    store.export_tables(file.to)
    with closing(sqlite3.connect(file.to)) as kept_open:
        kept_open.execute("PRAGMA journal_mode = WAL")
        kept_open.execute("SELECT * FROM messages").fetchall()
        store.erase(user="minseo")
        store.export_tables(file.to)
        assert not file.holds("minseo")


def test_a_memory_goes_when_it_expires_and_a_scope_needs_no_session(store, file, monkeypatch):
    store.memory("minseo").remember("I am in Busan this week.", ttl=60)
    store.memory(scope="team").remember("The office shuts at six.")
    store.export_tables(file.to)
    assert set(file.query("SELECT user_id, scope FROM memories")) == {
        ("minseo", None),
        (None, "team"),
    }
    later = clock.now() + 61 * clock.SECOND
    monkeypatch.setattr(clock, "now", lambda: later)
    assert changes(store.export_tables(file.to)) == {"memories": (0, 1)}


@pytest.mark.parametrize("format", [format.name for format in FORMATS])
def test_results_find_their_calls_though_ids_are_reused(store, file, format):
    session = store.session("s")
    session.append([user("Go"), *reply(format, calls=[("a", {"n": 1})]), user("Never mind")])
    session.append(reply(format, calls=[("a", {"n": 2}), ("b", {"n": 3})]))
    session.append([result(format, "b", "three"), result(format, "a", "two")])
    store.export_tables(file.to)
    rows = file.query("SELECT arguments, result FROM tool_calls ORDER BY arguments")
    assert [json.loads(arguments)["n"] for arguments, _ in rows] == [1, 2, 3]
    assert rows[0][1] is None and "two" in rows[1][1] and "three" in rows[2][1]


def test_a_shared_message_is_listed_once_and_passes_to_a_fork(store, file):
    parent = store.session("a")
    parent.append([user("one"), response(text="two")])
    parent.fork("b").append(user("three"))
    parent.fork("c")
    store.export_tables(file.to)
    assert said(file) == [("a", "one"), ("a", "two"), ("b", "three")]
    parent.rewind(2)
    store.export_tables(file.to)
    assert said(file) == [("a", "one"), ("b", "three"), ("b", "two")]
    store.delete("a"), store.delete("b")
    store.export_tables(file.to)
    assert said(file) == [("c", "one"), ("c", "two")]
    assert file.query("SELECT count(*) FROM model_calls") == [(1,)]


@pytest.mark.parametrize("seed", range(4))
def test_after_any_changes_each_message_that_is_shown_has_one_row(store, tmp_path, seed):
    chance, place = random.Random(seed), (File, Folder)[seed % 2](tmp_path)
    for step in range(80):
        ids = sorted(info.id for info in store.sessions(limit=100))
        session = store.session(chance.choice(ids) if ids else f"s{step}", user="minseo")
        seqs = [message.seq for message in session.history(limit=100)]
        action = chance.choice("aaaffrewdp") if seqs else "a"
        with suppress(tk.NotFoundError):  # pruned
            if action == "a":
                session.append([user(f"{step} asked"), assistant(f"{step} told")])
            elif action == "f":
                session.fork(f"s{step}", at=chance.choice([None, *seqs]))
            elif action == "r":
                session.rewind(seqs[-1])
            elif action == "e":
                old = chance.choice(session.history(limit=100))
                session.replace(old.seq, {"role": old.role, "content": f"{step} edited"})
            elif action == "w":
                session.withdraw(chance.choice(seqs))
            elif action == "d":
                store.delete(session.id)
            else:
                store.prune(keep=8, force=True)
        if step % 8 == 7:
            store.export_tables(place.to)
            sessions = [store.session(info.id) for info in store.sessions(limit=100)]
            shown = {(s.id, message.text) for s in sessions for message in s.history(limit=500)}
            rows = said(place)
            assert set(rows) <= shown
            assert sorted(text for _, text in rows) == sorted({text for _, text in shown})
    assert contents(place) == fresh(store, tmp_path)


def test_a_chain_of_forks_is_read_once(store, file, monkeypatch):
    session = store.session("0")
    for number in range(1, 41):
        session = chat(session, 1).fork(str(number))
    read, entries = [], Reader.entries
    monkeypatch.setattr(Reader, "entries", lambda *a: (read.append(e) or e for e in entries(*a)))
    assert store.export_tables(file.to).added["messages"] == len(read) == 80


def test_a_session_that_the_survey_misses_keeps_its_rows(store, file, monkeypatch):
    fill(store)
    store.export_tables(file.to)
    monkeypatch.setattr(raw_rows, "listed_logs", lambda *_: iter(()))
    assert changes(store.export_tables(file.to)) == {}


def test_memory_does_not_grow_with_the_text(store, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_BUFFER_BYTES", 100_000)
    store.export_tables(tmp_path / "warm.db")
    session = store.session("long")
    for number in range(200):
        session.append(user(f"{number} " * 12_000))
    tracemalloc.start()
    try:
        store.export_tables(tmp_path / "tables.db")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "tables.db").stat().st_size / 5


def test_parquet_files_stay_few_and_a_lost_one_is_written_again(store, tmp_path, monkeypatch):
    place, session = Folder(tmp_path), store.session("s")
    for _ in range(12):
        chat(session, 1)
        store.export_tables(place.to)
    files = list(place.to.glob("messages/*"))
    assert 1 < len(files) < 9
    files[0].unlink()
    (mine := place.to / "messages" / "notes.txt").write_text("Mine")
    monkeypatch.setattr(parquet, "_FILE_BYTES", 0)
    monkeypatch.setattr(export, "_BUFFER_BYTES", 0)
    store.export_tables(place.to)
    assert contents(place) == fresh(store, tmp_path) and mine.exists()


def test_a_dropped_table_is_written_again(store, file):
    fill(store)
    store.export_tables(file.to)
    file.query("DROP TABLE messages")
    assert changes(store.export_tables(file.to)) == {"messages": (4, 0)}


KILLED = """if True:
    import os, sys, threadkeep as tk
    from threadkeep._api.tables import export, parquet, postgres
    store, to, when = sys.argv[1:]
    die = lambda *_: os.kill(os.getpid(), 9)
    export._BUFFER_BYTES = 0
    if when == "writing":
        read = export._Run.bring_up_to_date
        export._Run.bring_up_to_date = lambda run, *a: read(run, *a) or a[1][0] == "s" and die()
    else:
        parquet.Path.rename = postgres.PostgresTables.rewrite = die
    tk.open(store).export_tables(to)"""


@pytest.mark.parametrize("when", ["writing", "committed"])
def test_the_next_run_repairs_what_a_kill_left(sqlite_url, place, tmp_path, when):
    with tk.open(sqlite_url) as store:
        fill(store), fill(store, "jun")
        store.export_tables(place.to)
        before = contents(place)
        store.erase(user="minseo")
        # More than SQLite caches, so that the kill leaves its file half written.
        size = 100_000 if isinstance(place, File) else 1
        store.session("jun-1").append([user(f"{n} " * size) for n in range(30)])
        done = subprocess.run(
            [sys.executable, "-c", KILLED, sqlite_url, place.to, when], timeout=300
        )
        has_no_last_step = when == "committed" and isinstance(place, File)
        assert done.returncode == (0 if has_no_last_step else -signal.SIGKILL)
        if when == "writing" and not isinstance(place, File):  # a reader would repair the file
            assert contents(place) == before
        store.export_tables(place.to)
        assert contents(place) == fresh(store, tmp_path) and not place.holds("minseo")
        assert not [file for file in place.files() if file.name.endswith(("partial", "journal"))]


def test_two_runs_never_write_at_once(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_SECONDS", 0)
    publish, refused = parquet.ParquetTables.publish, []

    def intrude(tables):
        with pytest.raises(tk.StorageError, match="another export") as error:
            store.export_tables(tmp_path / "tables")
        refused.append(error)
        publish(tables)

    monkeypatch.setattr(parquet.ParquetTables, "publish", intrude)
    store.export_tables(tmp_path / "tables")
    assert len(refused) == 2


def test_what_it_did_not_make_is_left_untouched(sqlite_url, tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as theirs:
        theirs.execute("CREATE TABLE messages (text)")
    (tmp_path / "notes.db").write_text("Not a database")
    (tmp_path / "link.db").symlink_to(sqlite_url)
    with tk.open(sqlite_url) as store:
        fill(store)
        store.backup(tmp_path / "backup.db")
        names = ["app.db", "notes.db", "backup.db"]
        before = sorted(tmp_path.iterdir()), [(tmp_path / name).read_bytes() for name in names]
        for to in (*names, "link.db", "store.db", "store.db-wal", "", "app.db/"):
            with pytest.raises(tk.InputError, match="left untouched"):
                store.export_tables(f"{tmp_path}/{to}")
        for to in (tmp_path / "tables.csv", "", ":memory:", "s3://bucket/key", "a\0.db", None):
            with pytest.raises(tk.InputError):
                store.export_tables(to)
        with pytest.raises(tk.StorageError, match="folder exists"):
            store.export_tables(tmp_path / "missing" / "tables.db")
        assert before == (sorted(tmp_path.iterdir()), [(tmp_path / n).read_bytes() for n in names])
        assert store.check().ok


def test_so_is_a_table_in_postgres(store, postgres_server):
    place = Schema(postgres_server)
    place.query("CREATE SCHEMA \"My Tables\"; CREATE TABLE messages AS SELECT 'mine' AS text")
    with pytest.raises(tk.InputError, match="left untouched"):
        store.export_tables(place.to)
    assert place.query("SELECT * FROM messages") == [("mine",)]
    assert place.query("SELECT count(*) FROM pg_tables WHERE schemaname = 'My Tables'") == [(1,)]


def test_a_store_of_format_1(tmp_path, file):
    sample = Path(__file__).parents[1] / "compatibility" / "format-1"
    with tk.open(dumps.load_sqlite(sample, tmp_path), background=False) as store:
        report = store.export_tables(file.to)
        assert not report.skipped and all(report.added.values())
        assert report.added["sessions"] == len(
            store.sessions(limit=1_000, archived=None, subagents=True)
        )
        [(calls, cost)] = file.query("SELECT count(*), sum(cost) FROM model_calls")
        [total] = store.usage()
        assert (calls, cost or 0) == (total.calls, pytest.approx(total.known_cost))
        assert ("mina",) in file.query("SELECT user_id FROM memories")


def test_the_command_reports_damage_and_still_removes_the_erased(run, sqlite_url, file):
    command = "export-tables", str(file.to), "--store", sqlite_url
    with tk.open(sqlite_url) as store:
        fill(store)
        log = fill(store, "jun")._log.key
        assert "messages: 8 added, 0 removed" in run(*command).out
        store.session("jun-1").append(user("More"))
        store._db.backend.commit([Put(log, keys.ENTRY + keys.number(5), b"damaged")])
        store.erase(user="minseo")
    for _ in range(2):
        [problem] = run(*command, "--json", code=1).json["skipped"]
        assert problem["session"] == "jun-1" and not file.holds("minseo")


def test_the_async_api(sqlite_url, file):
    async def main():
        async with tk.open_async(sqlite_url) as store:
            await (await store.session("s")).append(user("Hello"))
            return await store.export_tables(file.to)

    assert changes(asyncio.run(main())) == {"sessions": (1, 0), "messages": (1, 0)}


def test_the_manual_names_every_column():
    page = (Path(__file__).parents[2] / "docs" / "tables.md").read_text(encoding="utf-8")
    for table, columns in TABLES.items():
        line = next(line for line in page.splitlines() if line.startswith(f"| `{table}`"))
        assert {name for name in columns if f"`{name}`" not in line} == {
            "session_id",
            "user_id",
            "app",
        }


def test_json_columns_hold_no_nan(store, session, tmp_path):
    session.describe(metadata={"score": float("nan"), "note": "NaN"})
    store.export_tables(tmp_path / "tables.sqlite")
    with closing(sqlite3.connect(tmp_path / "tables.sqlite")) as tables:
        [(stored,)] = tables.execute("SELECT metadata FROM sessions")
    assert stored == '{"score": null, "note": "NaN"}'
