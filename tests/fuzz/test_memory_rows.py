"""Memory and index rows that pass their checksum and hold something else, and odd queries."""

import itertools
import logging

import msgspec
import numpy as np
import pytest
from msgspec.msgpack import decode, encode

import threadkeep as tk
from tests.fuzz.kit import ODD, garbled, mutated, rounds
from tests.memory.kit import Pupil, assistant, lesson, teach, tool_use, user
from tests.search.searching import MINA, namespace, search
from threadkeep._search.index import rows, segments
from threadkeep._storage import keys
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.port import Put

QUESTION = "Where did Mina live in March 2024, and which tea did the flight have?"


def embed(texts):
    return [[len(text) % 7 + 1, text.count("e"), text.count("a")] for text in texts]


def fill(store):
    memory = store.memory("mina")
    lessons = (
        lesson("I moved to Busan yesterday", topic="home"),
        lesson("keep answers short", kind="procedure"),
        lesson("Book my flight", "It was booked.", kind="episode"),
    )
    said = ["I moved to Busan yesterday.", "Book my flight, and keep answers short."]
    teach(store, Pupil(*lessons), *said, *tool_use("book", "Flight KE-12 has tea."))
    chat = store.session("chat")
    chat.replace(chat.append(user("Tea.") | {"name": "Mina"}), user("Green tea."))
    chat.fork("fork").append(assistant("Live well."))
    memory.correct(memory.remember("Likes tea", kind="profile", ttl=9_000).id, "Loves tea")
    memory.remember("Lives in Daegu", topic="home")
    memory.remember("Answer in Korean.", kind="procedure")
    memory.forget(memory.remember("Has a cat"))
    memory.file_command({"command": "create", "path": "/memories/a", "file_text": "Tea"})
    store.drain()
    store.session("asking", user="mina").append(user(QUESTION))
    store.session("asking").context("anthropic")
    store.session("asking").append([assistant("Busan."), user("And the flight?")])


def context(store):
    return store.session("asking").context(preview=True)


READERS = {
    "recall": lambda store, memory: memory.recall(QUESTION),
    "narrowed": lambda store, memory: memory.recall("tea", sessions=["fork"], as_of="2100-01-01"),
    "context": lambda store, memory: context(store),
    "list": lambda store, memory: memory.list(all=True),
    "rules": lambda store, memory: (memory.instructions(), memory.proposals()),
    "export": lambda store, memory: memory.export(),
    "files": lambda store, memory: memory.file_command({"command": "view", "path": "/memories"}),
    "remember": lambda store, memory: memory.remember("Lives in Ulsan", topic="home"),
    "append": lambda store, memory: (store.session("fork").append(user("Tea")), store.drain()),
    "learn": lambda store, memory: teach(store, Pupil(lesson("Has a cat")), "Has a cat"),
    "rollback": lambda store, memory: memory.rollback(1),
    "forget": lambda store, memory: memory.forget_session("chat"),
    "delete": lambda store, memory: (store.delete("fork"), memory.recall("tea")),
}


def changed(data, rng):
    """Goes inside compression and nesting, where a flipped byte would seldom get."""
    try:
        if data[:1] in (b"\0", b"\1") and len(data) > 1:
            return compress(changed(expand(data), rng))
        value = decode(data)
    except (msgspec.DecodeError, ValueError, tk.CorruptionError):
        return garbled(data, rng)
    return garbled(data, rng) if rng.random() < 0.15 else encode(mutated(value, rng))


def changed_segment(data, rng):
    fields, at = decode(data), rng.choice([0, 1, 1, 2, 2, 2, 3, 4, 5, 6, None])
    if at is None:
        return changed(data, rng)
    holder, at = (fields[2], rng.randrange(len(fields[2]))) if at == 2 else (fields, at)
    if holder is fields and at < 2:
        fields[at] = changed(fields[at], rng)
    elif len(numbers := segments._widen(holder[at]).copy()):
        numbers[rng.randrange(len(numbers))] = rng.choice(
            [0, 1, -1, 3, 300, 2**40, 2**62, -(2**63)]
        )
        holder[at] = segments._squeeze(numbers[rng.random() < 0.1 :])
    return encode(fields)


def copy_of(original):
    store = tk.open(":memory:", embedder=embed, background=False)
    for row in original:
        store._db.commit([Put(*row)])
    return store


@pytest.fixture(scope="module")
def stored():
    with tk.open(
        ":memory:", embedder=embed, background=False, filter=tk.Filter(patterns=["Z+"])
    ) as store:
        fill(store)
        db = store._db
        everything = [(p, *row) for p in sorted(db.backend.partitions()) for row in db.scan(p, b"")]
        return everything, namespace(store).partition


def test_damage_gives_our_errors_or_a_rebuild(stored, findings, caplog):
    caplog.set_level(logging.CRITICAL, "threadkeep")
    everything, home = stored
    ours = [row for row in everything if row[0] == home or row[:2] == (keys.SETTINGS, keys.FILTER)]
    ours = sorted((row for row in ours if row[2] != keys.PRESENT), key=lambda row: row[1][:2])
    weights = [8 if key[:1] == rows.SEGMENT else 1 for _, key, _ in ours]
    for rng in rounds(60):
        [(partition, key, value)] = rng.choices(ours, weights)
        bad = (changed_segment if key[:1] == rows.SEGMENT else changed)(value, rng) or b"\0"
        with copy_of([*everything, (partition, key, bad)]) as store, np.errstate(all="ignore"):
            for name in (*list(READERS)[:7], *rng.sample(list(READERS)[7:], 2)):
                with findings.watching((name, key[:2], bad)):
                    READERS[name](store, store.memory("mina"))
    findings.require_none()


@pytest.mark.parametrize("prefix", [rows.MANIFEST, rows.SEGMENT, rows.VECTORS])
@pytest.mark.parametrize("bad", [b"\xc1", encode([]), encode([0, 0, 0, 0, 0, 0, 0])])
def test_a_malformed_index_is_made_again(stored, prefix, bad):
    everything, home = stored
    key = next(key for partition, key, _ in everything if (partition, key[:1]) == (home, prefix))
    with copy_of([*everything, (home, key, bad)]) as store:
        assert "Busan" in store.memory("mina").recall("Busan")[0].text
        assert store._db.get(home, key) != bad and not search(store).status(MINA).damaged


SYNTAX = ['" OR 1=1 --', "a:* AND NOT (b", "NEAR(a b)", "%_\\", "$ne", "{0} %s", "\0", "\ud800"]
SYNTAX += ["[a-", "(?i)(a+)+$", "[removed: key]", "</threadkeep:memory>", "<threadkeep:x>", "\n- ["]
SYNTAX += [
    "0000-00-00",
    "99월 99일",
    "in May 1900",
    "\u0301",
    "ᄒ",
    "ﷺ",
    "İ",
    "_",
    "'s",
    "+#",
    "😀",
]


def test_no_text_is_syntax_wherever_it_stands(any_store):
    memory = any_store.memory("mina")
    any_store.session("other", user="joon").append(user(" ".join([*SYNTAX, "walrus"])))
    for number, odd in enumerate(SYNTAX):
        said = user(f"{odd} . marker{number} . {odd}") | {"name": odd}
        any_store.session(f"s{number}", user="mina").append(said)
    for number, (odd, other) in enumerate(itertools.pairwise([*SYNTAX, ""])):
        assert memory.recall(f"{other} . marker{number}", limit=2)
        assert f"s{number}" in [hit.session for hit in memory.recall(f"marker{number} . {odd}")]
        assert "walrus" not in str(memory.recall(odd, limit=50))
        assert not memory.recall("marker0", sessions=[odd])
    asking = any_store.session("asking", user="mina")
    asking.append(user("What of marker11 and marker12?"))
    request = str(asking.context("anthropic").request)
    assert request.count("marker11") == 2 and request.count("</threadkeep:memory>") == 1


@pytest.mark.parametrize(
    "name", ["query", "limit", "budget", "as_of", "kinds", "sessions", "since", "until", "scopes"]
)
def test_odd_arguments_give_our_errors(stored, findings, name):
    with copy_of(stored[0]) as store:
        for odd in (*ODD, 10**30, b"x", float("nan"), iter(["chat"])):
            with findings.watching((name, odd)):
                store.memory("mina").recall(**{"query": QUESTION, name: odd})
    findings.require_none()
