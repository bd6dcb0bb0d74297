"""The public figures that the spend screen and the chart show: causes of misses, and their cost."""

import re

import pytest

import threadkeep as tk
from tests.inspector.kit import CLAUDE, SYSTEM, billed
from tests.server.kit import said
from threadkeep._cli.loading import shown_store
from threadkeep._storage import clock as store_clock
from threadkeep.testing import ScriptedModel


def missed(store, **period):
    return {row.seq: row.miss for row in store.usage(by=["seq", "miss"], **period) if row.miss}


def test_each_cause_is_named_alike_by_the_store_and_the_session(clock, store, session):
    clock.talk(session, 2)
    expected = {clock.talk(session, minutes=45).seq: "expired"}
    session.replace(1, said("Redacted."))
    expected[clock.talk(session).seq] = "edit"
    clock.talk(session)
    kind = "Be kind. " + SYSTEM
    expected[clock.talk(session, system=kind).seq] = "system"
    expected[clock.talk(session, system=kind, cache="off").seq] = "off"
    clock.talk(session, system=kind)
    expected[clock.talk(session, system=kind, name="openai:gpt-5.6").seq] = "model"
    assert missed(store) == expected
    assert {turn.seq: turn.miss for turn in session.turns() if turn.miss} == expected
    lost = sum(row.miss_cost for row in store.usage(by="miss"))
    assert lost == pytest.approx(sum(call.miss_cost for call in session.usage().calls))
    assert store.usage()[0].miss_cost is None


def test_a_miss_costs_what_the_same_turn_costs_more_than_with_a_hit(store, clock):
    prompt, late = store.session("prompt"), store.session("late")
    clock.talk(prompt)
    hit = clock.talk(prompt)
    clock.talk(late)
    miss = clock.talk(late, minutes=45)
    assert hit.miss_cost == 0 < miss.miss_cost == pytest.approx(miss.cost - hit.cost)


def test_a_miss_is_priced_at_the_prices_that_it_was_made_under(store, session):
    prices = tk.Prices(input=10, output=0, cache_read=1, cache_write=10)
    model = ScriptedModel(lambda _: "Noted.", name=CLAUDE)
    for system in (SYSTEM, "Be kind. " + SYSTEM):
        tk.Agent(model, system=system, prices=prices).run(session, "Hello.")
    first, second = session.turns()
    assert second.miss_cost == pytest.approx(first.usage.cache_write * 9 / 1e6)


@pytest.mark.parametrize("user", ["mina", None])
def test_a_period_knows_the_reply_before_it(store, clock, user):
    session = store.session("s", user=user)
    clock.talk(session, 2)
    since = store_clock.to_datetime(store_clock.now() + 600 * store_clock.SECOND)
    late = clock.talk(session, minutes=2_000)
    if user:
        store.delete("s")
    assert missed(store, since=since) == {late.seq: "expired"}


@pytest.mark.parametrize("name", [CLAUDE, "openai:gpt-5.6", "openai-chat:gpt-4o"])
def test_hits_and_requests_too_short_to_cache_are_no_misses(store, clock, name):
    clock.talk(store.session("long"), 4, name=name)
    for number in range(3):
        clock.talk(store.session("short"), name=name, system=f"No. {number}", text="Hi", minutes=45)
    assert missed(store) == {}


@pytest.mark.parametrize("name", ["openai-chat:gpt-4o", "google:gemini-2.5-pro"])
def test_a_pause_is_the_cause_where_the_cache_has_no_stated_lifetime(store, clock, session, name):
    clock.talk(session, 2, name=name, system=SYSTEM * 3)
    late = clock.talk(session, minutes=45, name=name, system=SYSTEM * 3)
    assert missed(store) == {late.seq: "expired"}
    assert late.miss == "expired" and late.miss_reasons[0].startswith("45.0 minutes passed")
    assert session.usage().calls[-1] == late


@pytest.mark.parametrize(
    ("ttl", "minutes", "cause"),
    [("5m", 1, "unknown"), ("5m", 45, "expired"), ("1h", 45, "unknown"), ("1h", 75, "expired")],
)
def test_a_pause_is_judged_by_the_usage_of_a_request_built_elsewhere(
    store, clock, session, ttl, minutes, cause
):
    for text in ("First", "Second"):
        reply = billed(text, 3)
        reply["usage"]["cache_creation_input_tokens"] = 9_000
        reply["usage"]["cache_creation"] = {f"ephemeral_{ttl}_input_tokens": 9_000}
        session.append([said("And?"), reply])
        clock.seconds += minutes * 60
    assert missed(store) == {4: cause}


def test_a_deleted_session_is_told_from_one_that_took_its_id(store):
    for id, tokens in (("chat", 500), ("forked", 600)):
        store.session(id, user="mina").append([said("Hi"), billed("Old", tokens)])
    store.session("forked").fork("fork")
    store.delete("chat")
    store.delete("forked")
    store.session("chat", user="mina").append([said("Hi"), billed("New", 700)])
    rows = store.usage(by=["session", "deleted"])
    found = {row.usage.input: (row.session, row.deleted) for row in rows}
    assert found == {500: ("chat", True), 600: ("forked", True), 700: ("chat", False)}


def test_turns_has_bare_and_inherited_replies(session):
    session.append([said("One"), said("Bare", "assistant"), said("Two"), billed("Paid", 500)])
    fork = session.fork("fork")
    session.append([said("Three"), billed("The parent's", 600)])
    fork.append([said("Three"), billed("Own", 700)])
    assert [(t.seq, t.usage.input, t.cost is None) for t in fork.turns()] == [
        (2, 0, True),
        (4, 500, False),
        (6, 700, False),
    ]


def test_a_preview_is_what_a_new_session_is_sent_and_writes_nothing(store):
    memory = store.memory("mina", app="shop")
    memory.remember("Always answer in one line.", kind="procedure")
    memory.remember("Is a nurse.", kind="profile")
    memory.remember("Drinks oolong.")
    store.session("old", user="mina", app="shop").append(said("My kettle is a Fellow Stagg."))
    hits = memory.preview("Which kettle do I have?")
    assert [hit.kind for hit in hits] == ["procedure", "profile", "fact", "message"]
    assert (hits[-1].session, hits[-1].seq, len(store.sessions())) == ("old", 1, 1)
    new = store.session("new", user="mina", app="shop")
    new.append(said("Which kettle do I have?"))
    [message] = new.context("anthropic").request["messages"]
    lines = [line for block in message["content"] for line in re.split("\n|</", block["text"])]
    assert [line[2:] for line in lines if line.startswith("- ")] == [hit.text for hit in hits]
    assert store.memory("nobody").preview("Hello") == store.memory(scope="s").preview("Hi") == []


def test_a_query_in_quotes_is_a_phrase(store):
    store.session("exact").append([said("late is my parcel"), said("My parcel\nis  LATE.")])
    store.session("scattered").append(said("Is it late? My other parcel came."))
    assert len(store.search("my parcel is late")) == 2
    assert [(hit.session.id, hit.seq) for hit in store.search('"my parcel is late"')] == [
        ("exact", 2)
    ]


def test_a_suggested_command_never_shows_a_password():
    assert shown_store("postgresql://me:secret@127.0.0.1/db") == "STORE"
    assert shown_store("postgresql:///db?password=secret") == "STORE"
    assert shown_store("postgresql:///db") == "postgresql:///db"
