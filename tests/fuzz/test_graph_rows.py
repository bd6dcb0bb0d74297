"""A graph's rows that pass their checksum and hold something else."""

import re
from collections import deque
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.types import Send, interrupt
from msgspec.msgpack import decode, encode

import threadkeep as tk
from tests.fuzz.kit import garbled, mutated, rounds
from tests.integrations.langgraph.graphs import CHANNELS, chat, config, say
from threadkeep._admin import adapter_rows
from threadkeep._log import catalog
from threadkeep._storage import keys
from threadkeep._storage.codec import unpack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.port import Put
from threadkeep.integrations._langgraph_rows import checkpoints, pruning, trees
from threadkeep.integrations.adapter import SessionRows, UserRows
from threadkeep.integrations.langgraph import ThreadkeepCache, ThreadkeepSaver, ThreadkeepStore
from threadkeep.integrations.langgraph._values import Values

OBJECTS = {
    "numbers": (Fraction(1, 3), Decimal("1.5"), 2j, bytearray(b"x"), {1: {2}}),
    "times": [datetime(2020, 1, 1, tzinfo=UTC), ZoneInfo("UTC"), UTC],
    "others": deque([re.compile("a+"), Send("model", {}), AIMessage("aside")], maxlen=9),
}
HERE = config(user_id="mina")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("threadkeep._log.writer._COMMIT_IN_FLIGHT_PAUSES", ())


def only_damage(read, *arguments):
    """A row may also name a type that is not allowed, or a transcript that is not there."""
    try:
        read(*arguments)
    except tk.CorruptionError:
        return 1
    except tk.ThreadkeepError as error:
        assert re.search("allow-list|no time zone|Transcript", str(error)), error
    return 0


def fuzz(findings, store, rows, damage, readers, count):
    db, refused = store._db, 0
    for read in readers.values():
        read()
    for rng in rounds(count):
        partition, key, value = rng.choice(rows)
        bad = garbled(value, rng) if rng.random() < 0.1 else damage(key, value, rng)
        db.commit([Put(partition, key, bad or b"\0")])
        for name, read in readers.items():
            with findings.watching((name, key[:2], bad)):
                refused += only_damage(read)
        db.commit([Put(partition, key, value)])
    findings.require_none()
    assert refused > count / 4


def fill(store, channel):
    def node(state):
        if state["messages"][-1].text == "ask":
            interrupt("?")
        return {"messages": [AIMessage("ok")], "kept": OBJECTS | {"long": ["x" * 300] * 5}}

    session = store.session("t", user="mina")
    call = {"type": "function_call", "name": "look", "arguments": "{}"}
    session.append([{"role": "user", "content": "Hi"}, *({**call, "call_id": c} for c in "ab")])
    graph = chat(saver := ThreadkeepSaver(store), node, channel, kept=dict)
    graph.invoke(say("hello"), HERE, durability="sync")
    graph.invoke({"messages": [HumanMessage("ask")]}, HERE, durability="sync")
    latest = saver.get_tuple(HERE).config
    for task in range(checkpoints.TASKS_IN_ROW + 1):
        saver.put_writes(latest, [("messages", [AIMessage(f"held {task}")])], f"task {task}")


def damage_checkpoint(key, value, rng):
    if key.startswith(keys.ENTRY):
        row = decode(expand(value))
        entry = rng.choice(row[1])
        body = decode(entry[3])
        entry[3] = encode([*body[:-1], mutated(body[-1], rng)]) if len(body) > 3 else entry[3]
        return compress(encode(row))
    return trees.shrink(mutated(unpack(trees.unshrink(value)), rng))


@pytest.mark.parametrize("channel", CHANNELS)
def test_checkpoints_and_writes(findings, channel):
    with tk.open(":memory:", background=False) as store:
        fill(store, channel)
        log = catalog.open_log(store._db, "t", create=False)
        rows = [(log.key, *row) for row in store._db.scan(log.key, b"")]
        rows = [row for row in rows if row[1][:1] in (keys.GRAPH, keys.ENTRY)]

        stored = SessionRows(store.session("t"), "langgraph")

        def load():
            saver = ThreadkeepSaver(store)
            for found in filter(None, [saver.get_tuple(HERE)]):
                saver.get_delta_channel_history(config=found.config, channels=["messages"])
                if hasattr(ref := found.checkpoint["channel_values"].get("messages"), "head"):
                    saver.get_transcript(config=found.config, ref=ref)

        readers = {
            "load": load,
            "list": lambda: list(ThreadkeepSaver(store).list(HERE, filter={"source": "loop"})),
            "prune": lambda: pruning.needed_entries(stored, 0),
            "export": checkpoints.CheckpointRows(stored).legible,
        }
        fuzz(findings, store, rows, damage_checkpoint, readers, 150)


def test_store_items_and_cached_results(findings):
    def damage(key, value, rng):
        if key[1:2] == b"i":
            return compress(encode(mutated(decode(expand(value)), rng)))
        return encode(mutated(decode(value), rng))

    with tk.open(":memory:", background=False) as store:
        items, cache = ThreadkeepStore(store), ThreadkeepCache(store, user_key=None)
        for number in range(2):
            items.put(("users", "mina"), str(number), {"text": "tea", **OBJECTS}, ttl=600)
        cache.set({(("node",), "k"): (OBJECTS, 36_000)})
        rows = [
            (partition, root + key, value)
            for is_cache in (False, True)
            for rows in UserRows.of_everyone(store, "langgraph", cache=is_cache)
            for partition, root in [rows._at(b"")]
            for key, value in store._db.scan(partition, root)
            if value != keys.PRESENT
        ]
        readers = {
            "get": lambda: items.get(("users", "mina"), "0", refresh_ttl=False),
            "search": lambda: items.search((), filter={"text": {"$gt": 1}}, refresh_ttl=False),
            "query": lambda: items.search(("users",), query="tea", refresh_ttl=False),
            "namespaces": items.list_namespaces,
            "cache": lambda: cache.get([(("node",), "k")]),
            "export": lambda: adapter_rows.rules().export_user(store._db, "mina"),
            "sweep": items.sweep_ttl,
        }
        fuzz(findings, store, rows, damage, readers, 300)


@pytest.mark.filterwarnings("ignore:The re.TEMPLATE")
def test_every_built_in_type_with_any_state(findings):
    values = Values()
    states = [tree["@"][1] for tree in nodes(values.flatten(OBJECTS))] + ["1e999999999", 2**40]
    for rng in rounds(3_000):
        tree = {"@": [rng.choice(sorted(values._named)), mutated(rng.choice(states), rng)]}
        if trees.is_tree(tree, linked=False):
            with findings.watching(tree):
                only_damage(values.revive, tree)
    findings.require_none()


def nodes(tree):
    if isinstance(tree, dict | list):
        yield from [tree] if isinstance(tree, dict) and "@" in tree else []
        for member in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(member)


def rewrite(store, key, change):
    rows = checkpoints.CheckpointRows(stored := SessionRows(store.session("t"), "langgraph"))
    assert stored.read(lambda now: stored.stage(now, [rows.encode(key, change(rows.get(key)[0]))]))


def test_a_value_that_points_at_itself(store):
    chat(ThreadkeepSaver(store), kept=list).invoke({**say("a"), "kept": ["x" * 600]}, HERE)
    digest = trees.digest(encode("x" * 600))
    itself = trees.link(trees.Pointer.VALUE, digest)
    rewrite(store, checkpoints.VALUE + digest, lambda _: [itself])
    with pytest.raises(tk.CorruptionError, match="malformed checkpoint row"):
        ThreadkeepSaver(store).get_tuple(HERE)


@pytest.mark.parametrize("change", [{"upto": 99}, {"id": "gone"}])
def test_a_tip_that_points_at_nothing(store, change):
    chat(ThreadkeepSaver(store)).invoke(say("a"), HERE)
    rewrite(store, checkpoints.TIP, lambda tip: tip._replace(**change))
    with pytest.raises(tk.CorruptionError, match="is missing"):
        ThreadkeepSaver(store).get_tuple(HERE)


def test_checkpoints_that_are_each_others_parents(store):
    saver = ThreadkeepSaver(store)
    for id, parent in ("ab", "ba"):
        saver.put(config(checkpoint_id=parent), empty_checkpoint() | {"id": id}, {}, {})
    with pytest.raises(tk.CorruptionError, match="descends from itself"):
        saver.get_delta_channel_history(config=config(), channels=["messages"])
