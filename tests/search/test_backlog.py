"""A turn leaves a backlog to a job, and still finds what was just said."""

import subprocess
import sys

import pytest

import threadkeep as tk
from tests.memory.kit import tool_use
from tests.search.searching import MINA, assistant, find, search, texts, user
from tests.waiting import WAIT, until
from threadkeep._jobs import pace, worker
from threadkeep._search.index import catch_up, changes, newest
from threadkeep._search.index.source_text import BLOCK_CHARS, SourceText
from threadkeep._search.text.passages import Passage
from threadkeep._storage import clock

OLD, NEW = "My locker code is walrus.", "My bicycle is called Marmalade."
FILLER = "The committee went through item {} and adjourned.\n"


@pytest.fixture
def store(store_url, monkeypatch):
    monkeypatch.setattr(catch_up, "MOST_ENTRIES", 100)
    with tk.open(store_url, background=False) as opened:
        yield opened


@pytest.fixture
def indexed(monkeypatch):
    """Each passage whose terms are worked out."""
    seen, terms = [], changes.index_terms
    monkeypatch.setattr(changes, "index_terms", lambda text: seen.append(text) or terms(text))
    return seen


def many(count):
    return [user(OLD), *(assistant(FILLER.format(n)) for n in range(count)), user(NEW)]


def long(lines=8_000):
    half = "".join(map(FILLER.format, range(lines // 2)))
    return user(f"{half}{OLD}\n{half}{NEW}")


def ask(store, question):
    session = store.session(f"turn-{len(store.sessions(limit=999))}", user="mina")
    session.append(user(question))
    context = session.context("openai-chat")
    return repr(context.request), " ".join(context.explain().warnings)


def in_a_turn(store, text):
    return texts(store, text, relevant_only=True)


@pytest.mark.every_backend
@pytest.mark.parametrize("backlog", [many(400), long()], ids=["many", "long"])
def test_a_turn_indexes_only_the_newest_and_a_job_the_rest(store, indexed, backlog):
    store.session("earlier", user="mina").append(backlog)
    request, warnings = ask(store, "What is my bicycle called?")
    assert "Marmalade" in request and "still being indexed" in warnings
    assert len(indexed) <= 30
    assert [job.kind for job in store.jobs()] == ["index"]
    assert store.drain() == 1
    request, warnings = ask(store, "What is my locker code?")
    assert "walrus" in request and not warnings


def test_the_newest_is_found_among_many_sessions(store, indexed):
    sessions = [store.session(f"s{n}", user="mina") for n in range(120)]
    for number, session in enumerate(sessions):
        session.append(user(FILLER.format(number)))
    sessions[7].append(user(NEW))
    assert "Marmalade" in ask(store, "What is my bicycle called?")[0]
    assert len(indexed) <= 10


def test_a_chat_is_found_though_an_import_goes_on(store):
    (chat := store.session("chat", user="mina")).append(user(NEW))
    chat.context("anthropic")
    for number in range(6):
        store.session(f"imported-{number}", user="mina").append(many(30)[:-1])
    request, warnings = ask(store, "What is my bicycle called?")
    assert "Marmalade" in request and "still being indexed" in warnings


def test_what_the_user_said_last_is_found_behind_many_tool_calls(store, indexed):
    calls = [one for n in range(30) for one in tool_use("look", "Nothing.", id=f"call_{n}")]
    store.session("earlier", user="mina").append([*many(200), *calls])
    request, warnings = ask(store, "What is my bicycle called?")
    assert "Marmalade" in request and "still being indexed" in warnings
    assert len(indexed) <= 30


def test_the_newest_memories_are_found_among_many(store, monkeypatch):
    monkeypatch.setattr(newest, "DOCUMENTS", 2)
    for text in [*map(FILLER.format, range(110)), NEW]:
        store.memory("mina").remember(text)
    request, warnings = ask(store, "What is my bicycle called?")
    assert "Marmalade" in request and "still being indexed" in warnings


def test_a_turn_indexes_what_is_less_than_a_backlog(store):
    store.session("earlier", user="mina").append(many(90))
    request, warnings = ask(store, "What is my locker code?")
    assert "walrus" in request and not warnings and not store.jobs()


@pytest.mark.parametrize("backlog", [many(400), long()], ids=["many", "long"])
def test_recall_sees_all_of_a_backlog(store, backlog):
    store.session("earlier", user="mina").append(backlog)
    assert OLD in store.memory("mina").recall("locker code")[0].text


def test_what_was_withdrawn_stays_out_while_a_backlog_waits(store):
    seq = (early := store.session("early", user="mina")).append(user("My cat is called Pudding."))
    assert in_a_turn(store, "cat Pudding")
    early.withdraw(seq)
    for number in range(6):
        store.session(f"later-{number}", user="mina").append(many(50))
    assert in_a_turn(store, "bicycle Marmalade") and not in_a_turn(store, "cat Pudding")


def test_turns_index_a_backlog_that_no_worker_takes(store, monkeypatch):
    store.session("earlier", user="mina").append(many(400))
    assert not in_a_turn(store, "locker code") and not in_a_turn(store, "locker code")
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 61 * clock.SECOND)
    in_a_turn(store, "locker code")
    assert in_a_turn(store, "locker code")[0] == OLD


@pytest.mark.parametrize("deleted", [None, "parent", "fork"])
def test_a_long_message_is_indexed_once_however_often_that_stops(store, monkeypatch, deleted):
    monkeypatch.setattr(changes, "_MOST_CHARS", 1)
    parent = store.session("parent", user="mina")
    parent.append(message := long())
    whole = SourceText([Passage(message["content"])], str)
    in_a_turn(store, "locker code")
    namespace = search(store)._engine.indexes.view(MINA, False).index.namespace
    search(store)._engine.indexes.build(namespace, steps=2)
    assert NEW in in_a_turn(store, "bicycle Marmalade")[0]
    parent.fork("fork")
    if deleted:
        store.delete(deleted)
    store.drain()
    assert search(store).status(MINA).passages == sum(
        len(whole.block(block)) for block in range(whole.blocks)
    )
    assert OLD in texts(store, "locker code")[0]


def test_a_secret_is_masked_wherever_a_block_would_end():
    lines = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"] * 100
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"])
    mask = tk.Filter().mask
    for secret in (key, "card 4111 1111 1111 1111"):
        for before in (3, 12, len(secret) // 2, len(secret) - 40):
            text = ("word " * BLOCK_CHARS)[: BLOCK_CHARS - before] + f" {secret} " + "word " * 9_000
            source = SourceText([Passage(text)], mask)
            cut = [one.text for block in range(source.blocks) for one in source.block(block)]
            assert source.blocks > 1 and " ".join(cut).split() == mask(text).split()


def test_reading_a_hit_masks_only_a_part_of_a_long_message():
    masked = []
    source = SourceText([Passage("word " * 10**6)], lambda text: masked.append(len(text)) or text)
    assert source.passage(70 * 1_024 + 3).text.startswith("word")
    assert sum(masked) < 4 * BLOCK_CHARS


def test_a_large_append_is_indexed_with_no_turn_model_or_embedder(sqlite_url):
    with tk.open(sqlite_url) as store:
        store.session("earlier", user="mina").append(long(24_000))
        until(lambda: not store.jobs())
        assert OLD in find(store, "locker code", relevant_only=True, write=False)[0].text


def test_each_short_process_does_its_part_and_hands_the_job_back(sqlite_url, monkeypatch):
    monkeypatch.setattr(catch_up, "MOST_ENTRIES", 0)
    monkeypatch.setattr(changes, "_MOST_CHARS", 6_000)
    monkeypatch.setattr(worker, "_LAST_STEP_SECONDS", WAIT)
    with tk.open(sqlite_url, background=False) as observer, monkeypatch.context() as patch:
        observer.session("earlier", user="mina").append(many(400))
        in_a_turn(observer, "locker code")

        def stop():
            raise pace.OutOfTimeError

        patch.setattr(pace, "made_progress", stop)
        for _ in range(4):
            assert [(job.state, job.attempts) for job in observer.jobs()] == [("waiting", 0)]
            with tk.open(sqlite_url) as store:
                in_a_turn(store, "locker code")
        assert not observer.jobs()


def test_a_program_that_ends_without_closing_still_indexes(sqlite_url):
    with tk.open(sqlite_url, background=False) as store:
        store.session("earlier", user="mina").append(long())
        program = """if True:
            import sys, threadkeep as tk
            session = tk.open(sys.argv[1]).session("turn", user="mina")
            session.append({"role": "user", "content": "What is my bicycle called?"})
            session.context("openai-chat")"""
        subprocess.run([sys.executable, "-c", program, sqlite_url], check=True, timeout=WAIT)
        assert not store.jobs() and OLD in in_a_turn(store, "locker code")[0]
