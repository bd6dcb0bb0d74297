import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
from tests.summaries.scripts import verdicts
from threadkeep._handover.build import tally

KEY = "sk-ant-api03-" + "Zx8Qw3Er5Ty7Ui9Op1As2Df4Gh6Jk0Lm" * 2


def test_notes_are_kept_apart_with_their_speakers_and_sources(session):
    head = debugging(session).head
    packet = session.handover()
    assert (packet.goal.text, packet.goal.by, packet.goal.sources[0].seq) == (GOAL, "user", 1)
    assert texts(packet.constraints) == ["Never edit the migrations."]
    cents, korean = packet.decisions
    assert (cents.reason, [source.seq for source in cents.sources]) == ("Floats drift.", [9, 4])
    assert (korean.sources[1].path, korean.sources[1].lines) == ("src/tax.py", (10, 20))
    assert [(one.text, one.by) for one in packet.rejected] == [("Use round().", "assistant")]
    assert texts(packet.questions) == ["Check the credit notes."]
    assert session.head == head
    assert session.handover() == packet


def test_a_failure_is_counted_and_quoted_once(store, session):
    say(session, GOAL)
    runs = fail_tests(session, 14)
    passed = call(session, "run_tests", {"path": "tests"}, "1 passed in 0.2s")
    packet = session.handover()
    assert (
        'failed 14 times with "AssertionError: assert 1100 == 1099" '
        f"[first test#{runs[0]}, last test#{runs[-1]}]; then returned once [test#{passed}]"
    ) in shown(store.resume(packet, "next"))
    (trace,) = (item for item in packet.verbatim if item.kind == "failure")
    assert trace.text == session.read(trace.sources[0].handle)


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ("Error: user not found", True),
        ("ValueError: bad", True),
        ("오류: 예약이 없습니다", True),
        ("=== 2 failed, 3 passed in 1.2s ===", True),
        ("built\nexit code 2", True),
        ({"exit_code": 1, "stderr": "no such file"}, True),
        ({"error": {"code": 404}}, True),
        ({"error": None, "exit_code": 0}, False),
        ("0 failed, 3 passed", False),
        ("Errors are logged to app.log", False),
        ("def f():\n    raise ValueError('x')", False),
        ("", False),
    ],
)
def test_failures_are_told_from_successes(session, result, failed):
    call(session, "run", {}, result)
    assert [one.failed for one in session.handover().statistics] == [failed]


def test_odd_results_diffs_config_and_slow_results_are_verbatim(session):
    for latency in (101, 104, 99_000, 102, 103):
        call(session, "ping", {}, {"ms": latency})
    diff = "--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-a\n+b"
    call(session, "git", {"args": "diff"}, diff)
    call(session, "read", {"path": "pyproject.toml"}, "line-length = 100")
    call(session, "read", {"path": "notes.txt"}, "nothing much")
    call(session, "train", {}, "loss 0.31", at=datetime.now(UTC) + timedelta(minutes=5))
    assert {item.kind: item.text for item in session.handover().verbatim} == {
        "odd result": '{"ms": 99000}',
        "diff": diff,
        "config": "line-length = 100",
        "costly": "loss 0.31",
    }


def test_a_long_trace_is_quoted_around_its_cause(session):
    noise = "".join(f"line {n}\n" for n in range(2000))
    result = f"Traceback (most recent call last):\n{noise}KeyError: 'rate'\n{noise}"
    call(session, "run", {}, result)
    (item,) = session.handover().verbatim
    assert item.kind == "failure, in part"
    assert item.text in result
    assert "line 1999\nKeyError: 'rate'" in item.text


def test_a_caller_marks_an_observation(session):
    seq = call(session, "read", {}, "The limit is 40 kg. Other text.")
    session.mark(seq, quote="The limit is 40 kg.")
    assert [(i.text, i.by) for i in session.handover().verbatim] == [
        ("The limit is 40 kg.", "tool")
    ]
    with pytest.raises(tk.InputError, match="no such text"):
        session.mark(seq, quote="The limit is 50 kg.")


def test_identifiers_stand_under_their_fields(store, session):
    call(
        session, "find", {"user_id": 42}, {"orders": ["AB-1001", "AB-1002"], "cards": {"c_7781": 1}}
    )
    text = shown(store.resume(session.handover(), "next"))
    assert "user_id: 42" in text
    assert "orders: [AB-1001, AB-1002]" in text
    assert "cards: {c_7781: 1}" in text


def test_a_reducer_counts_its_own_tool(store, session):
    def reduce(arguments, result):
        return [tk.Reading(host, measures={"ms": ms}) for host, ms in json.loads(result).items()]

    for ms in (0.1, 0.2, 0.6):
        call(session, "probe", {}, {"seoul": ms, "tokyo": 1})
    packet = session.handover(reducers={"probe": reduce})
    measure = packet.statistics[0].measures["ms"]
    assert (measure.least, measure.most, measure.mean) == (0.1, 0.6, 0.3)
    assert store.verify(packet, reducers={"probe": reduce}).unchecked == []
    assert "need their reducer" in store.verify(packet).unchecked[0]
    for bad in (
        lambda *_: 1 / 0,
        lambda *_: "text",
        lambda *_: tk.Reading("a", measures={"x": "1"}),
    ):
        with pytest.raises(tk.InputError, match="reducer for 'probe'"):
            session.handover(reducers={"probe": bad})


def test_totals_stay_exact_past_the_limit_on_statistics(session, monkeypatch):
    monkeypatch.setattr(tally, "MOST_STATISTICS", 5)
    fail_tests(session, 2)
    for n in range(20):
        call(session, "get", {"n": n}, {"size": n})
    counted = session.handover().statistics
    assert len(counted) == 6
    assert sum(one.count for one in counted if one.tool == "get") == 20
    assert sum(int(one.measures["size"].total) for one in counted if one.measures) == 190
    assert [one.count for one in counted if one.failed] == [2]


def test_under_a_budget_grounds_and_failed_hypotheses_outlast_the_rest(session):
    say(session, GOAL)
    backup = call(session, "check", {}, "The backup finished and was restored once.")
    session.note("decision", "Drop the old table.", irreversible=True, sources=[backup])
    session.note("rejected", "The cache is stale.")
    noted = [session.note("observation", f"Module {n} looks fine to me.") for n in range(60)]
    packet = session.handover(budget=260, count_tokens=quarters)
    assert "The backup finished and was restored once." in texts(packet.verbatim)
    assert texts(packet.rejected) == ["The cache is stale."]
    (omission,) = (one for one in packet.omitted if one.what == "observations")
    assert 0 < len(packet.observations) == 60 - omission.count
    assert omission.entries == ((noted[0], noted[omission.count - 1]),)


def test_the_next_task_steers_the_choice(session):
    session.note("observation", "The webhook retries twice.")
    for n in range(40):
        session.note("observation", f"Module {n} looks fine to me.")
    assert "webhook" not in session.handover(budget=200).to_json()
    assert "webhook" in session.handover(budget=200, next_task="Fix the webhook").to_json()


def test_an_exact_part_that_does_not_fit_is_an_error(session):
    say(session, GOAL)
    session.pin("Never do this. " * 100)
    with pytest.raises(tk.BudgetError, match="exact part") as caught:
        session.handover(budget=200)
    assert max(caught.value.parts, key=caught.value.parts.get) == "pin"


@settings(max_examples=30)
@given(
    st.integers(60, 700),
    st.lists(
        st.tuples(
            st.sampled_from(["user", "tool", "decision", "rejected", "step", "x", "next", "goal"]),
            st.text(st.characters(), min_size=1, max_size=60).map("é1-2345 {}".format),
        ),
        max_size=25,
    ),
    st.sampled_from([quarters, len, lambda text: len(text.split())]),
)
def test_whatever_was_logged_the_packet_fits_verifies_and_resumes(budget, events, count):
    with tk.open(":memory:") as store:
        session = store.session("s")
        for kind, text in events:
            if kind == "user":
                say(session, text)
            elif kind == "tool":
                call(session, "get", {"q": text}, text)
            else:
                session.note(kind, text)
        try:
            packet = session.handover(budget=budget, count_tokens=count)
        except tk.BudgetError as error:
            assert sum(error.parts.values()) + len(events) * 2 + 2 >= budget
            return
        assert tk.Packet.from_json(packet.to_json().encode()) == packet
        assert store.verify(packet).problems == []
        assert count(shown(store.resume(packet, "next"))) <= packet.tokens <= budget


def test_credentials_are_masked_everywhere(store, session):
    say(session, f"Deploy with {KEY} and mail mina@example.com.")
    session.pin(f"Use {KEY}.")
    session.note("decision", f"Rotate {KEY}.", reason=KEY, sources=[f"https://a.test/?key={KEY}"])
    call(session, "login", {"password": "hunter2-x91"}, f"Error: {KEY} was refused")
    call(session, "read", {"path": "a.toml"}, {"api_key": KEY})
    ask(session, "deploy", {"token": KEY})
    session.state.update({"auth": {"password": "hunter2-x91"}, "raw": (KEY,), "step": 3})
    packet = session.handover()
    successor = store.resume(packet, "next")
    for text in (packet.to_json(), packet.to_markdown(), repr(successor.state.snapshot())):
        assert "Zx8Qw3" not in text
        assert "hunter2" not in text
    assert "mina@example.com" in packet.goal.text
    assert "a credential in state['auth']" in packet.to_markdown()
    assert store.verify(packet).ok


def test_withdrawn_and_replaced_entries_do_not_travel(session):
    say(session, GOAL)
    session.withdraw(say(session, "My code is QX-99120."))
    session.withdraw(session.pin("Use tabs."))
    session.replace(session.note("decision", "Use MySQL."), "Use PostgreSQL.")
    packet = session.handover()
    assert texts(packet.decisions) == ["Use PostgreSQL."]
    assert not any(word in packet.to_json() for word in ("QX-99120", "tabs", "MySQL"))


def test_a_given_goal_keeps_the_first_request_as_an_observation(store, session):
    say(session, GOAL)
    packet = session.handover(goal="Write the test.")
    assert (packet.goal.by, texts(packet.observations)) == ("caller", [GOAL])
    report = store.verify(packet)
    assert report.ok
    assert "given at the handover" in report.unchecked[0]


def test_a_models_proposals_are_checked(store, session, serve):
    say(session, GOAL)
    said = say(session, "Thanks. Do not touch the tax tables.")
    own = say(session, "I will avoid new dependencies.", "assistant")

    def claim(source, entry, quote, text):
        cited = {"source": source, "entries": [entry]}
        return {"section": "Constraints", "quote": quote, "text": text, **cited}

    claims = [
        claim("user", said, "touch the tax tables", "touch the tax tables"),
        claim("assistant", own, "avoid new dependencies", "Avoid new dependencies."),
        claim("user", said, "refund everything", "Refund everything."),
    ]
    serve([json.dumps({"claims": claims}), verdicts(True)])
    packet = session.handover(model="anthropic:claude-opus-5")
    assert store.verify(packet).ok
    successor = store.resume(packet, "next")
    assert texts(successor.pins()) == ["Do not touch the tax tables."]
    assert "constraint (assistant): Avoid new dependencies." in shown(successor)
    assert "Refund" not in packet.to_json()
    assert store.verify(successor.handover()).ok


@pytest.mark.parametrize(
    "options",
    [
        {"budget": 0},
        {"budget": "500"},
        {"goal": " "},
        {"count_tokens": 4},
        {"count_tokens": str.split},
        {"artifacts": "a.py"},
        {"artifacts": ["missing.py"]},
        {"conditions": ["rm -rf /"]},
        {"conditions": [tk.Condition("x", {"n": float("nan")})]},
        {"permissions": ["read"]},
        {"reducers": {"a": 1}},
    ],
)
def test_bad_arguments_are_refused(session, options):
    with pytest.raises(tk.InputError):
        session.handover(**options)


@pytest.mark.parametrize(
    "options", [{"by": "boss"}, {"sources": "a.py"}, {"sources": [0]}, {"sources": [99]}]
)
def test_a_bad_note_is_refused(session, options):
    with pytest.raises(tk.ThreadkeepError):
        session.note("decision", "Go.", **options)
    assert session.head == 0


def test_credentials_are_masked_as_numbers_and_bytes_too(session):
    card = 4111111111111111
    session.state.update({"card_number": card, "pin": 4821, "raw": b"password=hunter2xyz!"})
    session.state.update({"order_id": card, "max_tokens": 4096})
    with tk.open(":memory:") as other:
        state = other.resume(session.handover(), "next").state
        assert (state["order_id"], state["max_tokens"]) == (card, 4096)
        assert all("removed" in repr(state[key]) for key in ("card_number", "pin", "raw"))
