"""The ledger of model calls: it agrees with the provider, and outlives what it paid for."""

import asyncio
import subprocess
import sys
from datetime import date
from pathlib import Path

import anthropic
import pytest

import threadkeep as tk
from tests.agent.kit import CLAUDE, scripted
from tests.compatibility import outsiders
from tests.histories import user
from tests.memory.kit import Pupil, lesson, teach
from tests.summaries.scripts import summariser
from tests.waiting import until
from threadkeep._admin import raw_rows
from threadkeep._api.usage import Costing, priced_calls
from threadkeep._log.calls import spending
from threadkeep._log.catalog import Whose
from threadkeep._storage import keys
from threadkeep.backends import SQLiteBackend
from threadkeep.testing import Fault

PRICES = {"m": tk.Prices(1e6, 2e6, cache_read=1e5)}  # a dollar for each fresh token


def response(input=10, output=1, *, cached=0, model="m", id="msg", text="Secret words."):
    return {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {
            "input_tokens": input,
            "output_tokens": output,
            "cache_read_input_tokens": cached,
        },
    }


def total(store, **options):
    [row] = store.usage(**options)
    return row.calls, row.usage.input, row.usage.output


def billed(requests):
    used = [one.response["usage"] for one in requests if "usage" in (one.response or {})]
    parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    prompts = sum(one.get(part) or 0 for one in used for part in parts)
    return len(used), prompts, sum(one["output_tokens"] for one in used)


def test_it_is_the_providers_total_after_retries_forks_rewinds_deletes_and_a_prune(
    any_store, serve
):
    store, server = any_store, serve([Fault(status=529), *["Noted."] * 9])
    agent = tk.Agent(CLAUDE, system="Follow the fare rules. " * 400)
    session = store.session("a", user="mina")
    for text in ("One.", "Two.", "Three."):
        agent.run(session, text)
    agent.run(fork := session.fork("b"), "Four.")
    session.rewind(session.history()[-1].seq)
    agent.resume(session)
    session.append(user("Five."))
    reply = anthropic.Anthropic().messages.create(
        model="claude-opus-5", max_tokens=100, **session.context("anthropic").request
    )
    assert session.append(reply, key="5") == session.append(reply, key="5")
    agent.run(store.session("c"), "Six.")
    before = store.usage()

    store.delete("a")
    store.delete("c")
    assert store.prune(keep=1, force=True).entries

    assert store.usage() == before
    assert total(store) == billed(server.requests) and before[0].calls == 7
    assert before[0].cost > 0 and before[0].savings > 0
    assert [(row.session, row.calls) for row in store.usage(by="session")] == [
        ("a", 5),
        ("b", 1),
        ("c", 1),
    ]
    assert fork.usage().cost == store.usage(by="session")[1].cost
    assert store.check().problems == ()


WRITER = """
import sys, threadkeep as tk
session, agent = tk.open(sys.argv[1]).session("a", user="mina"), tk.Agent(sys.argv[2])
while True:
    agent.run(session, "Go on.")
"""


@pytest.mark.slow
def test_it_is_the_providers_total_after_a_kill(sqlite_url, serve):
    server = serve(["Noted."] * 5 + [Fault(status=500, delay=60)])
    with subprocess.Popen([sys.executable, "-c", WRITER, sqlite_url, CLAUDE]) as writer:
        try:
            until(lambda: len(server.requests) > 5)
        finally:
            writer.kill()
    with tk.open(sqlite_url) as store:
        assert total(store) == billed(server.requests) and total(store)[0] == 5


def test_sums_by_period_and_group(any_store):
    store = any_store
    mina, jun = store.session("a", user="mina", app="shop"), store.session("b", user="jun")
    mina.append(response(10, 1, cached=100), at="2020-11-30T23:30Z")
    mina.append([response(20, 2), user("Hm."), response(30, 3, model="x")], at="2020-12-01T00:00Z")
    for _ in range(2):
        jun.append(response(40, 4), at="2120-01-01")
    jun.append(response(50, 5))

    def sums(by, **options):
        rows = store.usage(by=by, prices=PRICES, **options)
        return [(getattr(row, by), row.calls, row.cost, row.unknown_calls) for row in rows]

    assert sums("day", user="mina") == [("2020-11-30", 1, 22, 0), ("2020-12-01", 2, None, 1)]
    assert sums("month", user="mina", since="2020-12-01T00:00+09:00") == [("2020-12", 3, None, 1)]
    assert sums("model", since=date(2020, 12, 1), until="2021-01-01") == [
        ("m", 1, 24, 0),
        ("x", 1, None, 1),
    ]
    assert sums("user", until="2020-12-01") == [("mina", 1, 22, 0)]
    assert sums("app", since="2021-01-01") == [(None, 3, 156, 0)]
    assert sums("session", user="jun", since="2100-01-01") == [("b", 2, 96, 0)]
    assert sums("user", app=None) == [("jun", 3, 156, 0)]
    [row] = store.usage(app="shop", prices=PRICES)
    assert (row.known_cost, row.savings, row.usage.cache_read) == (46, 90, 100)
    assert (total(store, user="sora"), store.usage(user=None, by="day")) == ((0, 0, 0), [])


@pytest.mark.parametrize(
    "bad",
    [{"by": "week"}, {"by": 3}, {"since": "May"}, {"until": "2020-01-01", "since": "2021-01-01"}],
)
def test_a_bad_report_is_refused(store, bad):
    with pytest.raises(tk.InputError, match=[*bad][-1]):
        store.usage(**bad)


@pytest.mark.parametrize("many", [20, pytest.param(20_000, marks=pytest.mark.slow)])
def test_a_report_opens_no_session_and_reads_only_its_period(monkeypatch, many):
    read = []

    class Watching(SQLiteBackend):
        def get(self, rows):
            read.extend(partition for partition, _ in rows)
            return super().get(rows)

        def scan(self, partition, *bounds, **options):
            rows = super().scan(partition, *bounds, **options)
            read.extend([partition] * len(rows))
            return rows

    with tk.open(Watching(":memory:")) as store:
        for month in range(3):  # January to March 2020
            monkeypatch.setattr(
                "time.time_ns", lambda m=month: (1_579_000_000 + m * 2_600_000) * 10**9
            )
            for n in range(many if month == 1 else 20):
                store.session(f"{month}-{n}", user=f"user {n}").append(response())
        read.clear()
        assert total(store, since="2020-02-01", until="2020-03-01") == (many, 10 * many, many)
    assert {partition[:1] for partition in read} == {keys.LEDGER_PREFIX}
    assert many <= len(read) <= many * 1.01  # a scan's pages overlap by a row


def test_a_batch_of_any_length_is_entered_and_an_edit_is_not_a_call(store, session):
    session.append([response(id=str(n), text="Long. " * (n * 4)) for n in range(300)])
    session.replace(1, response(id="0", text="Redacted."))
    assert total(store) == (300, 3000, 300)
    session.replace(1, response(7, id="new"))
    session.replace(1, response(7, id="new", text="Redacted again."))
    assert total(store) == (301, 3007, 301)


def test_side_calls_count_and_one_for_a_deleted_session_is_nobodys(store):
    teach(store, Pupil(lesson("I like jazz", "Likes jazz")), "I like jazz.", "Yes.", "And tea.")
    session = store.session("chat")
    session.fold(model=summariser(), keep_turns=1)
    store.erase(user="mina")
    with pytest.raises(tk.NotFoundError):
        spending.record_call(session._log, "check", "m", tk.Usage(5, 1))
    rows = store.usage(by=["purpose", "user", "session"])
    assert {(row.purpose, row.user, row.session) for row in rows} == {
        (purpose, None, None) for purpose in ("memory", "summary", "check")
    }


def test_a_reply_that_comes_after_its_session_was_deleted_counts(store, session):
    agent = scripted(lambda request: store.delete("test") and "Too late.")
    with pytest.raises(tk.NotFoundError):
        agent.run(session, "Hello.")
    assert total(store) == billed(agent.model.requests) and total(store)[0] == 1


def test_a_call_keeps_the_prices_that_it_was_made_under_and_what_moved_its_prefix(store, session):
    agent = scripted(["One.", "Two."], name="anthropic:my-own", prices=PRICES["m"])
    cost = agent.run(session, "Hello.").cost
    edit = session.replace(1, user("Hi."))
    cost += agent.run(session, "Again.").cost
    assert store.usage()[0].cost == session.usage().cost == cost > 0
    calls = priced_calls(store._db, Whose(), None, None, Costing(None))
    assert [one.call.moved_by for one in calls] == [None, ("replace", edit)]


def test_erasure_keeps_the_totals_and_removes_whose_they_were(sqlite_url):
    with tk.open(sqlite_url) as store:
        for _ in range(60):
            store.session("chat-of-mina", user="mina-kim", app="shop").append(response())
        store.session("other", user="jun").append(response())
        assert len(store.export(user="mina-kim")["ledger"]) == 60
        store.delete("chat-of-mina")
        rows = (row for one in keys.LEDGERS for row in raw_rows.scan(store._db, one))
        assert not any(b"Secret" in row.stored for row in rows)

        store.erase(user="mina-kim")

        assert b"mina" not in Path(sqlite_url).read_bytes()
        rows = store.usage(by=["user", "session", "app"])
        assert [(r.user, r.session, r.app, r.calls) for r in rows] == [
            ("jun", "other", None, 1),
            (None, None, "shop", 60),
        ]
        assert (total(store, user="mina-kim")[0], store.check().problems) == (0, ())

    async def awaited():
        async with tk.open_async(sqlite_url) as twin:
            return await twin.usage(by=["user", "session", "app"])

    assert asyncio.run(awaited()) == rows


def test_each_framework_enters_each_call_once(store, serve):
    server = serve()
    for text in ("Is the dining car open?", "And the bar?"):
        outsiders.chat(store, text)
    assert total(store)[0] == len(server.requests) == 6


def test_a_month_is_a_bound(store, session):
    session.append(response(), at="2026-11-30T23:59")
    assert [total(store, since=month)[0] for month in ("2026-11", "2026-12")] == [1, 0]
