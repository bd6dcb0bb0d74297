"""The Responses API over HTTP."""

import re
from collections import Counter
from collections.abc import Sequence

from threadkeep._plain import Json
from threadkeep._providers.fields import as_list, each, optional, text_at, without
from threadkeep._providers.openai_responses.provider import ResponsesProvider
from threadkeep._providers.openai_shared.wire import OpenAIWire
from threadkeep._providers.wire import Prompt, Splicer

_PREVIOUS = "previous_response_id"
_OPENING = ("response.created", "response.queued", "response.in_progress")
_AS_IT_STANDS = ("conversation", "background", "prompt")


class _Splicer(Splicer):
    _sent = 0

    def show(self, event: Json) -> Json | None:
        if "output_index" in event:
            place = self.place(event["output_index"], _called(event.get("item")))
            if place is None:
                return None
            event["output_index"] = place
        elif event.get("type") in _OPENING and not self.is_first:
            return None
        elif as_list((response := event.get("response") or {}).get("tools")):
            response["tools"] = _offered(response, self.hidden)
        self._sent += 1
        return {**event, "sequence_number": self._sent - 1}

    def end(self, event: Json, whole: Json | None) -> Json | None:
        return whole and self.show({**event, "response": whole} if "response" in event else event)


class ResponsesWire(OpenAIWire):
    format = ResponsesProvider.format
    route = re.compile(r"/responses$")
    splicer = _Splicer
    text_type = "input_text"
    names_events = True
    stores_responses = True

    def read(self, path: str, query: str, body: Json) -> Prompt:
        given, previous = optional(body, "input", str, list), optional(body, _PREVIOUS, str)
        if isinstance(given, str):
            items = [{"role": "user", "content": given}]
        else:
            items = each(body, "input", dict) if given else []
        leading, history = ([], items) if previous else self.split_leading(items)
        system = self.text_of(leading, optional(body, "instructions", str))
        tools = list(map(_without_secrets, optional(body, "tools", list) or ())) or None
        prompt = Prompt(text_at(body, "model"), history, system, tools, leading, previous)
        compacts = bool(history) and history[-1].get("type") == "compaction_trigger"
        is_bare = not previous and self.has_only_system(history)
        prompt.rebuilds = not (compacts or is_bare or any(map(body.get, _AS_IT_STANDS)))
        prompt.stream = "events" if body.get("stream") else None
        return prompt

    def needs_provider(self, prompt: Prompt, built: Json) -> bool:
        # A reference that stays one may stand for a call, whose result would seem to have none.
        if not any(item.get("type") == "item_reference" for item in built["input"]):
            return False
        named = Counter(text_at(item, "call_id") for item in prompt.history)
        return any(id and count == 1 for id, count in named.items())

    def write(self, body: Json, prompt: Prompt, built: Json) -> Json:
        # To carry a cache marker, the system prompt may have become the first item.
        items = built["input"][bool(prompt.system and "instructions" not in built) :]
        if body.get("store") is False:
            items = self._self_contained(items, prompt.history)
        request = {**without(built, "instructions"), **without(body, _PREVIOUS)}
        given = body.get("tools") or []  # with their secrets
        tools = {"tools": given + built["tools"][len(given) :]} if "tools" in built else {}
        return {**request, **tools, "input": prompt.leading + self.marked_as(prompt.history, items)}

    def _self_contained(self, items: list[Json], given: list[Json]) -> list[Json]:
        """Without logged reasoning that is only an id, which names nothing if none was stored."""
        theirs = {text_at(item, "id") for item in given}
        kept: list[Json] = []
        is_unlinked = False
        for item in items:
            if item.get("type") == "reasoning":
                is_held = item.get("encrypted_content") or item.get("content")
                is_unlinked = not (is_held or item.get("id") in theirs)
                kept += [] if is_unlinked else [item]
            elif is_unlinked and (message := self.format.read(item)).role == "assistant":
                kept += self.format.write(self.format.unlink(message))
            else:
                is_unlinked = False
                kept.append(item)
        return kept

    def echoes(self, body: Json, items: list[Json]) -> list[list[Json]]:
        if body.get("store") is False:
            return []
        said = [item for item in items if item.get("type") != "reasoning"]
        return [
            [
                {"type": "item_reference", "id": item["id"]}
                if item.get("id") and (calls_too or "call_id" not in item)
                else item
                for item in kept
            ]
            for kept in (items, said)
            for calls_too in (False, True)
        ]

    def stored_ids(self, response: Json) -> list[str]:
        holders = [response, *as_list(response.get("output"))] if response.get("id") else []
        return [id for holder in holders if (id := text_at(holder, "id"))]

    def named_ids(self, body: Json) -> list[str]:
        ids = [text_at(item, "id") for item in as_list(body.get("input"))]
        return list(filter(None, [text_at(body, _PREVIOUS), *ids]))

    def restored(self, prompt: Prompt, value: Json) -> Json:
        if isinstance(value.get("response"), dict):
            return {**value, "response": self.restored(prompt, value["response"])}
        return {**value, _PREVIOUS: prompt.previous} if value.get("object") == "response" else value

    def merged(self, responses: Sequence[Json], hidden: str) -> Json:
        output = [item for one in responses for item in one["output"] if _called(item) != hidden]
        tools = _offered(responses[-1], hidden)
        first = {"id": responses[0].get("id"), "output": output, "tools": tools}
        return {**responses[-1], **first, **self.total_usage(responses)}

    def is_opening(self, event: Json) -> bool:
        return event.get("type") in _OPENING

    def error_event(self, error: Json) -> Json:
        # The API has the fields in the event itself, and its SDKs look for them under "error".
        fields = error["error"] if isinstance(error.get("error"), dict) else {}
        return {**fields, **error, "type": "error", "sequence_number": 0}


def _without_secrets(tool: Json) -> Json:
    """A tool as it is logged. One that names an MCP server holds the client's token for it."""
    return without(tool, "authorization", "headers") if text_at(tool, "type") == "mcp" else tool


def _offered(response: Json, hidden: str) -> list[Json]:
    return [tool for tool in as_list(response.get("tools")) if text_at(tool, "name") != hidden]


def _called(item: object) -> str | None:
    return text_at(item, "name") if text_at(item, "type") == "function_call" else None
