"""`threadkeep usage`, and the way from one of its rows to that call's request."""

import json

import pytest

import threadkeep as tk
from tests.agent.kit import CLAUDE
from tests.histories import assistant, reply, user
from threadkeep._log.calls import spending
from threadkeep._storage import clock
from threadkeep.testing import ScriptedModel

SYSTEM = "Follow the fare rules. " * 400


@pytest.fixture
def store():
    with tk.open("threadkeep.db") as opened:
        yield opened


class Chat:
    """The log and the emulated cache go by one clock, which `talk` moves on."""

    def __init__(self, session, monkeypatch, name=CLAUDE):
        self.session, self.seconds, now = session, 0, clock.now
        monkeypatch.setattr(clock, "now", lambda: now() + self.seconds * clock.SECOND)
        self.model = ScriptedModel(lambda _: "Noted.", name=name, clock=lambda: self.seconds)

    def talk(self, *, minutes=0, system=SYSTEM, **policy):
        self.seconds += minutes * 60
        agent = tk.Agent(self.model, system=system, policy=tk.Policy(**policy))
        agent.run(self.session, "Some detail. " * 60)
        return self.session.usage().calls[-1]


@pytest.fixture
def chat(session, monkeypatch):
    return Chat(session, monkeypatch)


def test_each_fall_stands_under_its_call(run, chat, session):
    chat.talk()
    held = chat.talk()
    edit = session.replace(1, user("Redacted."))
    edited = chat.talk()
    withdrawal = session.withdraw(held.seq)
    withdrawn = chat.talk()
    late = chat.talk(minutes=12)
    changed = chat.talk(system="Be kind. " + SYSTEM)
    spending.record_call(session._log, "summary", "my-model", tk.Usage(1_200, 30))

    assert held.miss_reasons == ()
    assert edited.miss_reasons == (f"entry {edit}: entry 1 was replaced",)
    assert withdrawn.miss_reasons == (f"entry {withdrawal}: entry {held.seq} was withdrawn",)
    assert "system prompt changed" in changed.miss_reasons[0]
    lines = run("usage", "test").out.splitlines()
    rows = {line.split()[0]: at for at, line in enumerate(lines)}
    used = held.usage
    assert lines[rows[str(held.seq)]].split()[3:] == [
        *(f"{n:,}" for n in (used.input, used.cache_read, used.cache_write, used.output)),
        f"{used.cache_read / used.input:.0%}",
        f"${held.cost:.4f}",
        "claude-opus-5",
    ]
    for call in (edited, withdrawn, late, changed):
        assert lines[rows[str(call.seq)] + 1].endswith(call.miss_reasons[0])
    assert lines[rows["Total"] - 1].endswith("my-model (summary)")
    calls = run("usage", "test", "--json").json["calls"]
    replies = [entry.seq for entry in session.entries() if entry.usage]
    assert [call["seq"] for call in calls] == [*replies, None]
    assert calls[2]["miss_reasons"] == list(edited.miss_reasons)


def test_misses_are_summed_by_cause(run, chat):
    chat.talk()
    late = chat.talk(minutes=12)
    titles, expired, *_ = (
        line.split() for line in run("usage", "--by", "miss,seq").out.splitlines()
    )
    assert (titles[-2], expired[-2]) == ("Lost", f"${late.miss_cost:.4f}")
    assert expired[:2] == ["expired", str(late.seq)]


def test_the_reasons_are_those_that_explain_gave_across_reductions(chat, session):
    calls = [chat.talk(budget=4_500) for _ in range(12)]
    assert any(call.miss_reasons for call in calls)
    for call in calls:
        assert list(call.miss_reasons) == session.context(at=call.seq - 1).explain().reasons


@pytest.mark.parametrize(
    ("name", "cache", "lasts"),
    [(CLAUDE, {}, 5), (CLAUDE, {"cache": "long"}, 60), ("openai:gpt-5.6", {}, 30)],
)
def test_a_pause_is_named_once_it_outlasts_the_cache(session, monkeypatch, name, cache, lasts):
    chat = Chat(session, monkeypatch, name)
    chat.talk(**cache)
    assert chat.talk(minutes=lasts - 1, **cache).miss_reasons == ()
    late = chat.talk(minutes=lasts + 1, **cache)
    [reason] = late.miss_reasons
    assert late.usage.cache_read == 0 and reason.endswith(f"the cache lasts {lasts}")


def test_a_pause_is_not_blamed_if_the_cache_outlived_it(chat):
    chat.model = ScriptedModel(lambda _: "Noted.", name=CLAUDE, clock=lambda: 0)
    chat.talk()
    assert chat.talk(minutes=90).miss_reasons == ()


def test_a_fork_lists_its_own_calls_with_the_pause_since_its_parents(chat, session):
    chat.talk()
    chat.session = session.fork("branch")
    late = chat.talk(minutes=12)
    assert chat.session.usage().calls == [late] and "minutes passed" in late.miss_reasons[0]


def test_no_usage_and_no_session(run, session):
    session.append([user("Hi"), assistant("Hello")])
    assert "whole response" in run("usage", "test").out
    assert "does not exist" in run("usage", "nope", code=1).err


def test_context_at_a_reply_is_the_request_behind_it(run, chat):
    chat.talk()
    call = chat.talk(system="Be kind. " + SYSTEM)
    shown = run("context", "test", "--at", call.seq)
    assert call.miss_reasons[0] in shown.out and f"as of entry {call.seq - 1}" in shown.err
    request = run("context", "test", "--at", call.seq, "--json").json["request"]
    assert request.items() <= json.loads(json.dumps(chat.model.requests[-1].body)).items()
    assert run("context", "test", "--at", call.seq - 1).err == ""


def test_context_at_a_later_item_of_a_reply(run, session):
    session.append(user("Hi"))
    asked = session.context("openai-responses").head
    items = reply("openai-responses", "Hello", thinking="Greet them.")
    last = session.append(items, format="openai-responses")
    assert last > asked + 1
    assert run("context", "test", "--at", last, "--json").json["head"] == asked


@pytest.mark.parametrize("prices", [3, {"claude-opus-5": 3}])
def test_prices_of_another_type_are_refused(session, prices):
    with pytest.raises(tk.InputError, match=r"tk\.Prices"):
        session.usage(prices=prices)
