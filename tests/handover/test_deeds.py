"""What the record says was done, in a reduced request and in a packet."""

import json

import pytest

from tests.context.test_record import both, handed_over, line_with, reduced
from tests.handover.work import call, say


@both
@pytest.mark.parametrize(
    "result",
    [
        "예약이 취소되었습니다. 취소 후에는 되돌릴 수 없습니다.",
        "Applied edit. Fixed 2 syntax errors.",
        "Fixed 2 syntax errors.",
        "Error handling guide",
        "오류 처리 안내",
    ],
)
def test_a_word_of_failure_is_no_failure(session, record, result):
    say(session, "Fix it.")
    call(session, "act", {}, result)
    assert f'returned "{result}"' in line_with(record(session), "called act")


@both
@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (json.dumps({"errors": [{"message": "no seats"}], "note": "a b " * 200}), "no seats"),
        (json.dumps({"result": {"error": "card expired"}}), "card expired"),
        ("t.py::a PASSED\n" * 500 + "t.py::z FAILED\n" + "t.py::b PASSED\n" * 500, "z FAILED"),
        ("Error executing tool act", "executing"),
        ("오류가 발생했습니다", "발생"),
    ],
    ids=range(5),
)
def test_a_failure_keeps_its_error(session, record, result, cause):
    say(session, "Fix it.")
    call(session, "act", {}, result)
    assert cause in line_with(record(session), "called act").partition("failed: ")[2]


@both
def test_a_paste_begins_no_new_task(session, record):
    say(session, "Fix tax.py")
    call(session, "edit", {"path": "tax.py"}, "Error: no match")
    for n in range(6):
        call(session, "edit", {"path": f"m{n}.py"}, "Edited")
    call(session, "git_push", {"branch": "main"}, "pushed")
    say(session, "Same bug:\n" + "File x line 3 in foo\n" * 80)
    text = record(session)
    assert all(word in text for word in ("no match", "m0.py", "git_push"))
    assert session.handover().goal.text.startswith("Opening request: Fix tax.py")


@pytest.mark.parametrize(
    ("line", "opening"),
    [("Traceback (most recent call last):", "first"), ("Solve this issue. " * 4, "second")],
)
def test_only_a_template_makes_a_long_turn_a_new_task(session, line, opening):
    for word in ("first", "second"):
        say(session, f"{line}\n{word} " + "and more " * 200)
    assert opening in session.handover().goal.text[:150]


def test_writes_rank_above_values(session):
    say(session, "Move my bookings")
    for n in range(10):
        result = json.dumps({"reservation_id": f"RES{n}0X", "note": "a b " * 200})
        call(session, "update_reservation", {"id": f"RES{n}0X", "flight": f"KE77{n}"}, result)
    assert handed_over(session, 500).count("called update_reservation") == 10


def test_the_request_after_a_greeting_is_kept(session):
    say(session, "Hi")
    say(session, request := "Move my trip to May. " + "It is for a wedding. " * 7)
    for _ in range(5):
        text = reduced(session)
    assert request in text


def order(n):
    parts = [{"sku": f"SKU{n}X{k:03}", "batch_id": f"BT{n}Y{k:03}"} for k in range(6)]
    return {"order_id": f"ORD{n:04}", "parts": parts, "gift_wrap": "blue", "crates": 700 + n}


@pytest.mark.parametrize("budget", [700, 1_000])
def test_a_packet_shows_the_result_in_use_ahead_of_other_ids(store, session, budget):
    say(session, "Check my orders. Never ship by air.")
    for n in range(30):
        call(session, "get_order", {"order_id": f"ORD{n:04}"}, order(n))
    call(session, "cancel_order", {"order_id": "ORD0020"}, "Cancelled")
    say(session, "Can you add a crate to ORD0003?")
    text = handed_over(session, budget)
    assert "gift_wrap: blue, crates: 703" in line_with(text, "get_order(order_id: ORD0003)")
    assert "Never ship by air." in text
    assert "cancel_order(order_id: ORD0020)" in text
    packet = session.handover(budget=budget)
    assert budget * 0.9 < packet.tokens <= budget
    assert store.verify(packet).ok
