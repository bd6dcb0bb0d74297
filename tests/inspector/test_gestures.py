"""One gesture decides one thing, with Chromium's own mouse and keyboard events."""

import pytest
from playwright.sync_api import expect

from tests.inspector.kit import ask_for_approval
from tests.memory.kit import Pupil, lesson
from tests.server.kit import said


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_twice(tab, name, gap, counted=False, within=None):
    """`counted` is whether the system reports the second click as part of a double click."""
    mouse = tab.page.mouse
    x, y = centre((within or tab.page).get_by_role("button", name=name, exact=True).first)
    mouse.click(x, y)
    tab.page.wait_for_timeout(gap)
    mouse.move(x + 1, y + 1)
    mouse.down(click_count=1 + counted)
    mouse.up(click_count=1 + counted)
    tab.page.wait_for_timeout(300)  # for a second decision to arrive, if one was made
    tab.settled()


def decisions(tab):
    return [url for url in tab.requests if url.endswith(("/approve", "/deny", "/settle"))]


@pytest.fixture
def inbox(tab, store):
    for number in range(3):
        ask_for_approval(store.session(f"s{number}", user="mina"), order=f"A{number}", amount=5)
    return tab.open("approvals")


@pytest.mark.parametrize(("gap", "counted"), [(120, False), (300, False), (200, True), (900, True)])
def test_a_double_click_approves_one_call(tab, store, inbox, gap, counted):
    click_twice(tab, "Approve", gap, counted)
    assert len(decisions(tab)) == 1 and len(store.pending()) == 2
    inbox.get_by_role("button", name="Approve").first.click()
    expect(inbox.get_by_role("article")).to_have_count(1)


@pytest.mark.parametrize("verb", ["Approve", "Deny"])
def test_a_double_click_decides_one_procedure(tab, store, verb):
    rules = ["Always answer briefly", "Never mention prices"]
    store.session("s", user="mina").append(said(". ".join(rules)))
    pupil = Pupil(*(lesson(rule, kind="procedure") for rule in rules), judge=lambda lines: [])
    store.memory("mina").learn("s", model=pupil.model)
    tab.open("memory", user="mina", tab="procedures")
    click_twice(tab, verb, 300)
    assert len(decisions(tab)) == len(store.memory("mina").proposals()) == 1


def test_a_double_click_in_a_dialog_presses_nothing_behind_it(tab, store, inbox):
    tab.press("Deny…")
    dialog = inbox.get_by_role("dialog")
    # As some window size would: the dialog's button lies over an Approve.
    x, y = centre(inbox.get_by_role("button", name="Approve").first)
    over_x, over_y = centre(dialog.get_by_role("button", name="Deny"))
    dialog.evaluate("(one, by) => (one.style.translate = by)", f"{x - over_x}px {y - over_y}px")
    click_twice(tab, "Deny", 300, within=dialog)
    assert len(decisions(tab)) == 1 and len(store.pending()) == 2


def test_a_held_key_does_not_answer_the_dialog_that_it_opened(tab, inbox):
    inbox.get_by_role("button", name="Deny…").first.focus()
    for _ in range(5):
        inbox.keyboard.down("Enter")
        inbox.wait_for_timeout(40)
    inbox.keyboard.up("Enter")
    assert decisions(tab) == []
    inbox.keyboard.press("Enter")
    expect(inbox.get_by_role("article")).to_have_count(2)
