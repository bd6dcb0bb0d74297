"""Chat Completions over HTTP."""

import re
from collections.abc import Sequence
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import each, optional, text_at, without
from threadkeep._providers.openai_chat.provider import ChatProvider
from threadkeep._providers.openai_shared.wire import OpenAIWire
from threadkeep._providers.wire import Prompt, Splicer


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
        prompt.rebuilds = not body.get("functions")  # context() writes their calls as tools'
        prompt.takes_tool = body.get("n") in (None, 1)
        return prompt

    def write(self, body: Json, prompt: Prompt, built: Json) -> Json:
        messages = self.marked_as(prompt.history, built["messages"])
        if prompt.leading != [{"role": "system", "content": prompt.system}]:
            messages = prompt.leading + messages[bool(prompt.system) :]
        return {**body, **built, "messages": messages}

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
