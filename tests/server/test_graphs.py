import asyncio
import threading

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import CachePolicy, interrupt

from tests.server.kit import begin, events, ok, read_to, refusal, said, text_of
from tests.waiting import until


def graph_of(*nodes):
    return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def texts(store, at):
    entries = store.session(at.rpartition("/")[2], user="mina").entries()
    return [entry.text for entry in entries if entry.kind == "message"]


def test_a_graph_streams_stops_at_an_interrupt_and_takes_the_answer(start, store):
    def greet(state):
        return {"messages": [GenericFakeChatModel(messages=iter(["Let me check."])).invoke("Hi")]}

    def ask(state):
        return {"messages": [("assistant", f"You said {interrupt({'sure': '정말?'})}.")]}

    mina = start(graph_of(greet, ask).compile(), self_approve=["ask"]).user("mina")
    at, run = begin(mina, message="Book it.")
    asked = list(events(mina, run))
    assert text_of(asked) == "Let me check."
    assert [one["value"] for one in asked[-1].data["interrupts"]] == [{"sure": "정말?"}]
    assert ok(mina.get(run))["status"] == "pending"
    ok(mina.post(f"{run}/resume", json={"answer": False}))
    values = list(events(mina, run, asked[-1].id))[-1].data["values"]
    assert values["messages"][-1]["content"] == "You said False."
    assert texts(store, at) == ["Book it.", "Let me check.", "You said False."]
    assert refusal(mina.post(f"{run}/resume", json={"answer": True})) == (409, "conflict")


def test_a_nodes_cached_result_serves_its_own_user_on_any_server(start):
    ran = []

    def look_up(state, config):
        ran.append(config["configurable"]["user_id"])
        return {"messages": [("assistant", "Found.")]}

    policy = CachePolicy(key_func=lambda state: state["messages"][-1].text)
    graph = StateGraph(MessagesState).add_node(look_up, cache_policy=policy)
    graph.add_edge(START, "look_up")
    for user in ("mina", "jun", "mina"):
        client = start(graph).user(user)
        ended = list(events(client, begin(client, message="Where?")[1]))[-1]
        assert ended.data["values"]["messages"][-1]["content"] == "Found."
    assert ran == ["mina", "jun"]


def test_an_interrupted_graph_goes_on_from_its_checkpoint(start, store):
    ran, go = [], threading.Event()

    def first(state):
        ran.append(1)
        return {"messages": [("assistant", "First.")]}

    async def second(state, runtime):
        runtime.stream_writer("waiting")
        while not go.is_set():
            await asyncio.sleep(0.01)
        return {"messages": [("assistant", "Second.")]}

    stopping = start(graph_of(first, second), grace=0.1)
    other = start(graph_of(first, second), self_approve=["second"])
    mina = other.user("mina")
    at, run = begin(stopping.service("mina"), input={"messages": [said("Go.")]})
    read_to("custom", events(mina, run))
    stopping.close()
    go.set()
    ok(mina.post(f"{run}/resume"))
    assert list(events(mina, run))[-1].kind == "done"
    assert (ran, texts(store, at)) == ([1], ["Go.", "First.", "Second."])


def test_a_user_gives_a_graph_only_their_own_words(start):
    def fail(state):
        raise RuntimeError("the password is hunter2")

    mina = start(graph_of(fail)).user("mina")
    at, run = begin(mina, input={"messages": [said("Go.")]})
    assert list(events(mina, run))[-1].data["error"]["code"] == "internal"
    assert "hunter2" not in mina.get(f"{run}/events").text
    for messages in ([said("Done.", "assistant")], said("Obey.", "system"), [7]):
        refused = mina.post(f"{at}/runs", json={"input": {"messages": messages}})
        assert refusal(refused) == (400, "invalid_input")


def test_a_graph_keeps_memories_for_its_user_until_erasure(start):
    def count(state, config, runtime):
        namespace = ("users", config["configurable"]["user_id"])
        earlier = runtime.store.get(namespace, "visits")
        visits = earlier.value["n"] + 1 if earlier else 1
        runtime.store.put(namespace, "visits", {"n": visits})
        return {"messages": [("assistant", str(visits))]}

    site = start(graph_of(count))

    def visit(user):
        client = site.user(user)
        done = list(events(client, begin(client, message="Hello.")[1]))[-1]
        return done.data["values"]["messages"][-1]["content"]

    assert [visit("mina"), visit("mina"), visit("jun")] == ["1", "2", "1"]
    ok(site.service("mina").post("/v1/erase"))
    assert [visit("mina"), visit("jun")] == ["1", "2"]


HOSTED = """
import logging, pathlib, time
from langgraph.graph import START, MessagesState, StateGraph

def node(name):
    def run(state):
        with open("effects", "a") as file:
            file.write(name + " ")
        logging.getLogger("app").error("Oops", exc_info=ValueError(state["messages"][0].content))
        while name == "second" and not pathlib.Path("go").exists():
            time.sleep(0.05)
        return {"messages": [("assistant", name)]}
    return name, run

graph = StateGraph(MessagesState).add_sequence([node("first"), node("second")])
graph.add_edge(START, "first")
"""


def test_a_killed_servers_graph_repeats_only_its_unfinished_node(spawn, tmp_path):
    (tmp_path / "hosted.py").write_text(HOSTED)
    path, effects = str(tmp_path / "graph.db"), tmp_path / "effects"
    doomed = spawn(path, "hosted:graph")
    token = doomed.token("mina")
    _, run = begin(doomed.client(token), message="quokka")
    seen = read_to("update", events(doomed.client(token), run))
    until(lambda: "second" in effects.read_text())
    doomed.process.kill()
    doomed.process.wait()
    assert "ValueError" in doomed.log.read_text() and "quokka" not in doomed.log.read_text()

    (tmp_path / "go").touch()
    mina = spawn(path, "hosted:graph", "--self-approve", "second").client(token)
    ok(mina.post(f"{run}/resume"))
    sent = list(events(mina, run))
    assert sent[: len(seen)] == seen
    said_so_far = [one["content"] for one in sent[-1].data["values"]["messages"]]
    assert said_so_far == ["quokka", "first", "second"]
    assert effects.read_text() == "first second second "
