"""Reads the Vercel AI SDK's messages: with `toolInvocations`, with `parts`, and a model's own."""

from collections.abc import Sequence
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Part, Result, Text, Usage
from threadkeep._transcripts.building import REASONING, Turn, as_text, call
from threadkeep._transcripts.conversation import TimedMessage
from threadkeep._transcripts.readers.fields import TIME_KEYS, time_of, tokens
from threadkeep._transcripts.source import Source

NAME = "Vercel AI SDK"

_OWN_KEYS = ("toolInvocations", "experimental_attachments")
_FOREIGN_KEYS = ("tool_calls", "function_call", "tool_call_id")
_IN_CONTENT = {"toolCallId", "mediaType", "mimeType"}
_FAILED = ("output-error", "output-denied", "error-text", "error-json", "execution-denied")
_ONLY_SHOWN = ("source", "data-", "tool-approval-", "custom")


def recognises(value: Json) -> bool:
    if type(value.get("role")) is not str:
        return False
    parts, content = (
        v if type(v := value.get(key)) is list else [] for key in ("parts", "content")
    )
    return (
        any(key in value for key in _OWN_KEYS)
        or any(text_at(part, "type") for part in parts)
        or any(type(b) is dict and "type" in b and _is_own_block(b) for b in content)
    )


def _is_own_block(block: Json) -> bool:
    return not _IN_CONTENT.isdisjoint(block) or (block["type"] == "image" and "image" in block)


def read(nodes: Sequence[Node], source: Source) -> list[TimedMessage]:
    return [turn for node in nodes for turn in _message(node, source)]


def _message(node: Node, source: Source) -> list[TimedMessage]:
    message, role = node.value, node.value["role"].strip().lower()
    facts = node.child("metadata") if type(message.get("metadata")) is dict else node
    turn = Turn(source, node, time_of(node, *TIME_KEYS) or time_of(facts, *TIME_KEYS))
    if role == "data":
        source.skip("'data' messages")
        return []
    if role not in ("user", "assistant", "system", "tool") or any(map(message.get, _FOREIGN_KEYS)):
        raise node.error("is not a message of the Vercel AI SDK, as others beside it are.")
    # One message holds every step of a turn: a reply, its results, the next reply.
    steps: list[list[Part]] = [[]]
    for block in _blocks(message):
        is_answered = any(isinstance(part, Result) for part in steps[-1])
        if block["type"] == "step-start" or (is_answered and block["type"] == "text"):
            steps.append([])
        steps[-1] += _parts(turn, block)
    steps = [step for step in steps if step] or [[]]
    turns: list[TimedMessage] = []
    for step in steps:
        results = [part for part in step if isinstance(part, Result)]
        said = [part for part in step if not isinstance(part, Result)]
        if role == "assistant":
            usage = _usage(facts.value) if step is steps[-1] else None
            turns += turn.reply(said, text_at(facts.value, "model"), usage)
        elif said or not results:
            turns += turn.said("user" if role == "tool" else role, said, by_program=role == "tool")
        turns += [answer for result in results for answer in turn.said("user", [result])]
    return turns


def _blocks(message: Json) -> list[Json]:
    """Version 4 holds the same in `parts` as in the keys before it."""
    content = message.get("content")
    files = message.get("experimental_attachments") or message.get("attachments") or ()
    blocks = [{"type": "file", **file} for file in files]
    if message.get("parts") or type(content) is list:
        blocks += message.get("parts") or message["content"]
    kinds, step = {block["type"] for block in blocks}, 0
    if "text" in kinds or type(content) is list:
        content = None
    for invocation in () if "tool-invocation" in kinds else message.get("toolInvocations") or ():
        if step != (step := invocation.get("step", 0)):
            blocks.append({"type": "step-start"})
        blocks.append({"type": "tool-invocation", "toolInvocation": invocation})
    return [*blocks, {"type": "text", "text": content}] if content else blocks


def _parts(turn: Turn, block: Json) -> list[Part]:
    kind = block["type"]
    if kind == "text":
        return [Text(block["text"])]
    if kind in ("file", "image", "media", "image-data", "file-data", "image-url", "file-url"):
        return [_file(turn, block)]
    if kind == "tool-result":
        return [_result(turn, block)]
    if kind.startswith(_ONLY_SHOWN) or "reasoning" in kind:
        turn.source.skip(REASONING if "reasoning" in kind else f"{kind!r} parts")
    elif kind.startswith("tool-") or kind == "dynamic-tool":
        tool = block.get("toolInvocation", block)
        name = tool.get("toolName") or kind.removeprefix("tool-")
        arguments = next((tool[key] for key in ("input", "args", "rawInput") if key in tool), None)
        is_done = tool.keys() & {"result", "output"} or str(tool.get("state")).startswith("output")
        return [
            call(tool["toolCallId"], name, arguments),
            *([_result(turn, tool)] if is_done else []),
        ]
    elif kind != "step-start":
        raise turn.node.error(f"has a {kind!r:.60} part, which the Vercel AI SDK does not have.")
    return []


def _result(turn: Turn, tool: Json) -> Result:
    output: Any = tool.get("errorText") or tool.get("output", tool.get("result"))
    kind = tool.get("state")
    if tool.get("type") == "tool-result" and "output" in tool and text_at(output, "type"):
        kind, output = output["type"], output.get("value", output.get("reason"))
    parts: list[Part] = [as_text(output)]
    if kind == "content":
        parts = [part for block in output for part in _parts(turn, block)]
    return Result(tool["toolCallId"], parts, kind in _FAILED or tool.get("isError") is True)


def _file(turn: Turn, block: Json) -> Part:
    mime = block.get("mediaType") or block.get("mimeType") or block.get("contentType")
    mime = mime or ("image/png" if block["type"].startswith("image") else None)
    given = text_at(block, "url") or text_at(block, "data") or text_at(block, "image")
    if given and "url" not in block and ":" not in given[:10]:
        given = f"data:{mime or ''};base64,{given}"
    return turn.file(block.get("filename") or block.get("name"), mime, given)


def _usage(facts: Json) -> Usage | None:
    """The SDK stores none, but its guide has applications put it in a message's metadata."""
    usage = facts.get("totalUsage") or facts.get("usage")
    sent = tokens(usage, "inputTokens") or tokens(usage, "promptTokens")
    received = tokens(usage, "outputTokens") or tokens(usage, "completionTokens")
    read = tokens(usage, "cachedInputTokens") or tokens(
        usage, "inputTokenDetails", "cacheReadTokens"
    )
    written = tokens(usage, "inputTokenDetails", "cacheWriteTokens")
    return Usage(sent, received, read, written) if sent or received else None
