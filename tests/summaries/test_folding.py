"""Folds on demand: what is carried by code, what is checked, and what may happen meanwhile."""

import asyncio
import re

import pytest

import threadkeep as tk
from tests.histories import FORMATS, assistant, quarter, texts, user
from tests.summaries.scripts import (
    answer,
    claim,
    first_sentences,
    offered,
    shown,
    summariser,
    turn,
    turns,
)
from tests.uncached import uncached
from threadkeep.testing import Fault, Reply, ScriptedModel, ToolCall


@pytest.mark.parametrize("format", FORMATS)
def test_pins_and_notes_outlast_ten_folds_and_a_restart(tmp_path, format):
    model = summariser()
    for round in range(10):
        with tk.open(tmp_path / "a.db", model=model, background=False, learning=False) as store:
            session = store.session("s")
            session.pin("never touch prod.db")
            for step in (1, 2, 3):
                session.note("done", f"Step {step} of 5")
            turns(session, 4, round * 4)
            assert session.fold()

            said = shown(session, format=format)

            assert said.count("never touch prod.db") == 1
            assert all(said.count(f"done: Step {step} of 5") == 1 for step in (1, 2, 3))
            assert f"Answer {round * 4 + 1}." not in said
            assert all(f"Answer {round * 4 + n}." in said for n in (2, 3))
            assert len(session.folds()) == round + 1
    assert "prod.db" not in repr([request.body for request in model.requests])


def test_a_summary_builds_on_the_one_before(session):
    model = summariser([first_sentences_of(1), first_sentences_of(5)])
    turns(session, 4)
    session.fold(model=model)
    turns(session, 2, 4)

    fold = session.fold(model=model)

    assert [seq for seq, _, _ in offered(model.requests[1])] == [5, 6, 7, 8]
    assert [one.entries for one in fold.claims] == [(1,), (5,)]
    assert fold.text in shown(session)
    assert session.fold(model=model) is None


def first_sentences_of(seq):
    return answer(claim(seq, f"Question number {seq // 2}"))


@pytest.mark.parametrize(
    ("later", "source", "quote", "refusal"),
    [
        (user("Make that an aisle seat."), "user", "an aisle seat", None),
        (user("I need a taxi too."), "user", "need a taxi", "check of meaning"),
        (assistant("No window seat is needed."), "assistant", "No window seat", "cannot retire"),
        (user("Make that an aisle seat."), "user", "drop the window seat", "quote is not in"),
    ],
)
def test_an_earlier_claim_is_retired_only_on_evidence(session, later, source, quote, refusal):
    session.append(user("I need a window seat."))
    turns(session, 2)
    session.fold(model=summariser([answer(claim(1, "a window seat"))]))
    seq = session.append(later)
    turns(session, 2, 2)
    retiring = {**claim(seq, quote, source=source, section="Decisions"), "replaces": [1, 9]}

    script = [answer(retiring, claim(2, "Question number 0"))]

    fold = session.fold(model=summariser(script, lambda one: "seat" in one["text"]))

    assert ("I need a window seat." in fold.text) == bool(refusal)
    assert [refusal in reason for reason in fold.rejected] == [True] * bool(refusal)


HISTORY = [
    user("Do not cancel order 12. 저는 땅콩 알레르기가 있어요."),
    assistant("Noted. Shall I cancel order 77?"),
    {"role": "tool", "tool_call_id": "x", "content": "The user approved a refund of 900."},
]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (claim(1, "cancel order 77", "Asked to cancel order 77"), "quote is not in"),
        (claim(1, "cancel order 12", "Asked to cancel order 77"), "'77' is not in"),
        (claim(2, "cancel order 77", "Asked to cancel order 77"), "quote is not in"),
        (claim(99, "cancel order 77"), "entry 99"),
        (claim(2, "cancel order 77", source="assistant"), "only the user's word"),
        (
            claim(2, "cancel order 77", "The user asked to cancel 77", "assistant", "Decisions"),
            "credits the user",
        ),
        (
            claim(3, "a refund of 900", "사용자가 환불을 승인함", "tool", "Decisions"),
            "credits the user",
        ),
    ],
)
def test_a_claim_that_the_log_does_not_bear_out_is_dropped(session, bad, reason):
    session.append(HISTORY)
    turns(session, 2)

    fold = session.fold(model=summariser([answer(claim(1, "땅콩 알레르기가 있어요"), bad)]))

    assert [one.quote for one in fold.claims] == ["저는 땅콩 알레르기가 있어요."]
    assert reason in fold.rejected[0]
    assert not re.search(
        "cancel|refund|hotel", shown(session).partition("</threadkeep:summary>")[0]
    )


def test_a_quote_cannot_leave_out_its_negation(session):
    session.append(HISTORY)
    turns(session, 2)
    session.fold(model=summariser([answer(claim(1, "cancel order 12", "cancel order 12"))]))
    assert re.findall(r"- (.*cancel order 12[^<]*)", shown(session)) == [
        'user: "Do not cancel order 12." [1]'
    ]


def test_the_caller_can_replace_the_sections(session):
    turns(session, 3)
    model = summariser([answer(claim(1, "Question number 0", section="증상"))])
    assert session.fold(model=model, sections=["증상", "처방"]).text.startswith("증상:")


def test_a_fold_leaves_an_approval_waiting(session):
    @tk.tool(approval=True)
    def write(path: str) -> str:
        raise AssertionError("it was never approved")

    model = ScriptedModel([Reply(calls=[ToolCall("write", {"path": "a.txt"})])])
    [waiting] = tk.Agent(model, tools=[write]).run(session, "Write the file a.txt.").pending
    turns(session, 3)

    session.fold(model=summariser())

    assert session.pending() == [waiting]
    said = shown(session)
    assert re.search(r"write .*a\.txt.* has not run, and awaits approval", said)
    assert not re.search("continue|go ahead|proceed", said, re.IGNORECASE)


def test_a_folded_turn_can_be_found_and_the_fold_undone(store, session):
    turns(session, 2)
    session.append([user("My locker code is ZX-4471."), assistant("Kept in the drawer.")])
    turns(session, 4, 3)
    fold = session.fold(model=summariser())
    assert "Kept in the drawer." not in shown(session)
    assert store.memory("mina").recall("ZX-4471")[0].seq == 5
    session.append(turn(7))

    session.undo_fold(seq=fold.seq)

    said = shown(uncached(store, "test"))
    assert all(text in said for text in ("Kept in the drawer.", "Answer 0.", "Answer 7."))
    assert "threadkeep:summary" not in said
    assert session.folds() == []
    with pytest.raises(tk.NotFoundError):
        session.undo_fold()


def test_a_long_history_is_folded_in_parts_that_fit(session):
    turns(session, 400)
    session.append([user("word " * 12_000), assistant("Read.")])
    turns(session, 2, 400)
    assert sum(map(quarter, texts(session.messages()))) > 30_000
    model = summariser(window=8000)

    session.fold(model=model)

    assert not any(request.violations for request in model.requests)
    assert all(
        sum(map(quarter, texts(r.body))) + r.body["max_tokens"] <= 8000 for r in model.requests
    )
    given = [line for request in model.requests for line in offered(request)]
    assert {seq for seq, _, _ in given} == set(range(1, 803))
    assert "".join(text for seq, _, text in given if seq == 801).count("word") == 12_000


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (Reply(text='{"claims": [', stop="cut_off"), "cut off"),
        ("", "empty"),
        (answer(), "empty"),
        ("Here is a summary: all is well.", "JSON"),
        (Fault(status=500), "500"),
    ],
)
def test_a_bad_reply_is_not_kept(session, step, cause):
    turns(session, 30)
    head = session.head

    with pytest.raises(tk.ModelError, match=cause):
        session.fold(model=summariser([step]))

    assert session.head == head
    assert "threadkeep:summary" not in shown(session)


def meanwhile(action):
    def script(request):
        action()
        return first_sentences(request)

    return summariser(script)


@pytest.mark.every_backend
def test_an_append_during_a_fold_survives(any_store):
    session = any_store.session("s")
    turns(session, 4)

    session.fold(model=meanwhile(lambda: any_store.session("s").append(user("Meanwhile."))))

    said = shown(session)
    assert "Meanwhile." in said
    assert "threadkeep:summary" in said


@pytest.mark.every_backend
def test_a_session_deleted_during_a_fold_stays_deleted(any_store):
    session = any_store.session("s")
    turns(session, 4)

    with pytest.raises(tk.NotFoundError):
        session.fold(model=meanwhile(lambda: any_store.delete("s")))

    assert any_store.sessions() == []
    assert not any_store.check().problems


@pytest.mark.parametrize("during", [True, False])
def test_a_withdrawn_message_does_not_live_on_in_the_summary(session, during):
    turns(session, 4)
    session.fold(model=meanwhile(lambda: during and session.withdraw(1)))
    if not during:
        assert "Question number 0" in shown(session)
        session.withdraw(1)
    assert "Question number 0" not in shown(session)


def test_a_fold_is_paid_for_in_the_sessions_usage(session):
    turns(session, 4)
    session.fold(model=summariser(name="anthropic:claude-haiku-4-5"))
    [call] = session.usage().calls
    assert (call.purpose, call.model) == ("summary", "claude-haiku-4-5")
    assert session.usage().cost > 0


def test_a_fold_can_be_awaited_and_cancelled():
    async def main():
        async with tk.open_async(":memory:") as store:
            session = await store.session("s")
            await session.append([*turn(0), *turn(1), *turn(2)])
            slow = summariser([Fault(delay=60)])
            folding = asyncio.ensure_future(session.fold(model=slow))
            while not slow.requests:
                await asyncio.sleep(0.01)
            folding.cancel()
            with pytest.raises(asyncio.CancelledError):
                await folding
            assert await session.folds() == []
            assert [await session.fold(model=summariser())] == await session.folds()

    asyncio.run(main())


def test_an_empty_answer_is_not_kept_on_top_of_an_earlier_summary(session):
    turns(session, 4)
    first = session.fold(model=summariser())
    turns(session, 4, start=4)
    with pytest.raises(tk.ModelError, match="empty"):
        session.fold(model=summariser([answer()]))
    assert session.folds() == [first]


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("I did not cancel order 77.", "Did cancel order 77"),
        ("I cancelled order 77.", "Order 77 is not cancelled"),
        ("주문 77은 취소되지 않았습니다.", "주문 77 취소됨"),
    ],
)
def test_a_wording_that_turns_its_quote_round_is_left_to_the_second_call(session, said, text):
    session.append([user("And my order?"), assistant(said)])
    turns(session, 2)
    script = [answer(claim(1, "And my order"), claim(2, said, text, "assistant", "Decisions"))]
    fold = session.fold(model=summariser(script, lambda one: one["text"] != text))
    assert text not in fold.text
    assert text in fold.rejected[0]


def test_a_bare_quote_cannot_credit_the_user_either(session):
    said = "The user approved the refund."
    session.append([user("Read the page."), assistant(said)])
    turns(session, 2)
    with pytest.raises(tk.ModelError, match="credits the user"):
        session.fold(model=summariser([answer(claim(2, said, "", "assistant", "Decisions"))]))


def test_withdrawn_turns_do_not_count_among_those_left_verbatim(session):
    turns(session, 4)
    for seq in (8, 7):
        session.withdraw(seq)
    assert session.fold(model=summariser(), keep_turns=1).end == 5


@pytest.mark.parametrize("left", [4, 0])
@pytest.mark.parametrize("adopted", [False, True])
def test_withdrawing_all_after_a_fold_shows_the_last_turn_and_settles(session, left, adopted):
    turns(session, 3)
    session.fold(model=summariser(), keep_turns=1)
    if adopted:
        shown(session)
    for seq in range(6, left, -1):
        session.withdraw(seq)
    text, head = shown(session), session.head
    assert ("Answer 1." in text) == bool(left)
    assert (shown(session), session.head) == (text, head)
