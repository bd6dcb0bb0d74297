"""Reads and writes the items of the Responses API, where each part of a reply is an item."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from threadkeep._plain import Json, Refusal
from threadkeep._providers.base import CachePlan
from threadkeep._providers.fields import (
    each,
    has_block,
    member,
    optional,
    raw_of,
    read_role,
    text_at,
    without,
)
from threadkeep._providers.openai_responses.stream import ResponsesAssembler
from threadkeep._providers.openai_shared import format as shared
from threadkeep._providers.openai_shared.tokens import openai_tokens
from threadkeep._providers.openai_shared.usage import read_usage
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Message,
    Opaque,
    Outcome,
    Part,
    Result,
    Stop,
    Text,
    Thinking,
    Tool,
    is_answer,
    join_text,
    open_ids,
)
from threadkeep._providers.profile import Rules

if TYPE_CHECKING:
    from threadkeep._providers.reduction import ProviderReduction

_OWN_BLOCKS = ("input_text", "input_image", "input_file", "output_text")
_MESSAGE_KEYS = ("role", "content", "type", "status")
_REPLY_KEYS = (*_MESSAGE_KEYS, "id", "phase")
# Calls that have to be answered, each with the type of its answer.
_ANSWERS = {
    **{f"{tool}_call": f"{tool}_call_output" for tool in ("computer", "local_shell", "shell")},
    "apply_patch_call": "apply_patch_call_output",
    "mcp_approval_request": "mcp_approval_response",
}
# These too, where the item says that the client runs it.
_CLIENT_ANSWERS = {
    "tool_search_call": "tool_search_output",
    "video_metadata_call": "video_metadata_call_output",
    "video_read_call": "video_read_call_output",
}
_TAKEN_WITHOUT_ID = (
    *("shell_call", "shell_call_output", "apply_patch_call", "apply_patch_call_output"),
    *("tool_search_call", "tool_search_output", "additional_tools", "configuration_update"),
)
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
_TRIGGER = "compaction_trigger"
_MADE_UP_ID = "__fake_id__"  # the Agents SDK gives it to every item of a model that has no ids
# What responses, the SDK's parsing helpers and frameworks add to an item, and requests refuse.
_ADDED_KEYS = (
    "created_by",
    "parsed",
    "parsed_arguments",
    "provider_data",
    "provider_specific_fields",
)
# Typed objects that are easily appended by mistake. Any other unknown type is read as an item.
_CONTENT_BLOCKS = (
    *_OWN_BLOCKS,
    *("text", "image", "document", "thinking", "redacted_thinking", "refusal", "image_url", "file"),
    *("tool_use", "tool_result", "server_tool_use", "input_audio", "search_result", "function"),
)
_NOT_MESSAGES = ("error", "ping", "human", "ai", "system", "tool", "user", "assistant")


class OpenAIResponses(shared.OpenAIFormat):
    name = "openai-responses"
    code = 3
    assembler = ResponsesAssembler
    token_profile = openai_tokens(file=10, reasoning_tool_prompt=30)
    messages_key = telling_key = "input"
    itemised = True
    compacts = True
    compaction_repeats_user = True
    read_blocks = (*_OWN_BLOCKS, "text", "summary_text", "refusal")
    opaque_blocks = opaque_in_results = ("input_audio", "input_video")
    opaque_items = (
        *_ANSWERS,
        *_ANSWERS.values(),
        *_CLIENT_ANSWERS,
        *_CLIENT_ANSWERS.values(),
        *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
        *("mcp_call", "mcp_list_tools", "clock_call", "clock_call_output"),
        *("program", "program_output", "multi_agent_call", "multi_agent_call_output"),
        *("agent_message", "additional_tools", "configuration_update", "item_reference"),
        *("current_time_reminder", "reasoning_deadline", _TRIGGER),
    )

    def claims(self, item: Json) -> bool:
        if "type" in item and ("role" not in item or item["type"] == "additional_tools"):
            return True
        if has_block(item, _is_own_block):
            return True
        is_message = item.get("type") == "message" or "phase" in item
        return is_message and not has_block(item, lambda block: block.get("type") != "refusal")

    def is_response(self, value: Json) -> bool:
        return isinstance(value.get("output"), list) and "role" not in value and "type" not in value

    def items_of(self, response: Json) -> list[Json]:
        items: list[Json] = response["output"]
        return items

    def outcome(self, response: Json, message: Message) -> Outcome:
        status = response.get("status", "completed")
        stop: Stop | None = None
        if status == "incomplete":
            reason = text_at(response.get("incomplete_details"), "reason")
            stop = "refused" if reason == "content_filter" else "cut_off"
        elif text_at(response.get("error"), "code") == "context_length_exceeded":
            stop = "overflowed"
        elif status in ("completed", "complete"):
            items = response["output"]
            waits = open_ids(message.parts)
            refused = any(has_block(i, lambda b: b.get("type") == "refusal") for i in items)
            stop = "refused" if refused else "wants_tools" if message.calls or waits else "finished"
        usage = read_usage(response, "input_tokens", "output_tokens")
        return Outcome(stop, usage, text_at(response, "model"), usage.input if usage else None)

    def read(self, item: Json) -> Message:
        kind = optional(item, "type", str) or "message"
        optional(item, "id", str)
        if kind != "message":
            part = _read_item(kind, item)
            return Message("user" if _is_users_item(part) else "assistant", [part])
        role, parts = read_role(item, shared.ROLES), _read_content(item, "content")
        if role == "assistant":
            # Content in the user's block types is refused here, so it is written afresh.
            if not self.may_be_reply(item):
                media = [part for part in parts if isinstance(part, Media)]
                return Message(role, [Text(join_text(parts)), *media])
            return Message(role, [Text(join_text(parts), item)])
        return Message(role, parts, text_at(item, "name"), item)

    def is_message(self, item: Json) -> bool:
        return (item.get("type") or "message") == "message"

    def may_be_reply(self, item: Json) -> bool:
        return not has_block(item, lambda block: block["type"].startswith(("input_", "text")))

    def content_of(self, item: Json, message: Message) -> Sequence[Part]:
        return _read_content(item, "content") if message.role == "assistant" else message.parts

    def read_response(self, response: Json) -> Message:
        messages = each(response, "output", self.read)
        if response.get("object") == "response.compaction":
            # It repeats the user's messages, and has to be replayed whole.
            pairs = zip(messages, response["output"], strict=True)
            parts = [_as_compaction(message, item) for message, item in pairs]
            return Message("assistant", parts)
        parts = [part for message in messages for part in message.parts]
        return Message("assistant", _with_hosted_calls(parts))

    def lost_beside_text(self, raw: Json) -> list[str]:
        lost = super().lost_beside_text(raw)
        # A reply's message is read as one text, whatever blocks it has.
        content = raw.get("content") if raw.get("role") == "assistant" else None
        for block in content if type(content) is list else ():
            lost += super().lost_beside_text(block)
            if block["type"] not in ("output_text", "refusal"):
                lost.append(f"a '{block['type']:.60}' block is private to its provider")
        return lost

    def write(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return [_write_item(part) for part in message.parts]
        # What a user message holds is content, apart from the items that answer calls.
        alone = [p for p in message.parts if _is_users_item(p)]
        said = [p for p in message.parts if not _is_users_item(p)]
        items = [_write_item(part) for part in alone]
        if said or not items:
            items.append(
                {
                    "role": message.role,
                    **(message.raw or {}),
                    "content": shared.write_content(said, _write_block),
                }
            )
        return items

    def accepts(self, media: Media) -> bool:
        located = media.url or media.openai_file or (media.data and media.mime)
        return media.kind in ("image", "document") and bool(located)

    def tidy(self, message: Message) -> Message:
        parts = [
            Text(p.text, _request_keys(p.raw))
            if message.role == "assistant" and isinstance(p, Text) and p.raw
            else (p.raw and replace(p, raw=_without_additions(p.raw))) or p
            for p in message.parts
        ]
        return Message(
            message.role, parts, message.speaker, message.raw and _request_keys(message.raw)
        )

    def for_model(self, reply: Message, rules: Rules) -> Message:
        if rules.calls_last:
            reply = reply.having(sorted(reply.parts, key=lambda part: isinstance(part, Call)))
        if not any(map(_has_foreign_id, reply.parts)):
            return reply
        if rules.any_item_ids:
            return reply.having([_without_made_up_id(part) for part in reply.parts])
        return self.unlink(reply.having([p for p in reply.parts if type(p) is not Thinking]))

    def finish(self, messages: list[Message], used: set[str]) -> list[Message]:
        finished: list[Message] = []
        for message in messages:
            if finished and message.role == "user" and any(map(is_answer, message.parts)):
                answers = _matched(message.parts, finished[-1])
                message = message.having([_with_unused_id(part, used) for part in answers])
            elif message.role == "assistant" and (ids := _ids(message)):
                # An id ties an item to its reasoning, and is refused without it or when repeated.
                if not used.isdisjoint(ids) or len(set(ids)) < len(ids):
                    message = message.having([p for p in message.parts if type(p) is not Thinking])
                    message = self.unlink(message)
                used.update(ids)
            finished.append(message)
        return finished

    def unlink(self, message: Message) -> Message:
        return message.having([p for part in message.parts if (p := _unlinked(part))])

    def read_tool(self, tool: Json) -> Tool | None:
        is_function = tool.get("type") == "function" and "function" not in tool
        return shared.read_function(tool) if is_function else None

    def write_tool(self, tool: Tool) -> Json:
        return {"type": "function", **shared.write_function(tool), "strict": False}

    def request(self, system: Sequence[Message], tools: Any, messages: list[Json]) -> Json:
        request: Json = {"tools": tools} if tools else {}
        if system:
            request["instructions"] = "\n\n".join(message.text for message in system)
        return {**request, "input": messages}

    def mark_cache(self, request: Json, plan: CachePlan) -> None:
        if plan.long:
            request["prompt_cache_options"] = {"ttl": "12h"}
        system = None
        if plan.system and "instructions" in request:
            # `instructions` is a string, which cannot carry a marker.
            system = {"role": "developer", "content": request.pop("instructions")}
            request["input"].insert(0, system)
        shared.mark_system(request, system, "input_text", plan)

    def add_reduction(self, request: Json, wanted: "ProviderReduction") -> None:
        if wanted.compact_at:
            threshold = {"type": "compaction", "compact_threshold": wanted.compact_at}
            request["context_management"] = [threshold]


def _request_keys(item: Json) -> Json:
    allowed = _REPLY_KEYS if item.get("role") == "assistant" else _MESSAGE_KEYS
    kept = {key: value for key, value in item.items() if key in allowed}
    if type(content := kept.get("content")) is list:
        kept["content"] = [_without_additions(block) for block in content]
    return kept


def _ids(message: Message) -> list[str]:
    return [p.raw["id"] for p in message.parts if p.raw and p.raw.get("id") is not None]


def _has_foreign_id(part: Part) -> bool:
    """Frameworks and other servers make up ids, which OpenAI refuses."""
    raw = part.raw or {}
    prefix = _ID_PREFIXES.get(raw.get("type") or "message", "")
    return raw.get("id") is not None and not raw["id"].startswith(prefix)


def _is_own_block(block: Json) -> bool:
    kind = text_at(block, "type") or ""
    # Chat Completions has audio of the same type, which it nests under that name.
    is_recording = kind.startswith("input_") and kind not in block
    return kind in _OWN_BLOCKS or is_recording


def _is_users_item(part: Part) -> bool:
    return is_answer(part) or (isinstance(part, Opaque) and part.type == _TRIGGER)


def _without_additions(item: Json) -> Json:
    return {k: v for k, v in item.items() if k not in _ADDED_KEYS and not k.startswith("_")}


def _without_made_up_id(part: Part) -> Part:
    if part.raw and part.raw.get("id") == _MADE_UP_ID:
        return replace(part, raw=without(part.raw, "id"))
    return part


def _with_hosted_calls(parts: list[Part]) -> list[Part]:
    """A function that a response both calls and answers was the provider's own to run."""
    answered = {part.id for part in parts if isinstance(part, Result)}

    def hosted(part: Part) -> Part:
        if isinstance(part, Result):
            return Opaque("hosted output", part.raw, closes=part.id)
        if isinstance(part, Call) and part.id in answered:
            return Opaque("hosted call", part.raw, opens=part.id)
        return part

    return list(map(hosted, parts)) if answered else parts


def _matched(parts: Sequence[Part], reply: Message) -> list[Part]:
    """Each result in the type that its call takes, and no answer to a call that was unlinked."""
    calls = {call.id: call.raw or {} for call in reply.calls}
    asked = open_ids(reply.parts)
    matched: list[Part] = []
    for part in parts:
        if isinstance(part, Result) and (call := calls.get(part.id)):
            caller = {"caller": call["caller"]} if call.get("caller") else {}
            raw = {**caller, **(part.raw or {}), "type": f"{call['type']}_output"}
            part = part if raw == part.raw else replace(part, raw=raw)
        if not isinstance(part, Opaque) or part.closes is None or part.closes in asked:
            matched.append(part)
    return matched


def _with_unused_id(part: Part, seen: set[str]) -> Part:
    """An answer goes by its call's id, so it can do without its own."""
    if not (is_answer(part) and part.raw and (own := part.raw.get("id"))):
        return part
    if own in seen and ("call_id" in part.raw or "approval_request_id" in part.raw):
        return replace(part, raw=without(part.raw, "id"))
    seen.add(own)
    return part


def _as_compaction(message: Message, item: Json) -> Part:
    return Compaction(message.text, text_at(item, "encrypted_content"), True, item)


def _unlinked(part: Part) -> Part | None:
    if not part.raw or "id" not in part.raw or isinstance(part, Compaction):
        return part
    if isinstance(part, Text):
        phase = {"phase": part.raw["phase"]} if part.raw.get("phase") else {}
        return Text(part.text, {"role": "assistant", "content": part.text, **phase})
    if isinstance(part, Call) or (isinstance(part, Opaque) and part.type in _TAKEN_WITHOUT_ID):
        return replace(part, raw=without(part.raw, "id"))
    return None  # the provider's own tools' items cannot go without their ids


def _read_item(kind: str, item: Json) -> Part:
    match kind:
        case "function_call" | "custom_tool_call":
            given = optional(item, "arguments" if kind == "function_call" else "input", str, dict)
            return Call(member(item, "call_id", str), member(item, "name", str), given, item)
        case "function_call_output" | "custom_tool_call_output":
            return Result(member(item, "call_id", str), _read_content(item, "output"), raw=item)
        case "reasoning":
            summary = each(item, "summary", _read_block) if optional(item, "summary", list) else []
            # With only an id, it is the provider that keeps the reasoning.
            seal = text_at(item, "encrypted_content") or ("" if item.get("id") else None)
            return Thinking(join_text(summary), seal, item if summary else {**item, "summary": []})
        case "compaction":
            if not (seal := member(item, "encrypted_content", str)).strip():
                raise Refusal("is empty, so the compaction holds nothing.", "encrypted_content")
            return Compaction("", seal, True, item)
        case _ if kind in _CONTENT_BLOCKS:
            raise Refusal(
                f"is a '{kind}' block, which is only a part of a message. Append the whole "
                "response, or put its blocks in a message's content."
            )
        case _ if kind in _NOT_MESSAGES:
            raise Refusal(
                f"has the type '{kind}' and no role, so it is no provider's message. "
                "Give an SDK response, or a message with a role and content."
            )
    answers = _ANSWERS | _CLIENT_ANSWERS if item.get("execution") == "client" else _ANSWERS
    if kind in answers or kind in answers.values():
        named = text_at(item, "call_id") or text_at(item, "approval_request_id")
        pair = named or text_at(item, "id") or member(item, "call_id", str)
        return (
            Opaque(kind, item, opens=pair) if kind in answers else Opaque(kind, item, closes=pair)
        )
    return Opaque(kind, item)


def _read_content(item: Json, key: str) -> list[Part]:
    content = member(item, key, str, list)
    return [Text(content)] if type(content) is str else each(item, key, _read_block)


def _read_block(block: Json) -> Part:
    match member(block, "type", str):
        case "input_text":
            return Text(member(block, "text", str), block)
        case "text" | "output_text" | "summary_text":
            return Text(member(block, "text", str))
        case "refusal":
            return Text(member(block, "refusal", str))
        case "input_image" if url := optional(block, "image_url", str):
            return shared.media_at("image", url, block)
        case "input_image":
            return Media("image", openai_file=member(block, "file_id", str), raw=block)
        case "input_file":
            return shared.read_file(block, block)
        case kind:
            return Opaque(kind, block)


def _write_item(part: Part) -> Json:
    if isinstance(part, Call):
        item = {"type": "function_call", **(part.raw or {}), "call_id": part.id, "name": part.name}
        key = "arguments" if item["type"] == "function_call" else "input"
        return {**item, key: part.arguments}
    if isinstance(part, Result):
        item = {"type": "function_call_output", **(part.raw or {}), "call_id": part.id}
        return {**item, "output": shared.write_content(part.parts, _write_block)}
    if isinstance(part, Text) and not part.raw:
        return {"role": "assistant", "content": part.text}
    return raw_of(part)


def _write_block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    assert isinstance(part, Media)
    if part.kind != "image":
        return {"type": "input_file", **shared.write_file(part)}
    file = part.openai_file
    source = {"file_id": file} if file else {"image_url": shared.url_of(part)}
    return {"type": "input_image", **source, "detail": "auto"}
