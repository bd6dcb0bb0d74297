"""Replies that no provider should send."""

import itertools
import json
from dataclasses import dataclass

import pytest

import threadkeep as tk
from tests.fuzz.kit import garbled, mutated, rounds
from threadkeep._agent.subagents.results import ResultFormat
from threadkeep._models.runtime import SyncRuntime, run_sync
from threadkeep._models.structured import ask
from threadkeep.testing import Reply, ScriptedModel, ToolCall

FORMATS = ["anthropic", "converse", "gemini", "openai-chat", "openai-responses"]
REPLY = Reply("Let me see.", [ToolCall("look", {"what": "it"})], thinking="Hm.")


def look(what: str):
    return what


def tampered(format, change):
    """A model whose first reply, whole or as a list of events, passes through `change`."""
    model = ScriptedModel(
        lambda request: REPLY if len(model.requests) == 1 else "Ok.", format=format
    )
    send, events = model._connection.send, model._connection.events

    def first(value):
        return change(value) if len(model.requests) == 1 else value

    model._connection.send = lambda *given: first(send(*given))
    model._connection.events = lambda sent: (event for event in first(list(events(sent))))
    return model


def same_kind(value, rng):
    """Connections give an object, or a series of them."""
    while True:
        bad = mutated(value, rng)
        if type(bad) is type(value) and (type(bad) is dict or {*map(type, bad)} <= {dict}):
            return bad


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_a_changed_reply_leaves_a_session_that_can_be_read(
    store, findings, format, streaming, monkeypatch
):
    monkeypatch.setattr("threadkeep._agent.loop._DAMAGED_REPLY_PAUSES", (0, 0))
    answered = 0
    for number, rng in enumerate(rounds(30)):
        session = store.session(f"s{number}")
        model = tampered(format, lambda value, rng=rng: same_kind(value, rng))
        agent = tk.Agent(model, tools=[look])
        with findings.watching(number):
            for event in agent.stream(session, "Go.") if streaming else [agent.run(session, "Go.")]:
                assert isinstance(event.text, str)
            answered += event.text == "Ok."
        with findings.watching(number):
            session.usage()
        session.entries()
    findings.require_none()
    assert answered


@dataclass
class Fix:
    changed: list[str]
    score: float


def test_a_changed_answer_is_read_or_refused(findings):
    value, format = {"changed": ["a.py", "b.py"], "score": 0.5}, ResultFormat(Fix)
    readers = [lambda t: json.loads(format.check(t)), lambda t: vars(answer(t, Fix).value)]
    wrappings = ["%s", "Here: %s.", "```json\n%s\n```", "<think>{</think>%s"]
    for read, wrapping in itertools.product(readers, wrappings):
        assert read(wrapping % json.dumps(value)) == value
        with pytest.raises(tk.ThreadkeepError):
            read(wrapping % json.dumps({**value, "score": "high"}))
    for rng in rounds(150):
        text = json.dumps(changed := mutated(value, rng)).encode()
        if is_garbled := rng.random() < 0.5:
            text = garbled(text, rng)
        text = rng.choice(wrappings) % text.decode(errors="replace")
        for read in readers:
            got = None
            with findings.watching(text):
                got = read(text)
            assert got is None or is_a_fix(got), text
            if is_a_fix(changed) and not is_garbled:
                assert got == {**changed, "score": float(changed["score"])}, text
    findings.require_none()


def is_a_fix(value):
    match value:
        case {"changed": list(paths), "score": score}:
            return type(score) in (int, float) and all(isinstance(path, str) for path in paths)
    return False


def answer(text, output):
    model = ScriptedModel([text], max_output=150_000, window=10**6)
    return run_sync(ask(SyncRuntime(), model, system="", user="Go.", output=output))


@pytest.mark.parametrize(
    "text",
    [
        '{"a":' * 40_000,
        '{"a":' * 900 + "1" + "}" * 900,
        '{"a"} ' * 60_000,
        '{"a' + '\\"' * 100_000,
        "```" + " \n" * 100_000,
        '{"score": ' + "9" * 5_000 + "}",
        '{"changed": ["\\ud800"], "score": 1e999}',
    ],
    ids=lambda text: ascii(text[:14]),
)
def test_a_model_stuck_in_a_loop_costs_little_to_read(findings, text):
    format = ResultFormat(Fix)
    with findings.watching("as a result"):
        format.check(text)
    with findings.watching("as an answer"):
        answer(text, Fix)
    findings.require_none(may_refuse_all=True)
