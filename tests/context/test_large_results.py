"""A large result is previewed by what matters in it, and can be searched and read back."""

import json
import random

import pytest

import threadkeep as tk
from tests.context.test_compact_json import answer, sent
from threadkeep.testing import Reply, ScriptedModel, ToolCall

FAILED = "tests/test_tax.py::test_rounding FAILED"
TRACE = (
    'Traceback (most recent call last):\n  File "app.py", line 9, in main\n    pay()\n'
    "  File \"pay.py\", line 41, in pay\n    rate = RATES[city]\nKeyError: 'Busan'"
)


def among(usual, odd, count=3000):
    rng = random.Random(16)
    names = ("".join(rng.choices("abcdefgh", k=9)) for _ in range(count))
    lines = [usual.format(n=n, name=name) for n, name in enumerate(names)]
    lines.insert(count * 3 // 7, odd)
    return "\n".join(lines)


def records(indent=None, **odd):
    rows = [
        {"id": f"A{n}", "state": "paid", "total": 10 + n % 80, "error": None} for n in range(2000)
    ]
    rows[1234] |= odd
    return json.dumps(rows, indent=indent)


CASES = {
    "tests": (among("tests/test_errors.py::test_fails_{name} PASSED", FAILED, 18_000), FAILED),
    "trace": (among("INFO served /{name} in {n} ms, 0 errors", TRACE), TRACE),
    "korean": (
        among("정보 주문 {n} 처리 완료, 오류 없음", "주문 7 결제에 실패했습니다"),
        "결제에 실패",
    ),
    "odd line": (among("copied {name} to the archive", "disk is read-only"), "disk is read-only"),
    "noisy": (among("ERROR retrying {name}", "FATAL out of memory"), "FATAL out of memory"),
    "odd value": (records(state="held"), '"id": "A1234", "state": "held"'),
    "odd field": (records(hold=True), '"A1234"'),
    "odd number": (records(total=990_000), '"A1234", "state": "paid", "total": 990000'),
    "indented": (records(2, state="held"), '"A1234",\n    "state": "held"'),
    "one line": ("x" * 200_003 + "FATAL:no-disk" + "x" * 200_000, "FATAL:no-disk"),
}


@pytest.mark.parametrize("budget", [1500, 16_000])
@pytest.mark.parametrize("case", CASES)
def test_a_preview_keeps_what_stands_out_and_the_ends(session, case, budget):
    text, wanted = CASES[case]
    answer(session, text, "bash")
    preview = sent(session, policy=tk.Policy(budget=budget))
    assert preview.startswith("[Preview")
    assert wanted in preview
    assert f"]\n{text[:10]}" in preview
    assert preview.endswith(text[-10:])


def test_a_gap_names_the_line_to_read_on_from(session):
    answer(session, CASES["tests"][0], "bash")
    for part in sent(session, policy=tk.Policy(budget=4000)).split("skipped to line ")[1:]:
        number, line = part.replace("]", "", 1).split("\n")[:2]
        assert session.read("tk:3.0", lines=(int(number), int(number))).rstrip() == line


def test_read_searches_and_takes_lines(session):
    answer(session, "one\nTwo (2)\r\n\ntwo\n" + "x" * 900 + json.dumps("서울") + "x" * 900)
    assert session.read("tk:3.0", search="two") == "2: Two (2)\r\n4: two"
    assert session.read("tk:3.0", search="(2") == "2: Two (2)\r"
    assert session.read("tk:3.0", search="two", lines=(3, 99)) == "4: two"
    assert session.read("tk:3.0", lines=(2, 4)) == "Two (2)\r\n\ntwo\n"
    assert session.read("tk:3.0", search="서울").startswith("5 (from offset 769): xxx")
    assert session.read("tk:3.0", search="three") == ""
    for lines in [(0, 1), (3, 2), (6, 7), 4, "12"]:
        with pytest.raises(tk.InputError, match="line"):
            session.read("tk:3.0", lines=lines)


def reading(**arguments):
    return Reply(calls=[ToolCall("read_result", arguments)])


def look() -> str:
    """Look."""
    return "seen"


def test_the_model_searches_and_takes_lines(session):
    answer(session, "a\nb\nc")
    asked = [{"search": "B"}, {"lines": "2-"}, {"search": "z"}]
    script = [*(reading(handle="tk:3.0", **one) for one in asked), "Done."]
    tk.Agent(ScriptedModel(script), tools=[look]).resume(session)
    _, found, lines, none = (
        m["content"] for m in session.messages("openai-chat") if m["role"] == "tool"
    )
    assert (found.partition("\n")[2], lines.partition("\n")[2]) == ("2: b", "b\nc")
    assert none.startswith("[No line holds 'z'")


def test_a_handle_reads_after_handovers_until_its_source_is_gone(store):
    answer(first := store.session("first", user="mina"), "the log")
    second = store.resume(first.handover(), "second")
    third = store.resume(second.handover(), "third")
    for successor in (second, third):
        assert successor.read("tk:3.0") == successor.read("first#3") == "the log"
    store.delete("first")
    for handle in ("tk:3.0", "first#3"):
        with pytest.raises(tk.NotFoundError):
            third.read(handle)


def test_a_successor_reads_nothing_later_withdrawn_or_of_another_user(store):
    answer(first := store.session("first"), "the log")
    packet = first.handover()
    answer(first, "later")
    ours, theirs = store.resume(packet, "ours"), store.resume(packet, "theirs", user="jun")
    assert ours.read("first#3") == "the log"
    for successor, handle in [(ours, "first#6"), (theirs, "first#3"), (theirs, "tk:3.0")]:
        with pytest.raises(tk.NotFoundError):
            successor.read(handle)
    first.withdraw(3)
    with pytest.raises((tk.NotFoundError, tk.InputError), match="withdrawn"):
        ours.read("tk:3.0")


@pytest.mark.parametrize("packet", [True, lambda session: session.handover(budget=900), False])
def test_a_subagent_gets_a_packet_and_reads_only_what_it_cites(store, packet):
    parent = store.session("top", user="mina")
    answer(parent, "the whole log")
    parent.append({"role": "assistant", "content": "Seen."})
    parent.note("decision", "Round half up.", sources=["tk:3.0"])
    parent.pin("Never push.")
    parent.state["secret"] = 1
    helper = tk.subagent(
        tk.Agent(ScriptedModel(["Ok."])), name="aid", description="Aids.", packet=packet
    )
    script = [Reply(calls=[ToolCall("aid", {"task": "Fix it."})]), "Done."]
    tk.Agent(ScriptedModel(script), tools=[helper]).run(parent, "Go on.")
    child = store.session(parent.subagents()[0], user="mina")
    request = json.dumps(child.context(preview=True).request)
    assert ("Round half up." in request, request.count("Never push.")) == (bool(packet), 1)
    assert "secret" not in child.state
    if packet:
        assert child.read("top#3") == "the whole log"
    with pytest.raises(tk.NotFoundError):
        child.read("top#4")
