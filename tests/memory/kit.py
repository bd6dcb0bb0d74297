"""Messages, and a model that learns by rote."""

import json
import re

import threadkeep as tk
from threadkeep.testing import ScriptedModel

ROOMY = tk.Policy(budget=20_000, recall=1_000)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def tool_use(name, result, *, id="call_1", failed=False, **arguments):
    call = {"type": "tool_use", "id": id, "name": name, "input": arguments}
    answer = {"type": "tool_result", "tool_use_id": id, "content": result, "is_error": failed}
    return [assistant([call]), user([answer])]


def texts(found):
    return [one.text for one in found]


def sent(session, policy=ROOMY):
    return json.dumps(session.context("anthropic", policy=policy).request, ensure_ascii=False)


def ask(store, text, *, name="mina", id="asking", policy=ROOMY):
    session = store.session(id, user=name)
    session.append(user(text))
    return sent(session, policy)


def lesson(quote, text=None, **fields):
    return {"kind": "fact", "by": "user", "quote": quote, "text": text or quote} | fields


class Pupil:
    """Proposes each lesson from every entry that holds its quote, true to its source or not."""

    def __init__(self, *lessons, judge=None, refuses=(), replaces=False, forgets=(), about=""):
        """The check of meaning fails the texts in `refuses`, and says `replaces` of a retirement
        on another topic. `forgets` are the quotes taken for requests to forget, and `about` is a
        pattern for the items that those are then taken to mean."""
        self.lessons = list(lessons)
        self.refuses, self.replaces, self.forgets, self.about = refuses, replaces, forgets, about
        self.checked, self.offered = [], []
        self.judge = judge or always("supersede")
        self.shown, self.judged, self.systems = [], [], []
        self.model = ScriptedModel(self.answer, name="openai-chat:gpt-5.6")

    def answer(self, request):
        system, prompt = (message["content"] for message in request.body["messages"])
        lines = [json.loads(line) for line in prompt.split("\n") if line.startswith("{")]
        if system.startswith("You check claims"):
            self.checked.append(lines)
            return json.dumps({"verdicts": [self.verdict(one) for one in lines if "claim" in one]})
        if system.startswith("A user may have asked"):
            self.offered.append(lines)
            told = {one["item"]: str(one.values()) for one in lines[1:]}
            items = [n for n, text in told.items() if re.search(self.about, text, re.I)]
            return json.dumps({"asked": bool(self.about), "items": items})
        if "compare_with" in system:
            self.judged.append(lines)
            return json.dumps({"decisions": self.judge(lines)})
        self.shown.append(lines)
        self.systems.append(system)
        found = [
            {"entries": [line["entry"]]} | one
            for line in lines
            for one in self.lessons
            if one["quote"] in line.get("text", "")
        ]
        forget = [
            {"entry": line["entry"], "quote": quote, "subject": quote}
            | {"cues": self.about.split("|")}
            for line in lines
            for quote in self.forgets
            if quote in line.get("text", "")
        ]
        return json.dumps({"memories": found, "forget": forget})

    def verdict(self, line):
        is_fine = line["text"] not in self.refuses and (self.replaces or "replaces" not in line)
        return {"claim": line["claim"], "supported": is_fine}


def always(action, text=""):
    def judge(lines):
        asked = [line for line in lines if "compare_with" in line]
        return [
            {"new": line["number"], "action": action, "old": line["compare_with"], "text": text}
            for line in asked
        ]

    return judge


def teach(store, pupil, *messages, at=None, id="chat", **settings):
    """Add the messages to a session of Mina's, and learn from it now."""
    given = [user(one) if isinstance(one, str) else one for one in messages]
    store.session(id, user="mina").append(given, at=at)
    return store.memory("mina").learn(id, model=pupil.model, learning=tk.Learning(**settings))
