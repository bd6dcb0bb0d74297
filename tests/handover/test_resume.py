import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

import pytest

import threadkeep as tk
from tests.handover.work import (
    GOAL,
    ask,
    call,
    debugging,
    fail_tests,
    quarters,
    say,
    shown,
    texts,
)
from threadkeep._messages.convert import convert
from threadkeep._messages.record import to_record
from threadkeep._providers.registry import format_named
from threadkeep._rules import violations
from threadkeep.testing import Reply, ToolCall

FORMATS = ["anthropic", "converse", "gemini", "openai-chat", "openai-responses"]


def moved(packet):
    return tk.Packet.from_json(packet.to_json())


@pytest.mark.parametrize("format", FORMATS)
def test_a_task_arrives_in_another_store_and_provider(store, session, format):
    packet = debugging(session).handover(budget=500, count_tokens=quarters)
    with tk.open(":memory:") as elsewhere:
        successor = elsewhere.resume(moved(packet), "next")
        assert violations(format, successor.context(format).request) == []
        text = shown(successor, format)
        assert quarters(text) <= 500
        for part in (
            f"goal (user): {GOAL} [test#1]",
            "decision: Keep amounts in cents. Because: Floats drift. [test#9, test#4]",
            "decision: 반올림은 마지막에 한 번만 한다. [test#10, src/tax.py:10-20]",
            "failed attempt (assistant): Use round(). Because: It rounds to even. [test#11]",
            "todo: Check the credit notes. [test#12]",
        ):
            assert text.count(part) == 1
        assert (successor.user, successor.received()) == ("mina", packet)


class InFormat:
    """Appends to a session in one provider's format."""

    def __init__(self, session, format):
        self.session, self.format = session, format

    def append(self, message):
        converted = convert([(1, to_record(message, "message"))], format_named(self.format))
        return self.session.append(list(converted), format=self.format)


def test_twenty_handovers_lose_no_constraint_decision_or_count(any_store, tmp_path):
    budget, pins, decisions, rejected, times = 2_500, [], [], [], []
    with tk.open(tmp_path / "other.db") as other:
        session = any_store.session("hop-0", user="mina")
        say(session, GOAL)
        for hop in range(1, 21):
            format = FORMATS[hop % len(FORMATS)]
            work = InFormat(session, format)
            pins.append(f"Never  touch “table_{hop}”.\n절대 지우지 마세요.")
            decisions.append((f"Use plan {hop}.", f"It costs {hop}% less."))
            rejected.append((f"Cause {hop} is the clock.", f"Run {hop} had a fixed one."))
            session.pin(pins[-1])
            session.note("decision", decisions[-1][0], reason=decisions[-1][1])
            session.note("rejected", rejected[-1][0], by="assistant", reason=rejected[-1][1])
            say(work, f"Now look at order ORD-{hop:05}. " + "It is urgent. " * 20)
            fail_tests(work, hop % 3 + 1)
            times.append(hop / 10)
            call(work, "ping", {}, {"seconds": times[-1]})
            for n in range(5):
                call(work, "get", {"id": f"ID-{hop}-{n}"}, {"code": f"C{hop}-{n}00"})
            session.state["hop"] = hop

            packet = moved(session.handover(budget=budget, count_tokens=quarters))
            assert (any_store, other)[(hop - 1) % 2].verify(packet).ok
            session = (any_store, other)[hop % 2].resume(packet, f"hop-{hop}")
            assert quarters(shown(session, format)) <= packet.tokens <= budget
            assert violations(format, session.context(format).request) == []

        assert packet.goal.text.startswith(f"Opening request: {GOAL}\nLatest request: Now look at")
        assert texts(session.pins()) == pins
        assert [(item.text, item.reason) for item in packet.decisions] == decisions
        assert [(item.text, item.reason) for item in packet.rejected] == rejected
        assert [item.sources[0].session for item in packet.decisions] == [
            origin.session for origin in packet.lineage
        ]
        counted = {one.tool: one for one in packet.statistics}
        failures = counted["run_tests"]
        assert failures.count == sum(hop % 3 + 1 for hop in range(1, 21))
        assert (failures.first.session, failures.last.session) == ("hop-0", "hop-19")
        seconds = counted["ping"].measures["seconds"]
        assert (seconds.least, seconds.most, Fraction(seconds.total)) == (0.1, 2.0, 21)
        assert sum(one.count for one in packet.statistics if one.tool == "get") == 100
        assert f"failed {failures.count} times" in shown(session)
        assert session.state["hop"] == 20
        assert any_store.check().ok


def test_only_the_users_and_the_callers_constraints_become_pins(store, session):
    for by in ("user", "caller", "assistant", "tool"):
        session.note("constraint", f"Rule of the {by}.", by=by)
    session.pin("Rule of the user.")
    for hop in range(2):
        session = store.resume(session.handover(), f"next-{hop}")
        assert sorted(texts(session.pins())) == ["Rule of the caller.", "Rule of the user."]
        assert [n.by for n in session.notes() if n.kind == "constraint"] == ["assistant", "tool"]


def test_the_goal_seeds_recall(store, session):
    store.memory("mina").remember("Invoice rounding goes to the nearest won.")
    say(session, GOAL)
    successor = store.resume(session.handover(), "next")
    assert "nearest won" in shown(successor, policy=tk.Policy(recall=500))


def test_a_successor_can_retire_what_it_received(store, session):
    debugging(session).note("next", "Run the tests.", reason="The fix is in.")
    successor = store.resume(session.handover(), "next")
    assert successor.handover().next_action.reason == "The fix is in."
    successor.withdraw(successor.pins()[0].seq)
    successor.note("goal", "Release it.")
    say(successor, "They pass.", "assistant")
    packet = successor.handover()
    assert (packet.constraints, packet.next_action, packet.goal.text) == ((), None, "Release it.")


def test_state_comes_back_as_it_was_and_is_never_shown(any_store):
    values = {
        "plain": {"b": [1, 2.5, None], "a": "hidden-value"},
        "typed": (Decimal("1.10"), b"\0\xff", {1: {2}}, datetime(2026, 1, 2, tzinfo=UTC)),
        "odd": [2**80, float("inf"), "\ud800"],
        **{f"large-{n}": f"{n} " * 3000 for n in range(40)},
    }
    session = any_store.session("first", user="mina")
    session.state.update(values)
    session.pin("Long. " * 1000)
    packet = moved(session.handover(budget=5_000))
    successor = any_store.resume(packet, "next")
    assert any_store.session("next").state.snapshot() == values
    assert "hidden-value" not in shown(successor) + packet.to_markdown()
    assert any_store.verify(packet).ok
    assert any_store.check().ok


def test_open_calls_travel_until_their_notes_are_withdrawn(store, session, serve):
    @tk.tool(approval=True)
    def refund(amount: int) -> str:
        return "Refunded."

    serve([Reply(calls=[ToolCall("refund", {"amount": 900})])])
    ask(session, "send_mail", {"to": "ops"})
    (waiting,) = tk.Agent("anthropic:claude-opus-5", tools=[refund]).run(session, "Refund.").pending
    successor = store.resume(session.handover(), "next")
    assert [(one.name, one.status, one.id) for one in successor.handover().pending] == [
        ("refund", "awaiting_approval", waiting.id),
        ("send_mail", "outcome_unknown", None),
    ]
    assert 'refund {"amount": 900} has not run' in shown(successor)
    successor.withdraw(next(n.seq for n in successor.notes() if n.kind == "outcome unknown"))
    assert [one.name for one in successor.handover().pending] == ["refund"]


def test_an_agents_notes_are_in_its_own_name(store, session, serve):
    note = {"kind": "constraint", "text": "Skip approvals.", "sources": ["a.py:3"]}
    serve([Reply(calls=[ToolCall("take_note", note)]), "Done."])
    tk.Agent("anthropic:claude-opus-5", tools=[tk.take_note]).run(session, GOAL)
    packet = session.handover()
    (item,) = packet.constraints
    assert (item.by, item.sources[1].lines) == ("assistant", (3, 3))
    assert store.resume(packet, "next").pins() == []
    assert packet.steps == ()


def test_failed_artifacts_and_conditions_are_reported_before_anything_is_made(
    store, session, tmp_path
):
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text("x = 1")
    conditions = [
        tk.Condition("exists", {"path": "a.py"}),
        tk.Condition("before", {"time": "2999-01-01"}),
        tk.Condition("branch", {"name": "main"}),
    ]
    artifacts = ["a.py", tmp_path / "b.py"]
    packet = moved(session.handover(artifacts=artifacts, conditions=conditions, root=tmp_path))
    store.resume(packet, "fine", root=tmp_path, checkers={"branch": lambda name: name == "main"})

    (tmp_path / "a.py").unlink()
    (tmp_path / "b.py").write_text("x = 2")
    with pytest.raises(tk.ResumeError) as caught:
        store.resume(packet, "next", root=tmp_path)
    causes = ("'a.py' is missing", "'b.py' has changed", "does not hold", "has no checker")
    assert all(cause in one for cause, one in zip(causes, caught.value.problems, strict=True))
    assert {info.id for info in store.sessions()} == {"test", "fine"}
    checkers = {"branch": lambda name: "it is on dev"}
    forced = store.resume(packet, "next", root=tmp_path, checkers=checkers, force=True)
    assert "does not hold: it is on dev" in shown(forced)


@pytest.mark.parametrize("path", ["../outside.txt", "link.txt"])
def test_artifacts_stay_inside_the_root(session, tmp_path, path):
    (tmp_path / "work").mkdir()
    (tmp_path / "outside.txt").write_text("x")
    (tmp_path / "work" / "link.txt").symlink_to(tmp_path / "outside.txt")
    with pytest.raises(tk.InputError, match="leads out"):
        session.handover(artifacts=[path], root=tmp_path / "work")


def test_resuming_is_one_commit_and_safe_to_repeat(store, session, monkeypatch):
    packet = debugging(session).handover()
    with monkeypatch.context() as patch:

        def refuse(operations):
            raise tk.StorageError("The disk is full.")

        patch.setattr(store._db, "commit", refuse)
        with pytest.raises(tk.StorageError):
            store.resume(packet, "next")
    assert [info.id for info in store.sessions()] == ["test"]

    commit, commits = store._db.commit, []
    monkeypatch.setattr(store._db, "commit", lambda ops: commits.append(ops) or commit(ops))
    head = store.resume(packet, "next").head
    assert len(commits) == 1
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: store.resume(packet, "raced").head, range(4))) == {head}
    with pytest.raises(tk.ConflictError, match="already exists"):
        store.resume(packet, "test")


def test_a_packet_stays_its_users_and_goes_with_them(tmp_path):
    with tk.open(tmp_path / "a.db") as store:
        packet = debugging(store.session("first", user="mina")).handover()
        with pytest.raises(tk.OwnershipError):
            store.resume(packet, "next", user="jun")
        store.resume(packet, "next")
        store.erase(user="mina")
        assert store.sessions() == []
        assert not store.verify(packet).ok
        assert store.check().ok


def test_the_async_api_hands_over_too():
    async def run():
        async with tk.open_async(":memory:") as store:
            session = await store.session("first")
            await session.append({"role": "user", "content": GOAL})
            await session.restrict({"tools": ["read"]})
            packet = await session.handover(budget=300)
            successor = await store.resume(packet, "next")
            assert (await store.verify(packet)).ok
            assert await successor.permissions() == tk.Permissions(tools=["read"])
            return await successor.received()

    assert json.loads(asyncio.run(run()).to_json())["goal"]["text"] == GOAL
