"""Scripted summarisers, and a chat to run them on."""

import json
import re

import threadkeep as tk
from tests.histories import assistant, quarter, texts, user
from threadkeep._rules import violations
from threadkeep.testing import ScriptedModel

POLICY = tk.Policy(budget=1500, count_tokens=quarter, recall=0)


def offered(request):
    """The (entry, source, text) of each message that a summariser was given."""
    prompt = "\n".join(texts(request.body["messages"]))
    found = re.findall(r"^\[(\d+)\] (user|assistant|tool): (.*)$", prompt, re.MULTILINE)
    return [(int(seq), source, text) for seq, source, text in found]


def claim(seq, quote, text="", source="user", section="Requests"):
    return {"section": section, "source": source, "entries": [seq], "quote": quote, "text": text}


def answer(*claims):
    return json.dumps({"claims": claims})


def first_sentences(request):
    """Quotes the opening of the first and the last thing that the user said."""
    said = [(seq, text) for seq, source, text in offered(request) if source == "user"]
    return answer(*(claim(seq, text.split(".")[0][:80]) for seq, text in said[:1] + said[-1:]))


def judged(request):
    """The claims that a request asks to have checked, if it is such a request."""
    prompt = "\n".join(texts(request.body["messages"]))
    if "Summary so far:" in prompt:
        return []
    return [json.loads(line) for line in re.findall(r'^\{"claim":.*$', prompt, re.MULTILINE)]


def verdicts(*supported):
    found = [{"claim": n, "supported": one} for n, one in enumerate(supported, 1)]
    return json.dumps({"verdicts": found})


def summariser(script=first_sentences, supports=lambda claim: True, **options):
    """Answers from the script, and in the check of meaning, as `supports` says."""
    steps = None if callable(script) else iter(script)

    def reply(request):
        if claims := judged(request):
            return verdicts(*map(supports, claims))
        return script(request) if steps is None else next(steps)

    return ScriptedModel(reply, **options)


def turn(n):
    return [user(f"Question number {n}. " + "Some detail. " * 15), assistant(f"Answer {n}. " * 10)]


def turns(session, count, start=0):
    session.append([message for n in range(start, start + count) for message in turn(n)])


def shown(session, policy=POLICY, format="anthropic"):
    """The words of the next request, which has to be valid and fit."""
    context = session.context(format, system="Be brief.", policy=policy)
    assert violations(format, context.request) == []
    assert context.tokens <= policy.budget
    assert "threadkeep:" not in repr(context.request.get("system"))
    return "\n".join(texts(context.request))
