"""The questions that people bring to the page, each followed to its answer in Chromium.

With --all, each is asked on a phone too.
"""

import re
import unicodedata

import pytest
from playwright.sync_api import expect

import threadkeep as tk
from tests.inspector.kit import (
    SYSTEM,
    Tab,
    ask_for_approval,
    billed,
    confirm,
    converse,
    fail_a_job,
    markup,
)
from tests.memory.kit import Pupil, lesson, tool_use
from tests.server.kit import Threaded, ok, said
from tests.waiting import until
from threadkeep.testing import LoopbackServer

REQUEST, TRANSCRIPT = "[aria-label=Request]", "[aria-label=Transcript]"
PHONE = {"viewport": {"width": 375, "height": 720}, "is_mobile": True, "has_touch": True}
GONE = "This request can no longer be rebuilt"


@pytest.fixture(params=[{}, pytest.param(PHONE, marks=pytest.mark.slow)], ids=["desktop", "phone"])
def screen(request):
    return request.param


def hurry(tab):
    """Shorten the page's pause between two looks at the server."""
    tab.page.add_init_script("""{ const usual = setTimeout;
        window.setTimeout = (run, ms) => usual(run, ms === 2000 ? 200 : ms) }""")
    return tab


def cells(page, title):
    return page.get_by_role("region", name=title).locator("tbody tr")


def submit(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def test_spend_opens_first_and_leads_to_the_turns(tab, store, clock):
    dear = store.session("dear", user=markup("user"), app=markup("app"))
    dear.describe(title=markup("title"))
    clock.talk(dear, 2)
    late = [clock.talk(dear, minutes=minutes) for minutes in (45, 1_500)]
    gone = store.session("gone", user="jun")
    clock.talk(gone)
    clock.talk(gone, system="Be kind. " + SYSTEM)
    store.delete("gone")
    store.session("gone", user="jun")

    page = tab.open("")
    tab.shows(f"${store.usage()[0].cost:.2f}", "6 calls", within=".tiles")
    tab.shows_markup("user", "app", "title")
    expect(cells(page, "By day")).to_have_count(len(store.usage(by="day")))
    expect(cells(page, "Why the cache")).to_contain_text(["had expired", "system prompt changed"])
    expect(cells(page, "Dearest sessions")).to_contain_text(["title", "deleted"])
    expect(page.get_by_role("link", name="gone")).to_have_count(0)
    tab.press("No app")
    expect(cells(page, "Dearest calls")).to_have_count(2)
    page.go_back()
    page.locator(".days a").first.click()
    expect(cells(page, "Dearest calls")).to_have_count(store.usage(by="day")[0].calls)
    page.go_back()
    tab.press("The cache had expired")
    expect(cells(page, "Dearest misses")).to_have_count(2)
    tab.press(markup("title"))
    tab.shows("Request for turn 4", "The cache had expired", "1,500.0 minutes", within=REQUEST)
    tab.shows(f"the miss cost ${late[1].miss_cost:.4f}", within=REQUEST)
    expect(page.locator(REQUEST)).not_to_contain_text("The prefix held")
    tab.shows_markup("title", "app", within=".session-head")


def test_a_sentence_is_found_among_everyone_and_nobody(tab, store):
    filler = [said(f"Filler {number}") for number in range(150)]
    store.session("imported").append([said("Hello"), said("My parcel (x) is late."), *filler])
    for number in range(25):
        store.session(f"s{number}", user=f"u{number}").append(said("Late? Is my (x) parcel here?"))
    page = tab.open(q="my parcel (x) is late")
    expect(page.locator("article")).to_have_count(1)
    expect(page.locator("article mark")).to_have_text("My parcel (x) is late")
    tab.press("Find the words in any order")
    expect(page.locator("article")).to_have_count(21)
    tab.press("Show more")
    expect(page.locator("article")).to_have_count(27)
    tab.press("imported", page.locator("article").first)
    expect(page.locator(".chosen mark")).to_have_text("My parcel (x) is late")
    page.go_back()
    expect(page.locator("article")).to_have_count(27)


def test_a_hit_is_marked_and_in_view_wherever_it_stands(tab, session):
    spelled_apart = unicodedata.normalize("NFD", "파란 우산")
    filler = "Some filler.\n" * 400
    session.append([said(filler + 'A "buried" Straße'), *tool_use("df", filler + "E4711")])
    session.append([said(f"{spelled_apart}을 잃었어요"), said("Redacted later", "assistant")])
    session.replace(session.head, said("It\u2019s new", "assistant"))
    session.append(said(filler))
    marks = {'a "buried" strasse': "A", "e4711": "E4711", "파란 우산": spelled_apart}
    for query, marked in (marks | {"it's new": "It\u2019s new"}).items():
        page = tab.open(q=query)
        expect(page.locator("article mark", has_text=marked).first).to_be_visible()
        tab.press("test", page.locator("article"))
        tab.shows("No request is on record")
        expect(page.locator(".chosen :is(.text, pre) > mark").first).to_be_in_viewport()


def test_no_turn_that_read_nothing_from_the_cache_looks_well(tab, store, clock):
    for id, told, options in [
        ("short", "Nothing was read from the cache", {"system": "Hi", "text": "Hi"}),
        ("unmarked", "The cache had expired", {"name": "openai-chat:gpt-4o"}),
    ]:
        for minutes in (0, 45):
            clock.talk(store.session(id), minutes=minutes, **options)
        page = tab.open("session", id=id)
        tab.shows(told, within=REQUEST)
        expect(page.locator(".callout:not(.warn)")).to_have_count(0)


def test_a_packet_links_to_the_message_itself_and_never_to_a_namesake(tab, store):
    with tk.open(":memory:") as elsewhere:
        origin = elsewhere.session("chat", user="mina")
        origin.append([said("Book the ferry."), said("Yes.", "assistant")])
        store.resume(origin.handover(), "next", force=True)
    store.session("chat", user="jun").append([said("Find a hotel."), said("Yes.", "assistant")])
    page = tab.open("session", id="chat", tab="packet")
    tab.press("chat #1")
    tab.shows("Find a hotel.", within=".chosen")
    tab.open("session", id="next", tab="packet")
    tab.shows("Book the ferry.", "chat #1")
    expect(page.get_by_role("link", name="chat")).to_have_count(0)


def test_a_message_that_came_while_the_model_wrote_is_not_shown_as_sent(tab, session):
    session.append(said("First question"))
    session.context("anthropic")
    session.append(said("Afterthought"))
    session.append(said("Answer", "assistant"))
    page = tab.open("session", id="test")
    tab.shows("First question", within=REQUEST)
    expect(page.locator(REQUEST)).not_to_contain_text("Afterthought")


def test_a_request_that_was_forgotten_or_pruned_is_not_made_up(tab, store, clock):
    fact = store.memory("mina").remember("Drinks oolong.")
    chat, long = store.session("chat", user="mina"), store.session("long")
    cached = clock.talk(chat, 2)
    store.memory("mina").forget(fact.id)
    early = clock.talk(long, 2, budget=4_500)
    clock.talk(long, 8, budget=4_500, text="More detail. " * 200)
    for session, turn in ((chat, cached), (long, early)):
        if session is long:
            store.prune(keep=4)
        page = tab.open("session", id=session.id, at=turn.seq)
        tab.shows("Request for turn 2", GONE, within=REQUEST)
        expect(page.locator(f"{REQUEST} .callout")).to_have_count(0)


def test_the_tallest_bar_is_the_dearest_turn(tab, session):
    turns = ([said("And?"), billed(f"Answer {n}", 900 if n == 302 else 500)] for n in range(1, 601))
    session.append([message for turn in turns for message in turn])
    page = tab.open("session", id="test")
    box = page.get_by_role("slider").bounding_box()
    place = {"x": box["width"] * 301.5 / 600 + 2, "y": box["height"] - 8}
    page.get_by_role("slider").click(position=place)
    tab.shows("Answer 302", within=".chosen")
    submit(page, "Go to turn", "77")
    tab.shows("Answer 77", within=".chosen")
    tab.press("Dearest turn")
    tab.shows("Request for turn 302", within=REQUEST)


def test_a_session_is_followed_and_its_link_stays_true(tab, session):
    page = hurry(tab).open("session", id="test")
    converse(session, 1)
    tab.shows("Request for turn 1", "Question 0")
    link = page.url
    page.locator(".event summary").first.click()
    converse(session, 1)
    tab.shows("Request for turn 2")
    expect(page.locator(".event details[open]")).to_have_count(1)
    page.goto(link)
    page.reload()
    tab.shows("Request for turn 1")
    converse(session, 1)
    tab.shows("Turns 1 to 3", "Request for turn 1")
    tab.press("Follow live")
    tab.shows("Request for turn 3")
    session.describe(title="제주 여행")
    tab.shows("제주 여행", within="h1")


def test_reading_back_ends_following_and_survives_going_back(tab, session):
    session.append([one for n in range(90) for one in (said("And?"), billed(f"Answer {n}", 9))])
    page = tab.open("session", id="test")
    entries, follow = page.get_by_label("Entries"), page.get_by_role("button", name="Follow live")
    for read_back in (lambda: entries.press("Home"), lambda: tab.press("Earlier page")):
        expect(follow).to_have_attribute("aria-pressed", "true")
        read_back()
        expect(follow).to_have_attribute("aria-pressed", "false")
        tab.press("Follow live")
    tab.press("First page")
    tab.shows("1\u2013100", within=TRANSCRIPT)
    tab.settled()
    entries.evaluate("(list) => (list.scrollTop = 900)")
    until(lambda: page.evaluate("history.state?.transcript?.top") == 900)
    tab.press("Jobs")
    tab.shows("The queue is empty")
    page.go_back()
    tab.shows("1\u2013100", "Request for turn 90")
    expect(page.locator("[data-seq='1']")).not_to_be_in_viewport()
    assert entries.evaluate("(list) => list.scrollTop") == pytest.approx(900, abs=50)


@pytest.mark.parametrize("record_only", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_conversation_through_the_gateway_is_followed(browser, screen, store, record_only):
    settings = {"record_only": record_only, "trusts_loopback": True}
    with (
        LoopbackServer(lambda _: "Noted.") as provider,
        Threaded(store, upstreams={"anthropic": provider.url}, **settings) as site,
        browser.new_context(**screen) as context,
    ):

        def send(*texts):
            messages = [said(text, ["user", "assistant"][n % 2]) for n, text in enumerate(texts)]
            body = {"model": "claude-opus-5", "max_tokens": 99, "messages": messages}
            headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}
            ok(site.client(headers=headers).post("/anthropic/v1/messages", json=body))

        tab = hurry(Tab(context.new_page(), site.url))
        tab.open()
        send("First")
        tab.page.locator("tbody a").first.click()
        tab.shows("Request for turn 1")
        send("First", "Noted.", "Second")
        tab.shows("Request for turn 2", "Second", within=REQUEST)
        send("First", "Noted.", "Edited")
        tab.page.locator(".session-head [role=status] a").click()
        tab.shows("Edited", within=TRANSCRIPT)
        tab.require_clean()


def test_going_back_keeps_the_list_the_scroll_and_the_turn(tab, store):
    converse(store.session("oldest"), 2)
    for number in range(60):
        store.session(f"s{number}")
    page = tab.open()
    tab.press("Show more")
    oldest = page.get_by_role("link", name="oldest")
    oldest.click()
    tab.press("Turn 1")
    tab.press("Packet")
    tab.shows("would hand over")
    page.go_back()
    tab.shows("Request for turn 1")
    page.go_back()
    expect(oldest).to_be_in_viewport()


def test_trying_again_restores_the_whole_page(tab, session):
    converse(session, 2)
    page = tab.open()
    tab.refusals.append("ERR_FAILED")
    parts = re.compile("/(turns|transcript)")
    page.route(parts, lambda route: route.abort())
    tab.open("session", id="test")
    page.unroute(parts)
    tab.press("Try again")
    tab.shows("Turns 1 to 2", "Request for turn 2")
    tab.shows("Turn 2", within=".chosen")


def test_a_hit_is_corrected_marked_and_forgotten(tab, store):
    memory = store.memory("mina")
    memory.remember("Always answer briefly.", kind="procedure")
    memory.remember("Drinks oolong.")
    store.session("old", user="mina").append(said("My kettle is red."))
    page = tab.open("memory", user="mina", tab="recall", q="kettle")
    tab.shows("answer briefly", "kettle is red", within="[aria-label='Given to the model']")
    tab.press("Correct", page.locator("article", has_text="oolong"))
    confirm(tab, "Save", "Drinks sencha.")
    tab.shows("corrected by the application")
    tab.unfold()
    tab.shows("Drinks oolong.", within="article:has-text('sencha') ul.lines >> nth=0")
    expect(page.locator("q")).to_have_count(0)
    tab.press("Forget", page.locator("article", has_text="kettle"))
    confirm(tab, "Forget")
    expect(page.locator("main")).not_to_contain_text("kettle is red")
    assert memory.recall("kettle", kinds=["message"]) == []


def test_forgetting_names_and_removes_the_summary_that_shares_it(tab, store):
    quote, memory = "I am allergic to peanuts", store.memory("mina")
    store.session("s", user="mina").append(said(quote))
    summary = lesson(quote, "Talked of being allergic to peanuts", kind="summary")
    pupil = Pupil(lesson(quote), summary, judge=lambda lines: [])
    memory.learn("s", model=pupil.model)
    memory.remember("Drinks oolong.")
    page = tab.open("memory", user="mina")
    submit(page, "Filter", "PEANUT")
    expect(page.locator("article")).to_have_count(2)
    tab.press("Forget", page.locator("article:has(.badge:text-is('fact'))"))
    tab.shows("go too", "Summary: Talked of", within="dialog")
    assert len(memory.list()) == 3
    confirm(tab, "Forget")
    expect(page.locator("article")).to_have_text(["Forgotten."] * 2)
    page.get_by_label("User", exact=True).fill("jun")
    expect(page.get_by_role("button", name="Erase user…")).to_be_disabled()


def test_memory_points_to_its_apps_and_is_filtered_as_the_search_compares(tab, store):
    store.session("chat", user="민아", app="상담")
    for text in (unicodedata.normalize("NFD", "호두 알레르기"), "녹차를 마신다"):
        store.memory("민아", app="상담").remember(text)
    page = tab.open("memory")
    tab.shows("only their memory outside any app")
    tab.press("App: 상담")
    expect(page.locator("article")).to_have_count(2)
    submit(page, "Filter", "호두")
    expect(page.locator("article:has(mark)")).to_have_count(1)


def test_a_failed_job_is_retried_and_a_missing_worker_is_named(clock, tab, store, session):
    fail_a_job(session, markup("error"))
    hurry(tab).open("jobs")
    tab.shows("1 failed", "jobs --retry --store ", markup("error"))
    tab.press("Retry failed jobs")
    tab.shows("0 failed", "1 waiting")
    expect(tab.page.locator(".callout")).to_have_count(0)
    clock.seconds += 60
    tab.shows("No worker is running", "threadkeep worker --store ")


def test_approvals_come_in_order_and_none_moves_by_itself(tab, store):
    def ask(user):
        ask_for_approval(store.session(f"of-{user[0]}", user=user), order="A", amount=5)

    users = ["zoe", "amy", "mina", "jun"]
    for user in users[:3]:
        ask(user)
    cards = hurry(tab).open("approvals").get_by_role("article")
    place = cards.nth(1).bounding_box()
    store.session("of-z").deny(store.pending()[0])
    ask(users[3])
    expect(cards).to_contain_text(users)
    expect(cards.first.get_by_role("button", name="Approve")).to_be_disabled()
    assert cards.nth(1).bounding_box() == place


def test_a_user_is_offered_only_what_their_token_may_do(tab, site, store):
    ask_for_approval(store.session("hers", user="mina"), order="A", amount=5)
    store.session("about-her", user="mina", private=True).append(said("Please refund it."))
    store.memory("mina").remember("Always answer briefly.", kind="procedure")
    page = tab.open("approvals", token=site.token("mina"))
    expect(page.locator("article button")).to_have_text(["Deny…"])
    tab.open("memory")
    expect(page.locator("article button")).to_have_text(["Forget"])
    tab.open(q="refund")
    expect(page.locator("article")).to_contain_text(["hers"])
    expect(page.locator("main")).not_to_contain_text("about-her")


@pytest.mark.parametrize("screen", [PHONE], ids=["phone"])
def test_nothing_is_cut_off_on_a_phone(tab, store, clock):
    session = store.session("a-long-id-" * 8, user="someone@example.com", app="support")
    clock.talk(session)
    late = clock.talk(session, minutes=45)
    fail_a_job(session, "ModelError: " + "long " * 30)
    ask_for_approval(store.session("refund", user="mina"), order="A" * 80, amount=5)
    too_wide = """(all) => all.filter((one) => one.scrollWidth > one.clientWidth + 1)
        .map((one) => one.tagName + one.className)"""
    views = [(name, {}) for name in ("spend", "sessions", "memory", "approvals", "jobs")]
    for view, values in [*views, ("spend", {"only": "{}"}), ("session", {"id": session.id})]:
        page = tab.open(view, **values)
        boxes = page.locator("html, main, .card, .pane-head, .readout, .cause")
        assert boxes.evaluate_all(too_wide) == [], view
    tab.shows(f"${late.cost:.4f}", "45.0 minutes passed", within=".readout")
