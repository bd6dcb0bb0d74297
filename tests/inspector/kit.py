"""A watched browser tab, and things to store with markup in every field."""

import json
from urllib.parse import quote

from playwright.sync_api import expect

import threadkeep as tk
from tests.server.kit import TOKEN, said
from tests.services import programs
from threadkeep._jobs import queue
from threadkeep._storage import clock
from threadkeep.testing import Reply, ScriptedModel, ToolCall

CLAUDE = "anthropic:claude-opus-5"
SYSTEM = "Be brief. " * 620
_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation",
    (event) => console.error("Policy violation:", event.violatedDirective))"""


def markup(field):
    return (
        f"{field} 한글 \"'></p><img class=planted src=x onerror=alert(1)><script>alert(2)</script>"
    )


USER, SESSION = markup("user"), markup("session")


def launch(playwright):
    return playwright.chromium.launch(
        executable_path=programs.chromium_program(),
        env=programs.chromium_environment(),
        args=[
            *("--disable-gpu", "--disable-quic", "--no-proxy-server"),
            # Or it looks up its maker's hosts at every start.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
        ],
    )


class Tab:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.problems, self.requests, self.refusals = [], [], []
        page.add_init_script(_REPORT_VIOLATIONS)
        page.on("console", lambda said: said.type == "error" and self.problems.append(said.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("dialog", lambda dialog: (self.problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, view="sessions", token=TOKEN, **values):
        if self.page.url == "about:blank":
            self.page.goto(f"{self.url}/#token={token}")
            expect(self.page.get_by_role("heading", level=1)).to_be_visible()
        # In the page's addresses, a value is the inside of a JSON string.
        given = {name: json.dumps(str(value))[1:-1] for name, value in values.items()}
        pairs = "&".join(f"{name}={quote(value, safe='')}" for name, value in given.items())
        self.page.goto(f"{self.url}/#/{view}?{pairs}")
        return self.settled()

    def settled(self):
        self.page.evaluate("new Promise((resolve) => setTimeout(resolve))")  # past `hashchange`
        expect(self.page.locator("[aria-busy]")).to_have_count(0)
        return self.page

    def press(self, name, within=None):
        """A button or a link, by the keyboard."""
        within = within or self.page
        options = {"name": name, "exact": True}
        button, link = (within.get_by_role(role, **options) for role in ("button", "link"))
        button.or_(link).first.press("Enter")

    def unfold(self):
        self.settled()
        closed = self.page.locator("details:not([open])")
        while closed.count():
            closed.evaluate_all("(all) => all.forEach((one) => (one.open = true))")
            self.settled()

    def shows(self, *texts, within="main"):
        for text in texts:
            expect(self.page.locator(within)).to_contain_text(text, use_inner_text=True)
        assert not self.page.locator(".planted, body script").count()

    def shows_markup(self, *fields, within="main"):
        self.shows(*map(markup, fields), within=within)

    def require_clean(self):
        """`refusals` lists the failed requests that a test means to cause, which Chromium logs."""
        meant = [p for p in self.problems if any(word in p for word in self.refusals)]
        assert [problem for problem in self.problems if problem not in meant] == []
        assert all(url.startswith(f"{self.url}/") for url in self.requests)
        assert not any(TOKEN in url.partition("#")[0] for url in self.requests)


def converse(session, turns, *, name=CLAUDE, system=SYSTEM, budget=50_000):
    """An agent's turns, whose replies carry the emulator's usage."""
    model = ScriptedModel(lambda request: "Noted. " * 40, name=name)
    agent = tk.Agent(model, system=system, policy=tk.Policy(budget=budget, recall=0))
    for number in range(turns):
        agent.run(session, f"Question {number}. " + "Some detail. " * 60)
    return model


class Clock:
    """The log and the emulated cache go by it. It starts `days` ago, and `talk` moves it on."""

    def __init__(self, monkeypatch, days=0):
        self.seconds, now = -days * 86_400, clock.now
        monkeypatch.setattr(clock, "now", lambda: now() + self.seconds * clock.SECOND)
        self._models = {}

    def talk(self, session, turns=1, *, minutes=0, name=CLAUDE, system=SYSTEM, text=None, **policy):
        self.seconds += minutes * 60
        made = ScriptedModel(lambda _: "Noted.", name=name, clock=lambda: self.seconds)
        model = self._models.setdefault((session.id, name), made)
        agent = tk.Agent(model, system=system, policy=tk.Policy(**policy))
        for _ in range(turns):
            agent.run(session, text or "Some detail. " * 60)
        return session.turns()[-1]


def billed(text, tokens, output=10):
    """A response as Anthropic gives it."""
    usage = {"input_tokens": tokens, "output_tokens": output}
    response = {"id": text, "type": "message", "model": "claude-opus-5", "usage": usage}
    return (
        response | said([{"type": "text", "text": text}], "assistant") | {"stop_reason": "end_turn"}
    )


def confirm(tab, verb, typed=None):
    dialog = tab.page.get_by_role("dialog")
    if typed is not None:
        dialog.get_by_role("textbox").fill(typed)
    tab.press(verb, dialog)
    expect(dialog).to_have_count(0)


def ask_for_approval(session, **arguments):
    """Returns the agent, and the list of the arguments that its tool ran with."""
    ran = []

    def refund(order: str, amount: int) -> str:
        ran.append((order, amount))
        return "refunded"

    script = [Reply(calls=[ToolCall("refund", arguments)]), "Done."]
    agent = tk.Agent(ScriptedModel(script), tools=[tk.tool(refund, approval=True)])
    agent.run(session, "Please refund it.")
    return agent, ran


def fail_a_job(session, error, kind="learn"):
    """Stored as the worker leaves it after the last attempt."""
    slot = queue.JobSlot(session._log.db, kind, session._log.key)
    spent = queue.Job(0, 0, attempts=queue.MOST_ATTEMPTS)
    assert slot.db.commit(slot.swap(slot.read(), queue._after_failure(spent, error)))
