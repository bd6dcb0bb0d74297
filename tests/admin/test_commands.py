"""The operations through the command, and through the async API."""

import asyncio
import json
from datetime import timedelta
from pathlib import Path

import pytest

import threadkeep as tk
from tests.admin.kit import chat, dump, ids, populate
from tests.cli.conftest import _folder, run  # noqa: F401
from threadkeep._storage import keys
from threadkeep._storage.port import Put

# ruff: noqa: F811 - a fixture is imported, and then named as an argument


@pytest.fixture
def store():
    with tk.open("threadkeep.db") as store:
        populate(store, "mina")
        chat(store.session("long\x1b[2J", user="jun"), 10)
        yield store


@pytest.mark.parametrize(
    ("arguments", "words", "left"),
    [
        (["prune", "--keep", "2", "--user", "jun"], "Entries removed from those: 18", 4),
        (["prune", "--older-than", "0s"], "Sessions shortened: 4", 4),
        (["prune", "--idle", "0s"], "Sessions expired: 4", 0),
        (["delete", "mina-1"], "history: 2 (mina-2, mina-3)", 3),
        (["delete", "mina-1", "--forks"], "Sessions deleted: 3", 1),
        (["erase", "--user", "mina"], "Sessions erased: 3", 1),
    ],
)
def test_a_dry_run_says_what_the_real_one_does(run, store, arguments, words, left):
    stored = dump(store)
    said, planned = run(*arguments, "--dry-run").out, run(*arguments, "--dry-run", "--json").json
    assert words in said
    assert "nothing was changed" in said
    assert "\x1b" not in said
    assert dump(store) == stored
    assert run(*arguments, "--json").json == planned
    assert dump(store) != stored
    assert len(ids(store)) == left


def test_retention(run, store):
    assert "no rule" in run("prune", code=1).err
    assert run("retention", "--idle", "30d", "--keep", "2", "--json").json["idle"] == 30 * 86_400
    assert store.retention() == tk.Retention(idle=timedelta(days=30), keep=2)
    assert "Keep: 2" in run("retention").out
    assert run("prune", "--json").json["entries"] > 18
    assert "Force: True" in run("retention", "--keep", "1", "--force").out
    assert run("prune", "--keep", "1", "--force", "--json").json["held"] == []
    assert "no default" in run("retention", "--clear").out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["prune", "--idle", "30"], "such as"),
        (["erase", "--user", ""], "--user is empty"),
        (["delete", "nope"], "does not exist"),
        (["retention", "--clear", "--keep", "1"], "not both"),
        (["copy", "threadkeep.db"], "already holds data"),
        (["backup", "threadkeep.db"], "the store itself"),
        (["export-user", "--user", "mina", "-o", "threadkeep.db"], "the store itself"),
        (["erase", "--user", "mina", "--store", "typo.db"], "no store at"),
        (["check", "--store", "postgresql:/u:hunter@db/app"], "mistyped URL"),
    ],
)
def test_bad_input_changes_nothing(run, store, arguments, words):
    stored = dump(store)
    said = run(*arguments, code=1).err
    assert words in said
    assert "hunter" not in said
    assert dump(store) == stored


def test_export_backup_and_stats(run, store):
    printed = run("export-user", "--user", "mina").json
    run("export-user", "--user", "mina", "-o", "mina.json")
    assert json.loads(Path("mina.json").read_text()) == printed
    assert Path("mina.json").stat().st_mode & 0o077 == 0
    assert len(printed["sessions"]) == 3
    run("backup", "b.db")
    assert run("stats", "--store", "b.db", "--json").json == run("stats", "--json").json
    assert "Sessions: 4" in run("stats").out


def test_check_fails_on_damage_and_names_it(run, store):
    assert run("check", "--json").json == {"ok": True, "sessions": 4, "problems": []}
    log = store.session("mina-3")._log.key
    store._db.backend.commit([Put(log, keys.ENTRY + keys.number(8), b"garbage")])
    assert "Session mina-3, entry 8" in run("check", code=1).out
    assert "Skipped. Session mina-3" in run("prune", "--keep", "1", code=1).out


def test_migrate_then_copy(run, store, postgres_server, moto_server):
    table = moto_server.url("migrated-by-command")
    assert "threadkeep migrate" in run("copy", table, code=1).err
    for url in (f"{postgres_server.url()}?schema=migrated_by_command", table):
        for _ in range(2):
            assert run("migrate", "--store", url, "--json").json == {"ready": True}
        assert run("copy", url, "--json").json["sessions"] == 4
        assert "No damage" in run("check", "--store", url).out


def test_a_wrong_password_is_not_shown(run, store, postgres_server):
    url = postgres_server.url().replace(postgres_server.password, "hunter")
    for arguments in (["migrate", "--store", url], ["stats", "--store", url], ["copy", url]):
        done = run(*arguments, code=1)
        assert "user and password" in done.err
        assert "hunter" not in done.out + done.err


def test_every_operation_is_awaited(store):
    async def work():
        async with tk.open_async("threadkeep.db") as twin:
            await twin.set_retention(keep=2)
            assert (await twin.retention()).keep == 2
            assert (await twin.prune(user="jun")).entries == 18
            assert (await twin.copy("copy.db")).sessions == (await twin.stats()).sessions == 4
            assert (await twin.backup("b.db")).exists()
            assert (await twin.delete("mina-3")).deleted == ("mina-3",)
            assert len((await twin.export(user="mina"))["sessions"]) == 2
            assert (await twin.erase(user="mina")).sessions == ("mina-1", "mina-2")
            assert (await twin.check()).ok

    asyncio.run(work())
    assert ids(store, user="mina") == []
