"""Keeping a request within its budget: each step, and how rarely the prefix moves."""

import json
import re

import pytest

import threadkeep as tk
from tests.histories import (
    FORMATS,
    TOOLS,
    assistant,
    extends,
    listed,
    quarter,
    reply,
    response,
    result,
    texts,
    user,
)
from tests.samples import SAMPLES
from tests.tokenizer import XLM_ROBERTA, real_counter
from threadkeep._rules import violations

STEPS = ("offload", "clear_thinking", "clear_results", "clear_inputs", "drop_turns")


def policy(budget, **settings):
    return tk.Policy(budget=budget, count_tokens=quarter, **settings)


def only(step, budget, **settings):
    return policy(budget, **{name: name == step for name in STEPS}, **settings)


def words(context):
    return "\n".join(texts(context.request))


def tool_turn(n, arguments="x", output="y"):
    calls = reply("anthropic", calls=[(f"c{n}", {"q": arguments})])
    return [user(f"ask {n}"), *calls, result("anthropic", f"c{n}", output), assistant(f"done {n}")]


@pytest.mark.parametrize("format", FORMATS)
def test_a_hundred_turns_move_the_prefix_rarely_and_say_why(tmp_path, format):
    store, moves, last = tk.open(tmp_path / "a.db", durability="process"), [], None
    session = store.session("s", user="mina")
    for turn in range(100):
        if turn == 60:
            store.close()
            store = tk.open(tmp_path / "a.db", durability="process")
            session = store.session("s")
        session.append(user(f"Question {turn}. " + SAMPLES["english"][turn % 6] * 2))
        context = session.context(format, system="Be brief.", policy=policy(8000))
        explained = context.explain()
        assert context.tokens <= 8000
        assert explained.prefix_moved == bool(last and not extends(context.request, last))
        moves += explained.reasons
        last = context.request
        session.append(assistant(f"Answer {turn}. " + SAMPLES["english"][turn % 5] * 3))
    store.close()

    assert 1 <= len(moves) <= 10
    assert all(re.match(r"entry \d+: the request had reached", move) for move in moves)


def test_what_cannot_fit_is_named_and_nothing_is_written(session):
    session.append(user("Hello. " * 100))
    head = session.head

    with pytest.raises(tk.BudgetError, match=r"budget is 8,000.*system 7,8\d\d") as raised:
        session.context("anthropic", system="word" * 7870, tools=TOOLS, policy=policy(8000))

    assert set(raised.value.parts) == {"system", "tools", "user"}
    assert session.head == head


@pytest.mark.parametrize("kind", ["korean", "chinese", "emoji", "code"])
def test_a_real_tokenizer_confirms_the_fit(session, kind):
    count, lines = real_counter(XLM_ROBERTA), SAMPLES[kind]
    for turn in range(60):
        session.append(user(lines[turn % len(lines)]))
        context = session.context("anthropic", policy=tk.Policy(budget=2000))
        assert sum(count(text) + 4 for text in texts(context.request)) <= context.tokens <= 2000
        session.append(assistant(lines[(turn + 2) % len(lines)]))
    assert context.explain().left_out


def test_the_estimate_corrects_itself_from_reported_usage(store, session):
    def real(context):  # a tokenizer far hungrier than any estimate
        return sum(len(text) for text in texts(context.request)) * 7 // 10

    for turn in range(40):
        session.append(user(f"{turn} " + SAMPLES["english"][turn % 6]))
        context = store.session("test").context("anthropic", policy=tk.Policy(budget=2000))
        assert real(context) <= 2000
        # Just after a reduction, the record is text that the provider has yet to count.
        assert (0.9 < context.tokens / real(context) < 1.2) == (turn > 0)
        session.append(response("anthropic", reply("anthropic", "Yes."), "end_turn", real(context)))
    assert context.explain().left_out


def test_an_oversized_result_becomes_a_preview_with_a_handle(session):
    output = "\n".join(f"row {n}: fine" for n in range(20_000))
    session.append(tool_turn(0, output=output)[:3])

    context = session.context("anthropic", policy=only("offload", 2000))

    [handle] = re.findall(r"tk:\d+\.\d+", words(context))
    assert "row 0:" in words(context)
    assert "row 19999:" in words(context)
    assert session.read(handle) == output
    assert session.read(handle, offset=12, limit=11) == "row 1: fine"
    assert handle in context.explain().left_out[0]


@pytest.mark.parametrize(("step", "goes"), [("clear_results", "OUT"), ("clear_inputs", "INN")])
def test_clearing_alone_keeps_every_turn_and_the_newest_results(session, step, goes):
    for n in range(10):
        session.append(tool_turn(n, f"INN{'abcdefghij'[n]} " * 200, f"OUT{'abcdefghij'[n]} " * 200))
    session.append(user("Next."))

    said = words(session.context("anthropic", policy=only(step, 4500)))

    stays = "INN" if goes == "OUT" else "OUT"
    assert all(f"ask {n}" in said for n in range(10))
    assert f"{goes}a" not in said
    assert all(mark in said for mark in (f"{stays}a", f"{goes}h", f"{goes}i", f"{goes}j"))


def test_kept_tools_are_never_cleared(session):
    for n in range(10):
        session.append(tool_turn(n, output="long " * 400))
    with pytest.raises(tk.BudgetError, match="drop_turns"):
        session.context("anthropic", policy=only("clear_results", 3000, keep_tools=["look"]))


def test_dropped_turns_leave_a_record_of_their_identifiers(session):
    session.append(tool_turn(0, output=json.dumps({"reservation_id": "ZFA04Y"})))
    for n in range(30):
        session.append([user("chat " * 50), assistant(f"reply {n}")])
    session.append(user("Cancel it."))

    said = words(session.fork("a").context("anthropic", policy=only("drop_turns", 1000)))
    bare = words(session.fork("b").context("anthropic", policy=policy(1000, identifiers=0)))

    assert 'user (opening request): "ask 0' in said
    assert re.search(r"reservation_id\W+ZFA04Y", said)
    assert "ZFA04Y" not in bare


@pytest.mark.parametrize("budget", [1_000, 6_000, 15_000])
def test_passing_over_a_long_backlog_changes_no_request(store, monkeypatch, budget):
    def first_request(name):
        session = store.session(name)
        session.append([message for n in range(300) for message in tool_turn(n)])
        return session.context("anthropic", policy=policy(budget)).request

    quick = first_request("quick")
    monkeypatch.setattr("threadkeep._context.reduce.strategy._BACKLOG_TURNS", 1_000)
    assert quick == first_request("thorough")


def test_a_window_of_the_last_messages(session):
    for n in range(10):
        session.append([user(f"q{n}"), assistant(f"a{n}")])
    session.append(user("q10"))

    request = session.context("openai-chat", policy=tk.Policy(window=5)).request

    assert list(texts(listed(request))) == ["q8", "a8", "q9", "a9", "q10"]


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-sonnet-4-5"])
def test_an_open_turn_that_outgrows_the_budget_alone(session, model):
    session.append(user("Read every file."))
    for n in range(40):
        context = session.context("anthropic", tools=TOOLS, model=model, policy=policy(3000))
        assert violations("anthropic", context.request, model=model) == []
        assert "Read every file." in words(context)
        assert not n or f"file {n - 1} " * 100 in words(context)
        if context.explain().prefix_moved and model.endswith("5-5"):
            assert "signature" not in repr(context.request)
        session.append(reply("anthropic", None, [(f"c{n}", {})], "Hm.", str(n)))
        session.append(result("anthropic", f"c{n}", f"file {n} " * 100))


def test_a_pin_stands_once_through_reductions_until_it_is_withdrawn(session):
    pin = session.pin("Never touch prod.db.")
    for _ in range(40):
        session.append(user("chat " * 60))
        context = session.context("converse", policy=policy(800))
        assert words(context).count("Never touch prod.db.") == 1
        session.append(assistant("Yes."))
    session.withdraw(pin)

    context = session.context("converse", policy=policy(800))

    assert "prod.db" not in words(context)
    assert "was withdrawn" in context.explain().reasons[0]


def test_a_larger_budget_brings_old_turns_back(session):
    for n in range(30):
        session.append([user(f"turn {n} " * 30), assistant("Yes.")])
    assert "turn 5 " not in words(session.context("anthropic", policy=policy(600)))
    assert "turn 5 " in words(session.context("anthropic", policy=policy(6000)))


def test_the_default_budget_is_well_under_the_window(session):
    session.append(user("Hi"))
    profile = tk.ModelProfile("local", window=8000)
    assert session.context("openai-chat", model=profile).explain().budget == 4000
    assert session.context("anthropic", model="claude-opus-5").explain().budget == 100_000


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": 0},
        {"budget": "8000"},
        {"budget": True},
        {"recall": -1},
        {"reduce_to": 2},
        {"cache": "1h"},
        {"keep_tools": "look"},
        {"scopes": "team"},
        {"offload": "no"},
        {"count_tokens": 4},
    ],
)
def test_a_bad_policy_names_its_setting(settings):
    with pytest.raises(tk.InputError, match=next(iter(settings))):
        tk.Policy(**settings)


def test_repeating_the_last_inputs_keeps_to_the_budget_or_says_that_it_cannot(store, session):
    session.append(user("Hello."))
    session.context("anthropic", policy=tk.Policy(budget=500, count_tokens=quarter))
    session.append([assistant("word " * 200), user("And?")] * 10)
    elsewhere = store.session(session.id).context(preview=True)
    assert "may not fit" in elsewhere.explain().warnings[0]
    assert session.context().tokens <= 500
