"""Signing in, themes, the keyboard, the empty, loading and error states, and `threadkeep ui`."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import threadkeep as tk
from tests.inspector.kit import Tab, converse, fail_a_job
from tests.server.kit import TOKEN, said
from tests.waiting import until


def test_signing_in_and_out(tab, site, store):
    store.session("hers", user="mina")
    store.session("his", user="jun")
    page = tab.page
    page.goto(tab.url)
    tab.refusals.append("401")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("wrong, expired or revoked")
    page.keyboard.type(f"Bearer {site.token('mina')}\n")
    expect(page.locator("tbody tr")).to_have_text([re.compile("hers")])
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(3)
    tab.press("Sign out")
    page.reload()
    tab.shows("Sign in")


def test_the_token_leaves_the_address_and_the_log(tab, caplog):
    caplog.set_level("DEBUG", "threadkeep")
    tab.page.goto(f"{tab.url}/#token={TOKEN}")
    tab.shows("No model calls")
    assert tab.page.url == f"{tab.url}/#/spend"
    assert "/inspector/spend" in caplog.text and TOKEN not in caplog.text


def test_empty_states(tab, store):
    empty = {"sessions": "No sessions", "memory": "Choose a", "jobs": "is empty", "x": "no such"}
    for view, text in empty.items():
        tab.open(view)
        tab.shows(text)
    store.session("new", user="mina")
    tab.open("session", id="new")
    tab.shows("This session is empty", "No reply yet")
    tab.open("memory")
    tab.shows("No memories")


def test_loading_and_failing_and_trying_again(tab, store):
    page, held = tab.open(), []
    tab.refusals += ["404", "ERR_FAILED"]
    page.route("**/v1/pending", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/pending"):
        tab.press("Approvals")
    tab.shows("Loading…")
    until(lambda: page.title() and held)[0].abort()
    tab.shows("The server does not answer")
    tab.press("Try again")
    tab.shows("Nothing waits")
    tab.open("session", id="missing")
    tab.shows("There is no such session")


def test_the_theme_follows_the_system_until_one_is_chosen(tab):
    page = tab.open()
    light, dark = "rgb(245, 246, 247)", "rgb(16, 19, 22)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    tab.press("Light theme")
    page.reload()
    tab.shows("Sessions")
    expect(page.locator("body")).to_have_css("background-color", light)


def test_tab_reaches_every_control_with_a_visible_ring(tab, session):
    converse(session, 2)
    page = tab.open("session", id="test")
    controls = page.locator(":is(a, button, input, summary, [role=slider]):visible")
    controls.evaluate_all("(all) => all.forEach((one) => one.classList.add('unreached'))")
    page.get_by_role("link", name="Sessions").first.focus()
    page.keyboard.press("Shift+Tab")
    visit = """() => { const at = document.activeElement;
        if (getComputedStyle(at).outlineStyle === "solid") at.classList.remove("unreached") }"""
    for _ in range(controls.count() + 2):  # the two panes take the focus too, to scroll
        page.evaluate(visit)
        page.keyboard.press("Tab")
    assert controls.count() > 15
    expect(page.locator(".unreached")).to_have_count(0)


def test_the_policy_refuses_markup_and_the_tests_would_notice(tab):
    page = tab.open()
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>x</b>'")
    until(lambda: page.title() and any("Policy violation" in one for one in tab.problems))
    with pytest.raises(AssertionError):
        tab.require_clean()
    tab.refusals += ["TrustedHTML", "Policy violation"]


def test_the_ui_command_opens_a_browser_without_showing_it_the_token(browser, tmp_path):
    with tk.open(tmp_path / "a.db") as store:
        store.session("first").append(said("안녕하세요"))
        fail_a_job(store.session("first"), "No key.")
    opener, opened = tmp_path / "opener", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" > "{opened}"\n')
    opener.chmod(0o700)
    command = [sys.executable, "-m", "threadkeep", "ui", "--json", "--store", tmp_path / "a.db"]
    env = os.environ | {"BROWSER": str(opener)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        try:
            url, _, token = json.loads(process.stdout.readline())["url"].partition("/#token=")
            given = until(lambda: opened.exists() and opened.read_text().strip())
            assert url.startswith("http://127.0.0.1:") and token not in given
            with browser.new_context() as context:
                tab = Tab(context.new_page(), url)
                tab.page.goto(given)
                tab.press("Sessions")
                tab.shows("안녕하세요")
                tab.press("Jobs")
                tab.shows(f"jobs --retry --store {shlex.quote(str(tmp_path / 'a.db'))}")
                assert tab.problems == []
        finally:
            process.terminate()
    assert process.returncode == 0
