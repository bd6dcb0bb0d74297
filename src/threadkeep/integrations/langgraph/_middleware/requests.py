"""What a chat model takes, and a built request as the LangChain messages that will send it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from threadkeep.integrations._langgraph_rows.borrowed import Json, text_at
from threadkeep.integrations.adapter import BuiltRequest
from threadkeep.integrations.adapter.messages import (
    Call,
    FormatName,
    Message,
    Tool,
    convert_message,
    read_message,
    write_message,
)
from threadkeep.integrations.adapter.messages import format_of as format_by_class
from threadkeep.integrations.langgraph._messages import said_in
from threadkeep.integrations.langgraph._replies import call_signatures

_FORMATS: dict[str, FormatName] = {
    "ChatAnthropic": "anthropic",
    "ChatBedrockConverse": "converse",
    "ChatGoogleGenerativeAI": "gemini",
}
_NAME_FIELDS = ("model_name", "model", "model_id")


def format_of(model: Any, settings: Mapping[str, Any]) -> FormatName:
    """Any other model is budgeted and repaired as Chat Completions would be."""
    if "BaseChatOpenAI" not in (kind.__name__ for kind in type(model).__mro__):
        return format_by_class(model, _FORMATS)
    return (
        "openai-responses"
        if model._use_responses_api({**model._default_params, **settings})
        else "openai-chat"
    )


def name_of(model: Any) -> str | None:
    names = (getattr(model, field, None) for field in _NAME_FIELDS)
    return next((name for name in names if isinstance(name, str) and name), None)


def definitions(tools: Iterable[Any]) -> list[Tool]:
    """The functions, to be counted. The tools themselves go to the model as they were given."""
    found = {}
    for tool in tools:
        if function := convert_to_openai_tool(tool).get("function"):
            schema = function.get("parameters") or {"type": "object"}
            found[function["name"]] = Tool(function["name"], function.get("description"), schema)
    return list(found.values())


def system_of(messages: list[SystemMessage], format: FormatName) -> str | list[Any] | None:
    """The caller's own cache markers stay, where the format has them."""
    blocks = [
        {"type": "text", "text": block} if isinstance(block, str) else block
        for message in messages
        for block in ([message.content] if isinstance(message.content, str) else message.content)
    ]
    if format == "anthropic" and any("cache_control" in block for block in blocks):
        return blocks
    return "\n\n".join(message.text for message in messages) or None


def to_langchain(
    built: BuiltRequest, format: FormatName, originals: Mapping[int, Any]
) -> tuple[SystemMessage | None, list[BaseMessage]]:
    """`originals` are the graph's own messages, by entry."""
    request = built.context.request
    system: Any = "\n\n".join(built.system)
    if format == "anthropic":
        system = request.get("system")
        messages = [one for message in request["messages"] for one in _anthropic(message)]
        _keep_container(messages, originals)
    elif format == "converse":
        system = [*map(_converse_block, request.get("system", ()))]
        messages = [one for message in request["messages"] for one in _converse(message)]
        _keep_authors(messages, originals)
    elif format == "openai-responses":
        messages = list(_responses(request["input"]))
        if messages and isinstance(messages[0], SystemMessage):
            system = messages.pop(0).content
    else:
        messages = list(_standard(built, format, originals))
        if format == "openai-chat" and system and len(built.system) == 1:
            system = request["messages"][0]["content"]
    names = {c["id"]: c["name"] for m in messages for c in getattr(m, "tool_calls", ())}
    for message in messages:
        if isinstance(message, ToolMessage):
            message.name = names.get(message.tool_call_id)
    return SystemMessage(system) if system else None, messages


def _anthropic(message: Json) -> Iterator[BaseMessage]:
    """ChatAnthropic passes its provider's own blocks on, cache markers included."""
    role, content = message["role"], message["content"]
    if role == "assistant":
        calls = read_message(message, "anthropic").calls
        metadata = {"model_provider": "anthropic"}
        yield AIMessage(content, tool_calls=_tool_calls(calls), response_metadata=metadata)
    elif role == "system":
        yield SystemMessage(content)
    elif isinstance(content, str):
        yield HumanMessage(content)
    else:
        for block in content:
            if block["type"] == "tool_result":
                result = {**block, "content": block.get("content", "")}
                yield ToolMessage([result], tool_call_id=block["tool_use_id"])
        if said := [block for block in content if block["type"] != "tool_result"]:
            yield HumanMessage(said)


def _keep_container(messages: list[BaseMessage], originals: Mapping[int, Any]) -> None:
    """ChatAnthropic finds the code-execution container to reuse in a reply's metadata."""
    replies = (m for m in reversed(list(originals.values())) if isinstance(m, AIMessage))
    container = next(filter(None, (m.response_metadata.get("container") for m in replies)), None)
    last = next((m for m in reversed(messages) if isinstance(m, AIMessage)), None)
    if container and last:
        last.response_metadata["container"] = container


def _converse(message: Json) -> Iterator[BaseMessage]:
    """ChatBedrockConverse passes on a block that has no type, cache points included."""
    content = message["content"]
    if message["role"] == "assistant":
        calls = _tool_calls(read_message(message, "converse").calls)
        metadata = {"model_provider": "bedrock_converse"}
        yield AIMessage(
            [*map(_converse_block, content)], tool_calls=calls, response_metadata=metadata
        )
        return
    for result in filter(None, (block.get("toolResult") for block in content)):
        blocks: list[Any] = [*map(_converse_block, result["content"])]
        status = result.get("status", "success")
        yield ToolMessage(blocks, tool_call_id=result["toolUseId"], status=status)
    said: list[Any] = [_converse_block(block) for block in content if "toolResult" not in block]
    if said:
        yield SystemMessage(said) if message["role"] == "system" else HumanMessage(said)


def _converse_block(block: Json) -> Json:
    """Use LangChain's form of a block if it has one, as it knows which models refuse reasoning."""
    if thought := block.get("reasoningContent"):
        said = thought.get("reasoningText") or {"redacted_content": thought.get("redactedContent")}
        return {"type": "reasoning_content", "reasoning_content": said}
    if call := block.get("toolUse"):
        named = {"id": call["toolUseId"], "name": call["name"], "input": call["input"]}
        return block if "type" in call else {"type": "tool_use", **named}
    return {"type": "text", **block} if "text" in block else block


def _keep_authors(messages: list[BaseMessage], originals: Mapping[int, Any]) -> None:
    """ChatBedrockConverse drops reasoning that another provider's model wrote, by its name."""
    authors = {
        _reasoning_of(one): one.response_metadata.get("model_name")
        for one in originals.values()
        if isinstance(one, AIMessage)
    }
    for message in messages:
        if (said := _reasoning_of(message)) is not None and (author := authors.get(said)):
            message.response_metadata["model_name"] = author


def _reasoning_of(message: BaseMessage) -> str | None:
    texts = (
        text_at(block, "reasoning") or text_at(block.get("reasoning_content"), "text") or ""
        for block in (() if isinstance(message.content, str) else message.content)
        if isinstance(block, dict) and block.get("type") in ("reasoning", "reasoning_content")
    )
    return next(texts, None)


def _responses(items: list[Json]) -> Iterator[BaseMessage]:
    """ChatOpenAI turns a reply's blocks back into the items that they came from."""
    for is_reply, group in groupby(
        items, lambda i: read_message(i, "openai-responses").role == "assistant"
    ):
        if is_reply:
            reply = list(group)
            calls = [
                call for item in reply for call in read_message(item, "openai-responses").calls
            ]
            blocks: list[Any] = [block for item in reply for block in _reply_blocks(item)]
            yield AIMessage(blocks, tool_calls=_tool_calls(calls))
            continue
        for item in group:
            if item.get("type") == "function_call_output":
                yield ToolMessage(item["output"], tool_call_id=item["call_id"])
            elif "call_id" in item:
                yield ToolMessage([item], tool_call_id=item["call_id"])
            elif item.get("role") in ("system", "developer"):
                yield SystemMessage(item["content"])
            else:
                yield HumanMessage(item.get("content", [item]))


def _reply_blocks(item: Json) -> list[Json]:
    if "role" not in item:
        return [item]
    content = item["content"]
    links: Json = {key: item[key] for key in ("id", "phase") if key in item}
    blocks = [{"type": "output_text", "text": content}] if isinstance(content, str) else content
    return [{**block, **links} for block in blocks]


def _standard(
    built: BuiltRequest, format: FormatName, originals: Mapping[int, Any]
) -> Iterator[BaseMessage]:
    for seq, message in built.messages:
        if message.role != "assistant":
            said = convert_message(message, format, "openai-chat")
            for item in write_message(said, "openai-chat"):
                for one in said_in(read_message(item, "openai-chat"), ""):
                    yield one.model_copy(update={"id": None})
        elif _goes_as_it_came(originals.get(seq), message, format):
            yield originals[seq].model_copy(deep=True)
        else:
            calls, extras = _tool_calls(message.calls), call_signatures(message.calls)
            yield AIMessage(message.text, tool_calls=calls, additional_kwargs=extras)


def _goes_as_it_came(original: Any, message: Message, format: FormatName) -> bool:
    """Then what only its own chat model understands, such as a signature, is kept."""
    if not isinstance(original, AIMessage) or original.invalid_tool_calls:
        return False
    calls = [{key: call[key] for key in ("name", "args", "id")} for call in original.tool_calls]
    if (original.text, calls) != (message.text, _tool_calls(message.calls)):
        return False
    provider = original.response_metadata.get("model_provider")
    if provider == "google_genai":
        return format == "gemini"
    is_known = provider in ("anthropic", "openai", "bedrock_converse")
    return isinstance(original.content, str) or not is_known


def _tool_calls(calls: Iterable[Call]) -> list[Any]:
    return [{"name": call.name, "args": call.input, "id": call.id} for call in calls]
