import asyncio
import json
import threading
from dataclasses import dataclass, replace

import pytest

import threadkeep as tk
from tests.agent.kit import Crash, awaiting, calling, drive, scripted, sent, told
from tests.delegation.kit import ALLOWED, helper, refusals
from threadkeep.testing import Fault, Reply, ToolCall

ASK = calling("helper", task="Count the zebras.")


@dataclass
class Count:
    animal: str
    number: int


def child_of(store, session):
    return store.session(session.subagents()[-1], create=False)


def test_a_task_goes_down_and_a_checked_result_comes_up(store, session, way, name):
    script = ['{"animal": "zebra"}', 'Here:\n```json\n{"animal": "얼룩말", "number": "3"}\n```']
    tool, worker = helper(script, result=Count, agent={"name": name})
    agent = scripted([ASK, "Three."], tool)
    session.pin("Never round.")
    reply = drive(way, agent, session, "A private remark.")
    assert reply.text == "Three."
    assert json.loads(told(agent)[0]) == {"animal": "얼룩말", "number": 3}
    assert sent(worker).count("Never round.") == 1
    assert "number: Field required" in sent(worker)
    assert "private" not in sent(worker)
    child = child_of(store, session)
    assert (child.user, child.delegated_by()) == (session.user, session.id)
    assert reply.usage.input == session.usage().usage.input + child.usage().usage.input


@pytest.mark.parametrize(
    ("script", "options", "words"),
    [
        (["Three.", '{"number": 3}', "[]"], {}, "declared format"),
        ([Reply("No.", stop="refused")], {}, "refused"),
        ([Reply('{"animal": "a", "number": 3}', stop="cut_off")], {}, "cut off"),
        ([calling("nothing")], {"max_steps": 1}, "step limit"),
        ([calling("nothing")], {"max_cost": 1e-9}, "cost limit"),
        ([], {"policy": tk.Policy(budget=200), "system": "Be brief. " * 200}, "budget"),
    ],
)
def test_no_result_is_an_error_for_the_parent(session, script, options, words):
    agent = scripted([ASK, "It failed."], helper(script, result=Count, agent=options)[0])
    assert agent.run(session, "Go.").stop == "finished"
    assert "gave no result" in told(agent)[0]
    assert words in told(agent)[0]


@pytest.mark.parametrize(
    "wider", [{"write": ["."]}, {"tools": ["*"]}, {"network": True}, {"budget": 10**6}]
)
def test_an_attempt_to_widen_is_refused_and_logged(session, wider):
    session.restrict(replace(ALLOWED, budget=10**5))
    scripted([ASK, "No."], helper([], permissions=wider)[0]).run(session, "Go.")
    assert "only be narrowed" in refusals(session)[0]["refused"]
    assert session.subagents() == []


@pytest.mark.parametrize("grants", [None, {"tools": ["write"], "write": ["src/deep", "src/out"]}])
def test_a_child_inherits_or_narrows(store, session, shop, grants):
    session.restrict(ALLOWED)
    calls = [calling("write", what=path) for path in ("src/out/a", "src/a", "src/deep/a")]
    tool, _ = helper([*calls, "Done."], *shop.tools, permissions=grants)
    scripted([ASK, "Done."], tool).run(session, "Go.")
    assert [path for _, path in shop.done] == ["src/a", "src/deep/a"][bool(grants) :]
    assert len(refusals(child_of(store, session))) == 1 + bool(grants)


def test_later_pins_and_restrictions_reach_a_waiting_child(session, shop):
    tool, worker = helper(
        [calling("write", what="src/a"), "No."], tk.tool(shop.write, approval=True)
    )
    agent, old = scripted([ASK, "Done."], tool), session.pin("Old rule.")
    session.approve(agent.run(session, "Go.").pending[0])
    session.withdraw(old)
    session.pin("New rule.")
    session.restrict({"tools": ["write"]})
    assert agent.resume(session).text == "Done."
    assert shop.done == []
    assert ("Old rule." in sent(worker), "New rule." in sent(worker)) == (False, True)


def test_approvals_come_up_two_levels_and_are_decided_at_the_top(any_store, bank):
    session = any_store.session("top", user="mina")
    both = Reply(calls=[ToolCall("refund", {"amount": 9}), ToolCall("delete", {"account": "a"})])
    bottom, worker = helper([both, "Refunded."], *bank.tools)
    agent = scripted([ASK, "Done."], helper([ASK, "Passed on."], bottom)[0])
    reply = agent.run(session, "Go.")
    refund, delete = reply.pending
    assert reply.pending == session.pending() == any_store.pending()
    deepest = child_of(any_store, child_of(any_store, session))
    assert (reply.stop, refund.session, refund.subagent) == ("pending", "top", deepest.id)
    session.approve(refund.id, arguments={"amount": 5})
    assert agent.resume(session).pending == [delete]
    session.deny(delete, "Too much.")
    assert agent.resume(session).text == "Done."
    assert bank.done == [("refund", 5)]
    assert "Too much." in sent(worker)
    session.approve(refund.id, arguments={"amount": 5})
    with pytest.raises(tk.ConflictError):
        session.deny(refund)
    assert any_store.pending() == []
    assert any_store.check().ok


def test_the_chat_goes_on_while_a_child_waits(session, bank, way):
    tool, _ = helper([calling("refund", amount=9), "It is refunded."], *bank.tools)
    agent = scripted([ASK, ASK, "Still waiting.", "Done."], tool)
    [pending] = drive(way, agent, session, "Go.").pending
    reply = drive(way, agent, session, "Any news?")
    assert (reply.text, reply.pending, len(session.subagents())) == ("Still waiting.", [pending], 1)
    session.approve(pending)
    assert drive(way, agent, session).text == "Done."
    assert "It is refunded." in sent(agent)
    assert bank.done == [("refund", 9)]


def test_an_unknown_outcome_comes_up(session, way):
    def charge():
        raise Crash

    tool, worker = helper([calling("charge"), "Charged."], charge)
    agent = scripted([ASK, "Done."], tool)
    with pytest.raises(Crash):
        drive(way, agent, session, "Go.")
    [pending] = drive(way, agent, session).pending
    assert (pending.name, pending.status) == ("charge", "outcome_unknown")
    session.settle(pending, "It went through.")
    assert drive(way, agent, session).text == "Done."
    assert told(worker) == ["It went through."]


@pytest.mark.parametrize("how", ["fork", "delete"])
def test_a_child_that_is_not_at_hand_is_an_unknown_outcome(store, session, bank, how):
    tool, _ = helper([calling("refund", amount=9), "Nothing to do."], *bank.tools)
    agent = scripted([ASK, "Done."], tool)
    [asked] = agent.run(session, "Go.").pending
    if how == "fork":
        session = session.fork("branch")
    else:
        store.delete(asked.subagent)
    with pytest.raises(tk.NotFoundError):
        session.approve(asked)
    [pending] = agent.resume(session).pending
    assert (pending.name, pending.status) == ("helper", "outcome_unknown")
    session.settle(pending, rerun=True)
    assert (agent.resume(session).text, told(agent), bank.done) == ("Done.", ["Nothing to do."], [])


def test_a_childs_model_error_spares_other_calls_and_resumes(session, way):
    failed = threading.Event()

    def script(request):
        if failed.is_set():
            return "Three."
        failed.set()
        return Fault(status=500)

    async def mail():
        await asyncio.to_thread(failed.wait, 60)
        await asyncio.sleep(0.1)  # time for a cancellation to arrive
        return "sent"

    agent = scripted(
        [Reply(calls=[*ASK.calls, ToolCall("mail")]), "Done."], helper(script)[0], mail
    )
    with pytest.raises(tk.ModelError):
        drive(way, agent, session, "Go.")
    assert session.pending() == []
    with pytest.raises(tk.InputError, match="subagent helper"):
        scripted([]).resume(session)
    assert drive(way, agent, session).text == "Done."
    assert sorted(told(agent)) == ["Three.", "sent"]


def test_children_work_side_by_side(session, way):
    both = threading.Barrier(2, timeout=60)

    def meet():
        both.wait()

    tool, _ = helper(
        lambda request: "Met." if len(request.body["messages"]) > 1 else calling("meet"), meet
    )
    agent = scripted([Reply(calls=[*ASK.calls, *ASK.calls]), "Done."], tool)
    drive(way, agent, session, "Go.")
    assert (told(agent), both.broken, len(set(session.subagents()))) == (["Met."] * 2, False, 2)


def test_a_childs_events_are_wrapped_and_leaving_frees_both_sessions(store, session, bank):
    tool, _ = helper([calling("mail", to="a"), "Sent."], *bank.tools)
    agent = scripted([ASK, "Done."], tool)
    events = agent.stream(session, "Go.")
    assert next(e for e in events if e.inner and e.inner.kind == "tool_result").name == "helper"
    events.close()
    child_of(store, session).lease().release()
    rest = [(e.kind, e.inner and e.inner.kind) for e in agent.stream(session)]
    assert rest[1:4] == [("subagent", "text"), ("subagent", "done"), ("tool_result", None)]
    assert bank.done == [("mail", "a")]


def test_cancelling_the_parent_stops_the_child(session):
    async def cancel(twin):
        began = asyncio.Event()

        async def wait():
            began.set()
            await asyncio.Event().wait()

        agent = scripted([ASK], helper([calling("wait")], wait)[0])
        task = asyncio.create_task(agent.run(twin, "Go."))
        await began.wait()
        task.cancel()
        await asyncio.wait([task])
        return await twin.pending()

    assert [(p.name, p.status) for p in awaiting(session, cancel)] == [("wait", "outcome_unknown")]


@pytest.mark.parametrize(("own", "stop"), [(None, "token_limit"), (1_500, "finished")])
def test_one_budget_covers_a_session_and_its_children(store, session, shop, own, stop):
    session.restrict(replace(ALLOWED, budget=4_000))
    grants = replace(ALLOWED, budget=own)
    tool, _ = helper(lambda _: calling("run", what="pytest"), *shop.tools, permissions=grants)
    asks = [ASK] if own else [ASK] * 20
    reply = scripted([*asks, "Done."], tool).run(session, "Go.")
    assert (reply.stop, reply.pending) == (stop, [])
    assert 500 < reply.usage.input + reply.usage.output <= 4_000
    first = store.session(session.subagents()[0]).usage().usage
    assert 0 < first.input + first.output <= (own or 4_000)


def test_the_parents_cost_limit_pauses_a_child(session, bank):
    dear = {"prices": tk.Prices(input=1e6, output=1e6)}
    tool, worker = helper([calling("mail", to="a"), "Sent."], *bank.tools, agent=dear)
    agent = scripted([ASK, "Done."], tool, max_cost=1)
    reply = agent.run(session, "Go.")
    assert (reply.stop, len(worker.model.requests)) == ("cost_limit", 1)
    assert reply.cost > 1
    assert [agent.resume(session).stop for _ in range(2)] == ["cost_limit", "finished"]
    assert bank.done == [("mail", "a")]
    unpriced, _ = helper([], agent={"name": "anthropic:unlisted"})
    with pytest.raises(tk.InputError, match="unlisted"):
        scripted([], unpriced, max_cost=1).run(session, "Go.")


def test_a_blank_task_and_a_result_that_is_not_a_number_go_back(session):
    tool, _ = helper(["NaN", "\ud800", "2.5"], result=float)
    agent = scripted([calling("helper", task=" "), ASK, "Done."], tool)
    agent.run(session, "Go.")
    assert [text.partition("\n")[0] for text in told(agent)] == ["Invalid arguments.", "2.5"]


def test_a_long_child_keeps_its_task_and_pins_in_view(session):
    def look():
        return "A striped animal. " * 40

    small = {"policy": tk.Policy(budget=900)}
    tool, worker = helper([*[calling("look")] * 20, "Three."], look, agent=small)
    session.pin("Never round.")
    scripted([ASK, "Done."], tool).run(session, "Go.")
    assert sent(worker).count("A striped animal.") < 200
    assert (sent(worker).count("Count the zebras."), sent(worker).count("Never round.")) == (1, 1)


def test_a_waiting_child_survives_pruning_and_a_copy(store, session, bank, tmp_path):
    tool, _ = helper([calling("refund", amount=9), "Refunded."], *bank.tools)
    agent = scripted([ASK, "Done."], tool)
    [pending] = agent.run(session, "Go.").pending
    store.prune(keep=1)
    store.backup(tmp_path / "copy.db")
    with tk.open(tmp_path / "copy.db") as copy:
        moved = copy.session(session.id)
        moved.approve(pending)
        assert (agent.resume(moved).text, bank.done) == ("Done.", [("refund", 9)])


def test_the_task_is_not_the_users_word_and_erasure_covers_the_child():
    heard = []
    learning = tk.Learning(extractor=lambda said: heard.extend(said) or [])
    with tk.open(":memory:", learning=learning, background=False) as store:
        session = store.session("top", user="mina")
        scripted([ASK, "Done."], helper(["Three."])[0]).run(session, "Please look into the zoo.")
        child, memory = child_of(store, session), store.memory("mina")
        memory.learn(child.id)
        assert heard == []
        assert child.id not in [hit.session for hit in memory.recall("zebras")]
        assert child.id in store.erase(user="mina").sessions
        assert store.sessions() == []


@pytest.mark.parametrize(
    "options", [{"result": {"type": "object"}}, {"result": threading.Event}, {"permissions": ["a"]}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(tk.InputError):
        helper([], **options)
