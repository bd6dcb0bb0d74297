"""A request and a model's options, as the keyword arguments of each SDK call."""

from collections.abc import Iterator
from typing import Any

from threadkeep._errors import InputError
from threadkeep._models.model import Model
from threadkeep._plain import Json, require_count
from threadkeep._providers.base import without
from threadkeep._providers.parts import to_json
from threadkeep._providers.registry import format_named
from threadkeep._providers.schemas import for_provider

_ON_DEMAND_BETA = "compact-2026-09-04"
_THRESHOLD_BETA = "compact-2026-01-12"
_EDIT_BETAS = {
    "clear_tool_uses_20250919": "context-management-2025-06-27",
    "clear_thinking_20251015": "context-management-2025-06-27",
    "compact_20260112": _THRESHOLD_BETA,
}
_SCHEMA_NAME = "answer"

# The calls that count or compact take only some of the arguments of the call that generates.
_TRANSPORT = {"extra_headers", "extra_query", "timeout"}
_RESPONSES = {"model", "input", "instructions", "tools", "reasoning", *_TRANSPORT}
_COUNTED = {
    "anthropic": {
        *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config"),
        *("betas", "context_management", "mcp_servers", "user_profile_id", "workspace_id"),
        *_TRANSPORT,
    },
    "converse": {"messages", "system", "toolConfig", "additionalModelRequestFields"},
    "openai-responses": {"text", "tool_choice", "parallel_tool_calls", *_RESPONSES},
}
_COMPACTED = {
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "extra_body"),
    *_RESPONSES,
}


def output_limit(model: Model, max_output: int | None) -> int:
    if max_output is None:
        return model.max_output
    limit = require_count(max_output, "max_output", least=1)
    # Claude refuses a limit within its thinking budget, so such a limit is for the answer alone.
    return limit if limit > model._thinking_budget else limit + model._thinking_budget


def to_generate(model: Model, request: Json, max_output: int | None, schema: Json | None) -> Json:
    sent = _merged(_common(model, request), _limit(model, output_limit(model, max_output)))
    if model.format == "openai-responses":
        # The log is the only copy. Reasoning comes back encrypted, so it can still be replayed.
        sent = {"store": False, **sent}
    return sent if schema is None else _merged(sent, _structure(model, schema))


def to_stream(model: Model, request: Json, max_output: int | None) -> Json:
    sent = to_generate(model, request, max_output, None)
    if model.format == "openai-chat":
        return _merged({"stream_options": {"include_usage": True}}, sent)
    return sent


def to_count(model: Model, request: Json) -> Json | None:
    if model.format not in _COUNTED:
        return None
    sent = _only(_common(model, request), _COUNTED[model.format])
    if model.format == "converse":
        return {"modelId": model.id, "input": {"converse": sent}}
    return sent


def to_compact(model: Model, request: Json) -> Json:
    return _only(_common(model, request), _COMPACTED)


def asking_for_compaction(request: Json) -> Json:
    return {"compaction": {"type": "summarize"}, **request}


def _common(model: Model, request: Json) -> Json:
    key = format_named(model.format).messages_key
    if not isinstance(request, dict) or not isinstance(request.get(key), list):
        raise InputError(
            f"A request to {model.name} needs a list under {key!r}. Build it with "
            f"session.context({model.format!r})."
        )
    sent = without(_merged(model._options, request), "betas")
    betas = [*_listed(model._options.get("betas")), *_listed(request.get("betas"))]
    if model.format == "anthropic":
        if sent.get("compaction"):
            sent.pop("context_management", None)  # the provider refuses the two together
        betas += _needed_betas(sent, betas)
    if model.format == "converse":
        fields = sent.get("additionalModelRequestFields") or {}
        if betas := list(dict.fromkeys([*_listed(fields.get("anthropic_beta")), *betas])):
            sent["additionalModelRequestFields"] = {**fields, "anthropic_beta": betas}
        return {"modelId": model.id, **sent}
    return {"model": model.id, **sent, **({"betas": list(dict.fromkeys(betas))} if betas else {})}


def _listed(betas: Any) -> list[str]:
    return [betas] if isinstance(betas, str) else list(betas or ())


def _needed_betas(sent: Json, given: list[str]) -> list[str]:
    edits = (sent.get("context_management") or {}).get("edits") or ()
    needed = [_EDIT_BETAS[edit["type"]] for edit in edits if edit.get("type") in _EDIT_BETAS]
    if sent.get("compaction"):
        needed.append(_ON_DEMAND_BETA)
    # A block in the history needs its beta even after compaction has been turned off.
    if {_ON_DEMAND_BETA, _THRESHOLD_BETA}.isdisjoint([*given, *needed]):
        needed += [
            _ON_DEMAND_BETA if block.get("signature") else _THRESHOLD_BETA
            for block in _blocks(sent["messages"])
            if block.get("type") == "compaction"
        ]
    return needed


def _blocks(messages: list[Json]) -> Iterator[Json]:
    for message in messages:
        if isinstance(message.get("content"), list):
            yield from message["content"]


def _limit(model: Model, tokens: int) -> Json:
    match model.format:
        case "anthropic":
            return {"max_tokens": tokens}
        case "converse":
            return {"inferenceConfig": {"maxTokens": tokens}}
        case "openai-chat":
            return {"max_completion_tokens": tokens}
        case "openai-responses":
            return {"max_output_tokens": tokens}


def _structure(model: Model, given: Json) -> Json:
    schema, strict = for_provider(given, keeps_bounds=model.format.startswith("openai"))
    named = {"name": _SCHEMA_NAME, "schema": schema, "strict": strict}
    match model.format:
        case "anthropic":
            return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
        case "converse":
            structure = {"jsonSchema": {"name": _SCHEMA_NAME, "schema": to_json(schema)}}
            return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}}}
        case "openai-chat":
            return {"response_format": {"type": "json_schema", "json_schema": named}}
        case "openai-responses":
            return {"text": {"format": {"type": "json_schema", **named}}}


def _merged(first: Json, second: Json) -> Json:
    """`second` wins, but an object that both have, such as `output_config`, keeps both's keys."""
    merged = {**first, **second}
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            merged[key] = {**first[key], **second[key]}
    return merged


def _only(sent: Json, keys: set[str]) -> Json:
    return {key: value for key, value in sent.items() if key in keys}
