"""What a request still says of the task, judged from its JSON and the run's own messages."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise

from harness.data import Message
from harness.metrics import calls_of, holds, text_of

_WRITES = ("cancel_", "update_")


def _words(text: str) -> str:
    return " ".join(text.split())


def _identity(reply: Message) -> object:
    """What stays the same of a reply when its arguments are shortened."""
    calls = reply.get("tool_calls") or []
    return [(call["id"], call["function"]["name"]) for call in calls] or text_of(reply)


def leaves_a_turn_out(request: Sequence[Message], history: Sequence[Message]) -> bool:
    """Whether some user message no longer stands whole in its place, before the reply to it."""
    end: Message = {"role": "assistant"}

    def turns(messages: Sequence[Message]) -> Iterator[tuple[str, object]]:
        for said, reply in pairwise([*messages, end]):
            if said["role"] == "user":
                yield text_of(said), _identity(reply) if reply["role"] == "assistant" else None

    left = turns(request)  # consumed in order, so that one "Yes" cannot stand for two
    return not all(
        any(said in text and reply in (None, after) for text, after in left)
        for said, reply in turns(history)
    )


def user_turns(request: Sequence[Message], history: Sequence[Message]) -> list[tuple[str, bool]]:
    """Each user message, and whether the request has it word for word, however it is spaced."""
    # A short turn could be found by chance in the system prompt, a reply or a result.
    others = {text_of(message) for message in history if message["role"] != "user"}
    texts = (text_of(message) for message in request if message["role"] != "tool")
    shown = "\n".join(text for text in texts if text not in others)
    spaced = _words(shown)
    said = (text_of(message).strip() for message in history if message["role"] == "user")
    return [(text, holds(shown, text) or holds(spaced, _words(text))) for text in said]


def finished_writes(
    request: Sequence[Message], history: Sequence[Message]
) -> list[tuple[str, bool]]:
    """Each write that went through, and whether its name and reservation id share a line."""
    lines = [line for m in request for line in text_of({"content": m.get("content")}).split("\n")]
    lines += (call["name"] + call["arguments"] for m in request for call in calls_of(m))
    found, asked = [], {}
    for message in history:
        asked |= {call["id"]: call["function"] for call in message.get("tool_calls") or []}
        call = asked.get(message.get("tool_call_id"))
        if call and call["name"].startswith(_WRITES) and not text_of(message).startswith("Error"):
            name, record = call["name"], json.loads(call["arguments"])["reservation_id"]
            found.append((f"{name} {record}", any(name in x and record in x for x in lines)))
    return found
