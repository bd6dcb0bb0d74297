"""Who may read the files that are made, and which files are left alone."""

import os
import shutil
import stat
from contextlib import closing
from pathlib import Path

import apsw
import pytest

import threadkeep as tk

WRITERS = [("handover", "write", "s", "-o"), ("export-user", "--user", "mina", "-o"), ("backup",)]
READERS = [
    ("check",), ("stats",), ("sessions",), ("show", "s"), ("export",), ("jobs",), ("approvals",),
    ("memory", "list", "--user", "mina"), ("backup", "b.db"), ("copy", "c.db"), ("retention",),
    ("prune", "--idle", "1d"), ("erase", "--user", "mina"), ("handover", "write", "s"),
]  # fmt: skip


def fill(store):
    store.session("s", user="mina").append({"role": "user", "content": "Book a flight."})


@pytest.fixture
def filled():
    with tk.open("threadkeep.db") as store:
        fill(store)
    return Path("threadkeep.db")


@pytest.fixture(params=[0, 0o022, 0o277])
def umask(request, _folder):
    before = os.umask(request.param)
    yield
    os.umask(before)


def modes():
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir()}


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if "-shm" not in path.name}


@pytest.mark.usefixtures("umask")
def test_every_new_file_is_for_its_owner_alone(run):
    Path("link.db").symlink_to("linked.db")
    tk.open("link.db").close()
    with tk.open("threadkeep.db") as store:
        fill(store)
        for number, command in enumerate([*WRITERS, ("copy",), ("migrate", "--store")]):
            run(*command, f"out-{number}")
        found = modes()
    assert {"threadkeep.db-wal", "threadkeep.db-shm", "linked.db", "out-4"} < found.keys()
    assert set(found.values()) == {0o600}


def test_a_store_keeps_the_mode_that_it_was_given(filled):
    filled.chmod(0o660)
    with tk.open(filled) as store:
        fill(store)
        store.erase(user="mina")
        assert set(modes().values()) == {0o660}


@pytest.mark.usefixtures("filled")
@pytest.mark.parametrize("command", WRITERS)
def test_only_force_overwrites(run, command):
    Path("taken").write_text("precious")
    Path("dangling").symlink_to("nowhere")
    for name in ("taken", "dangling"):
        assert "--force" in run(*command, name, code=1).err
    assert Path("taken").read_text() == "precious"
    run(*command, "taken", "--force")
    assert b"mina" in Path("taken").read_bytes()
    assert sorted(os.listdir()) == ["dangling", "taken", "threadkeep.db"]  # noqa: PTH208
    assert stat.S_IMODE(Path("taken").stat().st_mode) == 0o600


@pytest.mark.parametrize("command", WRITERS)
def test_force_spares_the_store_and_any_database_in_use(run, filled, command):
    Path("soft").symlink_to(filled)
    Path("hard").hardlink_to(filled)
    for name in ("soft", "hard", *(f"{filled}{end}" for end in ("", "-wal", "-shm", "-journal"))):
        assert "the store itself" in run(*command, name, "--force", code=1).err
    with tk.open("other.db") as other:
        fill(other)
        assert "in use" in run(*command, "other.db", "--force", code=1).err
    run("check")


@pytest.mark.usefixtures("filled")
@pytest.mark.parametrize("command", WRITERS)
def test_a_file_that_appears_meanwhile_is_kept(run, command, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: Path("out").write_text("precious"))
    run(*command, "out", code=1)
    assert Path("out").read_text() == "precious"


def spoil(path, how):
    if isinstance(how, int):
        os.truncate(path, how if how >= 0 else path.stat().st_size + how)
        return
    path.unlink()
    if how == "text":
        path.write_text("Dear diary,\n" * 50)
        return
    with closing(apsw.Connection("live")) as other:
        other.execute("VACUUM" if how == "no tables" else "PRAGMA journal_mode = WAL").fetchall()
        if how != "no tables":
            other.execute("CREATE TABLE theirs (x)")
            shutil.copy("live-wal", f"{path}-wal")
        shutil.copy("live", path)


@pytest.mark.parametrize("how", [0, 1, 50, 4096, 5000, -4096, -1, "text", "no tables", "foreign"])
def test_check_reports_a_cut_or_foreign_file_and_writes_nothing(run, filled, how):
    spoil(filled, how)
    before = contents()
    report = run("check", "--json", code=1).json
    assert not report["ok"]
    assert report["problems"]
    assert contents() == before


@pytest.mark.parametrize("how", [0, "no tables", "foreign"])
def test_no_command_that_needs_a_store_makes_one(run, filled, how):
    spoil(filled, how)
    before = contents()
    for command in READERS:
        run(*command, code=1)
        assert contents() == before


@pytest.mark.usefixtures("filled")
def test_reading_a_backup_leaves_it_as_it_was(run):
    run("backup", "b.db")
    before = contents()
    for command in ("check", "sessions", "export"):
        run(command, "--store", "b.db")
    assert contents() == before


def test_an_empty_file_becomes_a_store_unless_its_log_shows_that_it_was_one():
    Path("new.db").touch()
    with tk.open("new.db") as store:
        fill(store)
        shutil.copy("new.db-wal", "cut.db-wal")
    Path("cut.db").touch()
    before = contents()
    with pytest.raises(tk.CorruptionError, match="0 bytes"):
        tk.open("cut.db")
    assert contents() == before


def test_an_open_store_notices_that_its_file_was_cut(filled):
    with tk.open(filled) as store:
        assert store.check().ok
        os.truncate(filled, 0)
        assert "0 bytes" in store.check().problems[0].text
    assert filled.stat().st_size == 0
