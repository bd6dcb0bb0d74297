"""Every released format still reads as it did, takes new writes, and can be erased."""

import json
import secrets
from pathlib import Path

import pytest
from langgraph.types import Command

import threadkeep as tk
from tests.agent.kit import Bank, scripted, sent
from tests.compatibility import dumps, outsiders, readings
from tests.compatibility.setting import DAY, embedded, folders, open_sample, seconds_after_making
from tests.compatibility.story import FORMATS, SYSTEM, TYPED, turns
from tests.histories import user
from tests.services.selection import slow_after
from tests.summaries.scripts import summariser
from threadkeep._rules import violations


@pytest.fixture(params=folders(), ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def recorded(folder):
    return json.loads((folder / "readings.json").read_text())


@pytest.fixture(params=slow_after(2, ["sqlite", "postgres", "dynamodb"]))
def location(request, folder, tmp_path):
    if request.param == "postgres":
        return dumps.load_postgres(request.getfixturevalue("postgres_server"), folder)
    if request.param == "dynamodb":
        name = f"sample-{secrets.token_hex(4)}"
        return dumps.load_dynamodb(request.getfixturevalue("moto_server"), folder, name)
    return dumps.load_sqlite(folder, tmp_path)


@pytest.fixture
def path(folder, tmp_path):
    return dumps.load_sqlite(folder, tmp_path)


@pytest.fixture(autouse=True)
def _soon_after():
    with seconds_after_making(600):
        yield


def require_same(recorded, found):
    assert list(readings.differences(recorded, json.loads(json.dumps(found)))) == []


def require_each_call_once(store):
    """In format 1 it is the upgrade that fills the ledger."""
    sessions = [store.session(info.id) for info in store.sessions(subagents=True)]
    replies = {(e.at, e.seq): e.usage for one in sessions for e in one.entries() if e.usage}
    # The one call in an app is that of an erased user, who has no session left.
    entered = {row.purpose: row for row in store.usage(app=None, by="purpose")}
    assert entered.keys() == {"reply", "summary"}
    assert entered["reply"].calls == len(replies)
    assert entered["reply"].usage.input == sum(usage.input for usage in replies.values())


def test_each_backend_reads_as_recorded_and_goes_on(location, recorded, caplog):
    with open_sample(location) as store:
        embedded.clear()
        require_same(recorded["store"], readings.read_store(store, recorded["requests"]))
        # Its stored vector was used, unless another PyStemmer had the index built again.
        rebuilt = any(record.name == "threadkeep.search" for record in caplog.records)
        assert rebuilt or "Plays the oboe." not in embedded
        require_same(recorded["graph"], readings.plain(outsiders.read_graph(store)))
        require_each_call_once(store)
        session = store.session("board", user="mina")
        session.append(user("Add my greyhound to the booking."))
        assert violations("converse", session.context("converse").request) == []
        assert store.check().problems == ()
        assert "board" in store.erase(user="mina").sessions
        assert store.sessions(user="mina") == store.memory("mina").list() == []


def test_the_export_and_the_server_read_as_recorded(path, folder, recorded):
    with open_sample(path) as store:
        require_same(json.loads((folder / "export.json").read_text()), readings.export(store))
        found = outsiders.read_server(store, scripted([]), recorded["client"])
        require_same(recorded["server"], readings.plain(found))


def test_the_packet_reads_and_resumes(folder, store):
    text = (folder / "packet.json").read_text("utf-8")
    packet = tk.Packet.from_json(text)
    require_same(json.loads(text), json.loads(packet.to_json()))
    successor = store.resume(packet, "next", checkers={"branch": lambda name: True})
    request = readings.exactly(successor.context("anthropic").request)
    for said in ("INV-20417", "Never edit the migrations.", "Floats drift.", "1100 != 1099"):
        assert said in request


def test_what_was_under_way_can_be_finished(path):
    with open_sample(path, model=summariser(), learning=False) as store:
        assert {key: store.session("board").state[key] for key in TYPED} == TYPED
        for format in FORMATS:
            assert (
                store.session(format).append(user("부산행 표를 바꾸고 싶어요."), key="first") == 1
            )
            request = store.session(format).context(format, system=SYSTEM).request
            assert violations(format, request) == []
        with pytest.raises(tk.LeaseError):
            store.session("leased").lease()

        bank, tools = Bank(), store.session("tools")
        tools.approve(tools.pending()[0])
        assert scripted(["Refunded."], *bank.tools).resume(tools).text == "Refunded."
        assert bank.done == [("refund", 5)]
        assert len(scripted([], *bank.tools).resume(store.session("crowded")).pending) == 19
        assert bank.done[1:] == [("refund", 103)]
        crashed, agent = store.session("crashed"), scripted(["Good."])
        crashed.settle(crashed.pending()[0], "It was printed.")
        agent.resume(crashed)
        assert "It was printed." in sent(agent)

        summarised = store.session("summarised")
        for number in range(9, 16):
            turns(summarised, [number])
            summarised.context("anthropic", policy=tk.Policy(budget=1100, recall=0))
        assert len(summarised.folds()) == 1

        resumed = outsiders.graph(store).invoke(Command(resume="4A"), outsiders.THREAD)
        assert (resumed["seat"], len(resumed["messages"])) == ("4A", 4)
        assert store.memory("mina").remember("Locker LK-204.").text.count("204") == 0
        assert store.retry_jobs() == 1
        store.delete("orphan")
        assert (store.stats().unfinished, store.check().problems) == (0, ())


def test_the_other_frameworks_go_on_with_their_chats(path, serve):
    server = serve()
    with open_sample(path) as store:
        outsiders.chat(store, "And the bar?")
    assert len(server.requests) == 3
    for request in server.requests:
        text = json.dumps(request.body)
        assert 0 < text.index("Is the dining car open?") < text.rindex("And the bar?")


def test_the_gateway_goes_on_with_its_chat(path, recorded):
    if "gateway" not in recorded["client"]:
        pytest.skip("Format 1 had no gateway.")
    with open_sample(path) as store:
        found = outsiders.through_gateway(store, "When is the last train?", "At nine.", "Thanks.")
        assert found == recorded["client"]["gateway"]


def test_it_follows_todays_rules_of_recall(path):
    with open_sample(path) as store:
        memory = store.memory("mina")
        results = [
            entry.text
            for info in store.sessions(user="mina", subagents=True)
            for entry in store.session(info.id).entries()
            if entry.role == "tool"
        ]
        query = " ".join(results)
        assert "tool" in {hit.trust for hit in memory.recall(query, limit=500, tool_output=True)}
        assert {hit.trust for hit in memory.recall(query, limit=500)} & {"tool", "user"} == {"user"}


def test_erasure_leaves_none_of_the_text(path):
    words = [b"greyhound", b"cello", b"shellfish", b"Travels light", b"Forget me"]
    assert all(word in Path(path).read_bytes() for word in (b"cello", b"shellfish"))
    with open_sample(path) as store:
        store.erase(user="mina")
        assert [word for word in words if word in Path(path).read_bytes()] == []
        assert store.session("joon's").messages() == [user("I collect postcards.")]
        assert store.check().problems == ()


def test_years_later_its_own_retention_applies(path):
    with seconds_after_making(1000 * DAY), open_sample(path) as store:
        assert sorted(store.prune().held) == sorted(
            info.id for info in store.sessions(subagents=True)
        )
        assert "MAPLE" not in repr(store.memory("mina").list(all=True))
        assert store.check().problems == ()
