"""The list, the transcript, the chart, the request and the packet, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

import threadkeep as tk
from tests.inspector.kit import SESSION, USER, converse, markup
from tests.server.kit import said
from tests.summaries.scripts import answer, claim, summariser

TRANSCRIPT, REQUEST = "[aria-label=Transcript]", "[aria-label=Request]"


@pytest.fixture
def session(store):
    session = store.session(SESSION, user=USER)
    call = {"type": "tool_use", "id": markup("call id"), "name": markup("tool")}
    call["input"] = {markup("argument"): markup("value")}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": markup("result")}
    thinking = {"type": "thinking", "thinking": markup("thinking"), "signature": "x"}
    image = {"type": "image", "source": {"type": "url", "url": markup("url")}}
    session.append({**said(markup("question")), "name": markup("speaker")})
    session.append([said([thinking, call], "assistant"), said([result])])
    session.append([said(markup("answer"), "assistant"), said([image])])
    session.pin(markup("pin"))
    session.note("decision", markup("note"), reason=markup("reason"), sources=[markup("path")])
    session.note(markup("kind")[:60], markup("observation"))
    session.state[markup("key")] = markup("state")
    return session


def in_json(*fields):
    """As markup reads inside JSON, where its quote is escaped."""
    return [json.dumps(markup(field), ensure_ascii=False) for field in fields]


def test_the_list_and_its_search(tab, store, session):
    store.session("other", user="jun").append([said("Hello"), said("제주도에 가요", "assistant")])
    page = tab.open()
    tab.shows_markup("session", "user", "question")
    page.keyboard.press("/")
    page.keyboard.type("제주도\n")
    tab.shows("제주도에 가요", "No session's id")
    page.get_by_label("Search").fill("question")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    tab.shows_markup("question", within="article >> nth=0")
    tab.press(SESSION)
    tab.shows_markup("answer", within=TRANSCRIPT)


def test_the_transcript_has_everything_in_place(tab, session):
    session.fork(markup("fork"), at=3)
    session.replace(session.append(said(markup("old"))), said(markup("new")))
    session.withdraw(session.append(said(markup("withdrawn"), "assistant")))
    for number in range(3):
        session.append([said(f"More {number}"), said("Yes. " * 200, "assistant")])
    session.fold(model=summariser([answer(claim(1, markup("question")))]), keep_turns=1)
    page = tab.open("session", id=SESSION)
    tab.unfold()
    said_fields = ("question", "speaker", "thinking", "tool", "call id", "result", "answer", "url")
    tab.shows_markup(*said_fields, "pin", "note", "reason", "fork", "old", "new", "withdrawn")
    tab.shows(*in_json("argument", "value", "state"), markup("key"), "withdrawn at entry")
    tab.shows("question 한글", within=".event:has-text('summarised by')")
    tab.shows("No request is on record", within=REQUEST)
    expect(page.locator("[data-seq='3'] + .event")).to_contain_text("branches off here")
    tab.press(markup("fork"))
    tab.shows(f"forked from {SESSION}", "all above is shared with")


def test_a_request_by_part_and_what_changed(tab, session):
    tool = {
        "name": "look",
        "description": markup("description"),
        "input_schema": {"type": "object"},
    }
    for system in ("first prompt", "second prompt"):
        session.append(said("And?"))
        session.context("anthropic", system=markup(system), tools=[tool], model=markup("model"))
        session.append(said("So.", "assistant"))
    tab.open("session", id=SESSION)
    tab.unfold()
    fields = ("second prompt", "description", "question", "result", "answer")
    tab.shows_markup(*fields, within=REQUEST)
    tab.shows("The prefix changed", "system prompt changed", "pin 한글", within=REQUEST)
    tab.shows("first prompt", within=".diff .removed >> nth=0")
    tab.shows("second prompt", within=".diff .added >> nth=0")
    tab.shows_markup("model", within=TRANSCRIPT)


def test_the_chart_leads_to_each_change_by_keyboard_and_mouse(tab, store):
    session = store.session("chat")
    converse(session, 3)
    converse(session, 2, system="Be kind. " * 900)
    page = tab.open("session", id="chat")
    tab.shows(f"${session.usage().cost:.4f}", within=".figures")
    slider = page.get_by_role("slider")
    expect(slider.locator(".change")).to_have_count(1)
    for key, turn, verdict in [
        ("Home", 1, "no earlier request"),
        ("ArrowRight", 2, "The prefix held"),
        ("]", 4, "system prompt changed"),
    ]:
        slider.press(key)
        tab.shows(f"Request for turn {turn}", verdict, within=REQUEST)
        tab.shows(f"Turn {turn}", within=".chosen")
    tab.shows("0% cached", "system prompt changed", within=".readout")
    page.reload()
    expect(slider).to_have_attribute("aria-valuenow", "4")
    slider.click(position={"x": 3, "y": 30})
    expect(slider).to_have_attribute("aria-valuenow", "1")
    tab.press("Turn 3")
    tab.shows("Request for turn 3", within=REQUEST)


def test_a_packet_as_drafted_and_as_received(tab, store, session):
    packet = session.handover(
        goal=markup("goal"),
        permissions=tk.Permissions(tools=[markup("allowed")]),
        conditions=[tk.Condition("env", {"name": markup("variable")})],
    )
    store.resume(packet, "next", force=True)
    tab.open("session", id=SESSION, tab="packet")
    tab.shows_markup("question", "pin", "note", "reason", "observation", "path", "session")
    tab.shows(*in_json("key", "state"), "against the log passed")
    tab.open("session", id="next")
    tab.shows(f"resumed from {SESSION}", within=TRANSCRIPT)
    tab.press("Packet")
    tab.shows("was resumed from", markup("goal"), *in_json("allowed", "variable"))


def test_the_record_of_dropped_turns_is_in_the_transcript(tab, store):
    session = store.session("long")
    for number in range(12):
        session.append(said(f"{markup('goal')} {number}. " + "Detail. " * 200))
        session.context("anthropic", policy=tk.Policy(budget=4_000, handover=True))
        session.append(said("Yes.", "assistant"))
    tab.open("session", id="long")
    tab.unfold()
    tab.shows("goal 한글", within=".event:has(.badge:text-is('Reduction')) >> nth=0")


def test_ten_thousand_turns_make_a_small_page(tab, store):
    turns = ([said(f"Question {n}"), said(f"Answer {n}", "assistant")] for n in range(1, 10_001))
    store.session("big").append([message for turn in turns for message in turn])
    page = tab.open("session", id="big")
    tab.shows("Answer 10000", "Request for turn 10,000")
    assert page.locator("*").count() < 2_000
    page.get_by_label("Go to entry").fill("9999")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Question 5000", exact=True)).to_be_in_viewport()
    tab.press("Later page")
    tab.shows("10,001–10,100 of 20,000", "Question 5001")


def test_a_long_result_is_cut_until_it_is_asked_for(tab, store):
    store.session("long").append(said("word " * 5_000 + "the end"))
    page = tab.open("session", id="long")
    expect(page.locator("main")).not_to_contain_text("the end")
    tab.press("Show all 25,007 characters")
    tab.shows("the end")


@pytest.mark.parametrize("id", ["..", "a/b?c#d%20&e=\\", "lone \ud800", "sha256-" + "0" * 64])
def test_any_id_opens(tab, store, id):
    store.session(id, user=id).append(said("Found it."))
    store.memory(id).remember("Likes tea.")
    page = tab.open("session", id=id)
    tab.shows("Found it.")
    page.get_by_title("This user's memory").click()
    tab.shows("Likes tea.")
