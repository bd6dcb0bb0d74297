"""Each provider's SDK, unmodified, through the gateway."""

import json

import anthropic
import openai
import pytest
from google.genai.errors import APIError

import threadkeep as tk
from tests.gateway.kit import CHATS, PNG, reading
from threadkeep.testing import Fault, Reply, ToolCall

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
every_sdk = pytest.mark.parametrize("kind", CHATS)
ERRORS = (openai.APIError, anthropic.APIError, APIError)
LOOK = ToolCall("look", {"city": "서울", "days": 1.0})
LONG = "\n".join(f"row {n}: nothing much to say about this one" for n in range(3000))


@every_sdk
def test_tools_images_and_an_edit(start, kind, stream):
    script = [Reply("Let me look.", [LOOK], thinking="Hm."), "It is sunny in 서울.", "Red.", "Bye."]
    run = start(script)
    chat = kind(run.url, stream)
    assert chat.say("Weather?") == ("Let me look.", ["look"])
    assert chat.answer("sunny") == ("It is sunny in 서울.", [])
    before = list(chat.history)
    assert chat.say("Which colour?", image=True) == ("Red.", [])
    assert PNG in json.dumps(run.sent).replace("-", "+").replace("_", "/")
    [first] = run.ids()
    opening = ["Weather?", "Let me look.", "sunny", "It is sunny in 서울."]
    assert run.texts(first) == [*opening, "Which colour?", "Red."]

    chat.history = before
    assert chat.say("Thanks.") == ("Bye.", [])
    assert "colour" not in json.dumps(run.sent)
    [fork] = run.store.session(first).forks()
    assert run.texts(fork) == [*opening, "Thanks.", "Bye."]
    assert run.texts(first)[-1] == "Red."


@every_sdk
@pytest.mark.parametrize("beside", [[], [LOOK]], ids=["alone", "beside the client's"])
def test_the_gateway_answers_read_result_unseen(start, kind, stream, beside):
    steps = iter(
        [
            lambda _: Reply(calls=[LOOK]),
            lambda request: Reply("Reading. ", [reading(request), *beside]),
            lambda _: "Found it.",
            lambda _: "Bye.",
        ]
    )
    run = start(lambda request: next(steps)(request), policy=tk.Policy(budget=4000))
    chat = kind(run.url, stream)
    chat.say("Find row 1234.")
    assert "read_result" not in json.dumps(run.sent)
    if beside:
        assert chat.answer(LONG) == ("Reading. ", ["look"])
        assert chat.answer("sunny") == ("Found it.", [])
    else:
        assert chat.answer(LONG) == ("Reading. Found it.", [])
    assert "1235: row 1234: nothing" in json.dumps(run.sent)
    [id] = run.ids()
    used = [entry.usage.output for entry in run.store.session(id).history() if entry.usage]
    assert chat.output == (used[2] if beside else used[1] + used[2])
    assert "read_result" not in str(chat.history)
    assert chat.say("Thanks.") == ("Bye.", [])
    assert run.ids() == [id]


@every_sdk
def test_a_failed_call_is_retried_in_the_same_session(start, kind, stream):
    broken = Fault(break_stream_after=5, reply="A reply that will never be whole. " * 3)
    run = start([Fault(status=429), broken, "Hello."])
    chat = kind(run.url, stream)
    with pytest.raises(ERRORS, match="scripted fault with status 429"):
        chat.say("Hi")
    with pytest.raises(ERRORS, match="threadkeep gateway: The call to the upstream up failed"):
        chat.call()
    [id] = run.ids()
    assert [e.incomplete for e in run.store.session(id).history()] == [False, *[True] * stream]
    assert chat.call() == ("Hello.", [])
    assert "never" not in json.dumps(run.sent)
    assert (run.ids(), run.texts(id)) == ([id], ["Hi", "Hello."])


@every_sdk
def test_an_overflow_is_reduced_and_tried_once_more(start, kind, stream):
    run = start(window=2500)
    chat = kind(run.url, stream)
    for number in range(6):
        assert chat.say(f"Part {number}. " + "word " * 400) == ("OK", [])
    assert sum(bool(request.violations) for request in run.provider.requests) >= 1
    count = len(run.provider.requests)
    with pytest.raises(ERRORS) as refused:
        chat.say("word " * 4000)
    assert "threadkeep" not in str(refused.value)
    assert len(run.provider.requests) <= count + 2
