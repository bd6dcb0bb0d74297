"""Chat Completions over HTTP."""

import re
from collections.abc import Sequence
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import each, optional, text_at, without
from threadkeep._providers.openai_chat.provider import ChatProvider
from threadkeep._providers.openai_shared.profile import REASONING_KEYS
from threadkeep._providers.openai_shared.wire import MARKERS, OpenAIWire
from threadkeep._providers.wire import Prompt, Splicer

_ENDED = re.compile(r"[.!?。]\s*$")
# What context() decides, and what SDKs copy from a response though no request takes it.
_NOT_THE_CLIENTS = frozenset(
    (
        *("role", "content", "tool_calls", "tool_call_id", "function_call", "extra_content"),
        *("refusal", "annotations", "parsed", "prefix", "partial", *REASONING_KEYS, *MARKERS),
    )
)


class _Splicer(Splicer):
    _id: object = None

    def __init__(self, hidden: str) -> None:
        super().__init__(hidden)
        self._calls: dict[object, object] = {}  # the id of the last call under each index

    def show(self, event: Json) -> Json | None:
        self._id = self._id or event.get("id")
        for choice in event.get("choices") or ():
            if pieces := (choice.get("delta") or {}).pop("tool_calls", None):
                shown = [{**p, "index": at} for p in pieces if (at := self._place(p)) is not None]
                choice["delta"] |= {"tool_calls": shown} if shown else {}
            if not self.is_first:  # clients add up the pieces of every field
                (choice.get("delta") or {}).pop("role", None)
        return {**event, "id": self._id} if self._id else event

    def _place(self, piece: Json) -> int | None:
        # Some servers number every call 0, so a new id starts a new call.
        index = piece.get("index")
        call = self._calls[index] = piece.get("id") or self._calls.get(index)
        return self.place((index, call), text_at(piece.get("function"), "name"))

    def end(self, event: Json, whole: Json | None) -> Json | None:
        shown = self.show(event) or {}
        if whole:
            return {**shown, "usage": whole.get("usage")} if shown.get("usage") else shown
        choices = [{**choice, "finish_reason": None} for choice in shown.get("choices") or ()]
        return {**without(shown, "usage"), "choices": choices} if choices else None


class ChatWire(OpenAIWire):
    format = ChatProvider.format
    route = re.compile(r"/chat/completions$")
    splicer = _Splicer
    text_type = "text"

    def read(self, path: str, query: str, body: Json) -> Prompt:
        leading, history = self.split_leading(each(body, "messages", dict))
        model, tools = text_at(body, "model"), optional(body, "tools", list)
        prompt = Prompt(model, history, self.text_of(leading), tools, leading)
        # context() writes the old functions' calls as tools', and a spoken reply as its text.
        is_held = body.get("functions") or any(text_at(m.get("audio"), "id") for m in history)
        prompt.rebuilds = not (is_held or self.has_only_system(history))
        prompt.stream = "events" if body.get("stream") else None
        prompt.takes_tool = body.get("n") in (None, 1)
        return prompt

    def write(self, body: Json, prompt: Prompt, built: Json) -> Json:
        messages = self.marked_as(prompt.history, built["messages"])
        _keep_fields(prompt.history, messages)
        if prompt.leading != [{"role": "system", "content": prompt.system}]:
            messages = prompt.leading + messages[bool(prompt.system) :]
        return {**body, **built, "messages": messages}

    def prefilled(self, prefill: Sequence[Json], response: Json) -> list[Json]:
        *before, last = prefill
        [message] = self.format.items_of(response)
        begun, rest = last.get("content"), message.get("content") or ""
        if not (isinstance(begun, str) and isinstance(rest, str)) or last.get("tool_calls"):
            return [*prefill, response]
        # Nothing else tells a prefill from a whole message that another is to follow.
        is_whole = not (last.get("prefix") or last.get("partial")) and _ENDED.search(begun[-8:])
        if is_whole or rest.startswith(begun):  # Mistral repeats the prefill
            return [*prefill, response]
        whole = {**message, "content": begun + rest}
        first, *others = response["choices"]
        return [*before, {**response, "choices": [{**first, "message": whole}, *others]}]

    def merged(self, responses: Sequence[Json], hidden: str) -> Json:
        messages = [self.format.items_of(response)[0] for response in responses]
        message = without(messages[-1], "tool_calls")
        if earlier := "".join(text_at(one, "content") or "" for one in messages[:-1]):
            last: Any = message.get("content") or ""
            block = {"type": "text", "text": earlier}
            message["content"] = earlier + last if isinstance(last, str) else [block, *last]
        calls = messages[-1].get("tool_calls") or ()
        if shown := [call for call in calls if text_at(call.get("function"), "name") != hidden]:
            message["tool_calls"] = shown
        choices = [{**responses[-1]["choices"][0], "message": message}]
        return {**responses[-1], "choices": choices, **self.total_usage(responses)}


def _keep_fields(given: list[Json], built: list[Json]) -> None:
    """Give our messages the other fields of the client's, such as the name on an echoed reply."""
    # Reading a message is costly, and such fields are seldom found in more than one role.
    roles = [*{text_at(m, "role") for m in given if not _NOT_THE_CLIENTS.issuperset(m)}]
    alike: dict[object, list[Json]] = {}
    for theirs in given:
        if theirs.get("role") in roles:
            alike.setdefault(_likeness(theirs), []).append(theirs)
    for ours in reversed(built):
        if ours["role"] in roles and (found := alike.get(_likeness(ours))):
            for key, value in found.pop().items():
                if value is not None and key not in _NOT_THE_CLIENTS:
                    ours.setdefault(key, value)


def _likeness(message: Json) -> object:
    """What stays of a message when it is shortened, or when memories are added to it."""
    if called := text_at(message, "tool_call_id"):
        return called
    text = ChatProvider.format.read(message).text
    return message["role"], text.partition("<threadkeep:")[0].strip()
