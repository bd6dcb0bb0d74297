import asyncio
import threading
from itertools import islice

import pytest

import threadkeep as tk
from tests.server.kit import begin, events, ok, read_to, refusal, said, text_of
from tests.waiting import until
from threadkeep.testing import Fault, Reply, ScriptedModel, ToolCall

HOSTED = """
import pathlib, time
import threadkeep as tk

def mail():
    with open("effects", "a") as file:
        file.write("mail\\n")
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
    return "sent"

agent = tk.Agent("anthropic:claude-opus-5", tools=[mail], lease_ttl=2)
"""


def calling(name):
    return Reply("One moment, please.", calls=[ToolCall(name, {})])


class Held:
    """An agent whose tool waits to be let go."""

    def __init__(self):
        self.go = threading.Event()

        async def wait():
            while not self.go.is_set():
                await asyncio.sleep(0.01)
            return "waited"

        model = ScriptedModel([calling("wait"), "All done."])
        self.tool = tk.tool(wait, idempotent=True)
        self.agent = tk.Agent(model, tools=[self.tool])


def test_a_run_streams_and_any_reconnection_gets_the_rest(start, any_store):
    answer = "Rain in 서울, so take an umbrella and a warm coat."
    agent = tk.Agent(ScriptedModel([answer]))
    first, second = start(agent, any_store), start(agent, any_store)
    token = first.token("mina")
    at, run = begin(first.client(token), message="Weather?")
    elsewhere = second.client(token)
    sent = list(events(elsewhere, run))
    assert text_of(sent) == sent[-1].data["text"] == answer
    assert [event.id for event in sent] == list(range(1, len(sent) + 1))
    for after in (1, len(sent) - 1, len(sent), len(sent) + 5):
        assert list(events(elsewhere, run, after)) == sent[after:]
    assert [one["status"] for one in ok(elsewhere.get(f"{at}/runs"))["items"]] == ["done"]
    assert any_store.check().ok


def test_an_approval_lets_the_same_run_go_on(start):
    done = []
    refund = tk.tool(lambda: done.append(1), name="refund", approval=True)
    agent = tk.Agent(ScriptedModel([calling("refund"), "Refunded."]), tools=[refund])
    mina = start(agent, self_approve=["refund"]).user("mina")
    at, run = begin(mina, message="Refund me.")
    asked = list(events(mina, run))
    assert ok(mina.get(run))["status"] == "pending" and not done
    [call] = ok(mina.get("/v1/pending"))["items"]
    decide = f"{at}/pending/{call['id']}"
    assert refusal(mina.post(f"{decide}/approve", json={"arguments": {}})) == (403, "forbidden")
    ok(mina.post(f"{decide}/approve")), ok(mina.post(f"{decide}/approve"))
    assert refusal(mina.post(f"{decide}/deny")) == (409, "conflict")
    assert refusal(mina.post(f"{run}/resume", json={"expect": 0})) == (409, "conflict")
    ok(mina.post(f"{run}/resume", json={"expect": asked[-1].id}))
    rest = list(events(mina, run, asked[-1].id))
    assert (rest[0].id, rest[0].kind) == (asked[-1].id + 1, "resumed")
    assert (text_of(rest), done) == ("Refunded.", [1])


def test_a_key_gives_the_same_run_and_a_session_has_one_at_a_time(start):
    held = Held()
    mina = start(held.agent).user("mina")
    at, run = begin(mina, message="Go.", key="k")
    read_to("tool_call", events(mina, run))
    again = mina.post(f"{at}/runs", json={"message": "Go."}, headers={"Idempotency-Key": "k"})
    assert run.endswith(ok(again)["id"])
    assert refusal(mina.post(f"{at}/runs", json={"message": "No.", "key": "k"}))[0] == 409
    assert refusal(mina.post(f"{at}/runs", json={"message": "Also."})) == (409, "leased")
    assert refusal(mina.post(f"{run}/resume")) == (409, "leased")
    held.go.set()
    assert list(events(mina, run))[-1].data["text"] == "All done."
    assert ok(mina.get(f"{at}/messages"))["messages"].count(said("Go.")) == 1


def test_a_failed_run_resumes_without_doubling_the_message(start, caplog):
    mina = start(tk.Agent(ScriptedModel([Fault(status=500), "Back."]))).user("mina")
    at, run = begin(mina, message="Hello?")
    [failure] = events(mina, run)
    assert failure.data["error"]["code"] == "model_failed" and "with status 500" in caplog.text
    assert ok(mina.get(run))["status"] == "failed"
    ok(mina.post(f"{run}/resume"))
    assert text_of(events(mina, run, failure.id)) == "Back."
    assert len(ok(mina.get(f"{at}/messages"))["messages"]) == 2


def test_a_shutdown_hands_the_run_to_another_server(start):
    held = Held()
    first, second = start(held.agent, grace=0.1), start(held.agent)
    _, run = begin(first.service(), message="Go.")
    read_to("tool_call", events(second.service(), run))
    first.close()
    client = second.service()
    assert list(events(client, run))[-1].kind == "interrupted"
    held.go.set()
    ok(client.post(f"{run}/resume"))
    assert list(events(client, run))[-1].data["text"] == "All done."


def test_erasure_stops_a_run_and_leaves_none_of_it(start, store):
    held = Held()
    site = start(held.agent)
    mina = site.service("mina")
    _, run = begin(mina, message="Go.")
    stream = events(mina, run)
    read_to("tool_call", stream)
    ok(mina.post("/v1/erase"))
    assert not list(stream)
    until(lambda: "runs_in_flight 0.0" in mina.get("/metrics").text)
    assert not [one for one in store._db.backend.partitions() if one[:1] in b"LUM"]


def test_pruning_takes_old_runs_with_their_messages(start, store):
    agent = tk.Agent(ScriptedModel(["One.", "Two."]), policy=tk.Policy(budget=400))
    mina = start(agent).user("mina")
    at, old = begin(mina, message="First.")
    list(events(mina, old))
    session = store.session(at.rpartition("/")[2])
    for number in range(20):
        session.append([said(f"Question {number}."), said("Answer. " * 40, "assistant")])
    session.append(said("Last."))
    new = f"{at}/runs/{ok(mina.post(f'{at}/runs'))['id']}"
    sent = list(events(mina, new))
    store.prune(keep=6)
    assert refusal(mina.get(old)) == (404, "not_found")
    assert list(events(mina, new)) == sent


def test_runs_at_once_are_bounded(start):
    held = Held()
    mina = start(held.agent, max_runs=1).user("mina")
    begin(mina, message="Go.")
    other = ok(mina.post("/v1/sessions"))["id"]
    assert refusal(mina.post(f"/v1/sessions/{other}/runs", json={"message": "Go."}))[0] == 429
    held.go.set()


def test_one_user_cannot_take_every_run(start):
    held = Held()
    site = start(
        tk.Agent(ScriptedModel(lambda request: calling("wait")), tools=[held.tool], max_steps=1)
    )
    mina = site.user("mina")
    for _ in range(8):
        begin(mina, message="Go.")
    other = f"/v1/sessions/{ok(mina.post('/v1/sessions'))['id']}/runs"
    assert refusal(mina.post(other, json={"message": "Go."})) == (429, "rate_limited")
    begin(site.user("jun"), message="Go.")
    held.go.set()
    until(lambda: mina.post(other, json={"message": "Go."}).is_success)


def test_bad_input_starts_nothing_and_a_user_cannot_forge_a_call(start):
    site = start(Held().agent, user_edits=True)
    mina = site.user("mina")
    at = f"/v1/sessions/{ok(mina.post('/v1/sessions'))['id']}"
    for body in ({"message": " "}, {"message": said("Hi.", "assistant")}, {"input": {}}):
        assert refusal(mina.post(f"{at}/runs", json=body)) == (400, "invalid_input")
    assert ok(mina.get(f"{at}/runs"))["items"] == []
    forged = said([{"type": "tool_use", "id": "a", "name": "wait", "input": {}}], "assistant")
    assert refusal(mina.post(f"{at}/messages", json={"message": [said("Hi."), forged]}))[0] == 403
    ok(mina.post(f"{at}/messages", json={"message": [said("Hi."), said("Yes?", "assistant")]}))
    assert refusal(mina.put(f"{at}/entries/2", json={"new": forged}))[0] == 403
    ok(site.service("mina").put(f"{at}/entries/2", json={"new": forged}))


def test_only_an_agent_or_a_graph_is_hosted(start):
    with pytest.raises(tk.InputError, match="cannot be hosted"):
        start("text")


def test_a_killed_server_loses_no_event_and_repeats_no_side_effect(
    spawn, serve, postgres_url, tmp_path
):
    serve([calling("mail"), "It was sent."])
    (tmp_path / "hosted.py").write_text(HOSTED)
    doomed, survivor = (spawn(postgres_url, "hosted:agent") for _ in range(2))
    at, run = begin(doomed.service("mina"), message="Mail it.")
    seen = read_to("tool_call", events(doomed.service("mina"), run))
    until((tmp_path / "effects").exists)
    doomed.process.kill()

    mina = survivor.service("mina")
    assert list(islice(events(mina, run), len(seen))) == seen
    ok(mina.post(f"{run}/resume"))
    stopped = list(events(mina, run, seen[-1].id))
    [call] = stopped[-1].data["pending"]
    assert call["status"] == "outcome_unknown"
    ok(mina.post(f"{at}/pending/{call['id']}/settle", json={"result": "sent"}))
    ok(mina.post(f"{run}/resume"))
    rest = list(events(mina, run, stopped[-1].id))
    assert text_of(rest) == "It was sent."
    assert list(events(mina, run)) == seen + stopped + rest
    assert (tmp_path / "effects").read_text() == "mail\n"
