"""The rivals' policies. This runs in their environment, and prints one request a line."""

import asyncio
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from harness.data import Message
from harness.metrics import quarter, size_of
from harness.trimming import trim

Requests = Iterator[list[Message]]


def _headroom(mode: str | None, batches: Sequence[list[Message]], budget: int) -> Requests:
    from headroom import compress

    kept: list[Message] = []
    for batch in batches:
        result = compress(
            [*kept, *batch],
            model="unknown",  # a known model's tokenizer would be downloaded
            model_limit=budget,
            mode=mode,
            kompress_model="disabled",
            frozen_message_count=len(kept),  # as its manual asks, to spare the cache
        )
        if not result.tokens_before:  # how it reports an exception
            raise RuntimeError("Headroom failed, and passed the messages through.")
        yield (kept := trim(result.messages, budget))


def _harness(tuned: bool, batches: Sequence[list[Message]], budget: int) -> Requests:
    from pydantic_ai.models.test import TestModel
    from pydantic_ai_harness import compaction

    # The window's size is a floor, and leaves out the system prompt.
    window = budget // 4
    if tuned:
        window = min(window, max(budget // 2 - size_of(batches[0][0]), 1))
    tiers = [
        compaction.ClearToolResults(tokenizer=quarter),
        compaction.SlidingWindowCompaction(
            keep_tokens=window, tokenizer=quarter, preserve_first_user_message=not tuned
        ),
    ]
    strategy = compaction.TieredCompaction(tiers, target_tokens=budget // 2, tokenizer=quarter)
    history: list[Any] = []
    names: dict[str, str] = {}
    for batch in batches:
        history += (_to_pydantic(message, names) for message in batch)
        if sum(map(size_of, _from_pydantic(history))) > budget:
            # No tier calls the model.
            history = asyncio.run(compaction.compact_now(strategy, history, model=TestModel()))
        yield list(_from_pydantic(history))


def _to_pydantic(message: Message, names: dict[str, str]) -> Any:
    """`names` collects the tools' names by call id, since a result needs its call's."""
    from pydantic_ai import messages as ai

    role, text = message["role"], message.get("content") or ""
    if role == "assistant":
        parts: list[Any] = [ai.TextPart(text)] if text else []
        for call in message.get("tool_calls") or []:
            name = names[call["id"]] = call["function"]["name"]
            parts.append(ai.ToolCallPart(name, call["function"]["arguments"], call["id"]))
        return ai.ModelResponse(parts)
    if role == "tool":
        id = message["tool_call_id"]
        return ai.ModelRequest([ai.ToolReturnPart(names[id], text, id)])
    return ai.ModelRequest([(ai.SystemPromptPart if role == "system" else ai.UserPromptPart)(text)])


def _from_pydantic(history: Sequence[Any]) -> Iterator[Message]:
    roles = {"system-prompt": "system", "user-prompt": "user", "compaction": "user"}
    for message in history:
        if message.kind == "response":
            calls = [
                {
                    "id": call.tool_call_id,
                    "function": {"name": call.tool_name, "arguments": call.args},
                }
                for call in message.tool_calls
            ]
            yield {"role": "assistant", "content": message.text, "tool_calls": calls}
            continue
        for part in message.parts:
            if part.part_kind == "tool-return":
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.content}
            else:
                yield {"role": roles[part.part_kind], "content": part.content}


POLICIES = {
    "clear_then_slide": partial(_harness, False),
    "clear_then_slide_tuned": partial(_harness, True),
    "compress_then_trim": partial(_headroom, None),
    "densify_then_trim": partial(_headroom, "agent"),
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # they warn of each compaction that falls short
    name, budget, file = sys.argv[1:]
    for messages, ends in json.loads(Path(file).read_text("utf-8")):
        batches = [messages[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        for request in POLICIES[name](batches, int(budget)):
            print(json.dumps(request))
