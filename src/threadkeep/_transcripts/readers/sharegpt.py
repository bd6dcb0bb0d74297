"""Reads ShareGPT's turns, `{"from": …, "value": …}`, with the calls that training sets add."""

import re
from collections.abc import Sequence
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Call, Part, Role, Text
from threadkeep._transcripts.building import Turn, as_text, call, parsed_or_text
from threadkeep._transcripts.conversation import TimedMessage
from threadkeep._transcripts.readers.fields import TIME_KEYS, time_of
from threadkeep._transcripts.source import Source

NAME = "ShareGPT"

_MODELS = ("gpt", "chatgpt", "assistant", "model", "bing", "bard", "claude", "bot", "ai")
_ROLES: dict[str, Role] = {"human": "user", "user": "user", "system": "system"}
_CALLS = ("function_call", "tool_call")
_RESULTS = ("observation", "tool", "function", "function_response", "tool_response")
_TAGGED_CALL = re.compile(r"<tool_call>\s*(\{.*?\})\s*</tool_call>", re.S)
_TAGGED_RESULT = re.compile(r"<tool_response>\s*(.*?)\s*</tool_response>", re.S)


def recognises(value: Json) -> bool:
    return type(value.get("from")) is str and "value" in value and "role" not in value


def read(nodes: Sequence[Node], source: Source) -> list[TimedMessage]:
    turns: list[TimedMessage] = []
    waiting: list[Call] = []
    parts: list[Part] = []
    speakers = [node.value["from"].strip().lower().replace("-", "_") for node in nodes]
    for index, (node, speaker) in enumerate(zip(nodes, speakers, strict=True)):
        turn, text = (
            Turn(source, node, time_of(node, *TIME_KEYS)),
            as_text(node.value["value"]).text,
        )
        if speaker in _MODELS or speaker in _CALLS:
            parts += _reply(text, speaker in _CALLS, index)
            if not any(following in _CALLS for following in speakers[index + 1 : index + 2]):
                turns += turn.reply(parts)
                waiting, parts = [part for part in parts if isinstance(part, Call)], []
        elif speaker in _RESULTS or (waiting and text.lstrip().startswith("<tool_response>")):
            for output in _outputs(text, len(waiting)):
                if waiting:
                    turns += turn.result(waiting.pop(0).id, [output])
                else:
                    turns += turn.said("user", [output], by_program=True)
        elif speaker in _ROLES:
            turns += turn.said(_ROLES[speaker], [Text(text)])
        else:
            raise node.child("from").error(
                f"is {speaker!r:.40}, which could be a person or a model. "
                "Make it 'human', 'gpt', 'system', 'function_call' or 'observation'."
            )
    return turns


def _reply(text: str, is_call: bool, index: int) -> list[Part]:
    tagged = _TAGGED_CALL.findall(text) if "</tool_call>" in text else []
    made: Any = list(map(parsed_or_text, tagged)) or (parsed_or_text(text) if is_call else [])
    made = made if isinstance(made, list) else [made]
    if not made or not all(text_at(one, "name") for one in made):
        return [Text(text)]
    calls = (
        call(f"call_{index}_{number}", one["name"], one.get("arguments", one.get("parameters")))
        for number, one in enumerate(made)
    )
    return [Text(_TAGGED_CALL.sub("", text).strip() if tagged else ""), *calls]


def _outputs(text: str, calls: int) -> list[Text]:
    """Split the one observation that answers several calls."""
    if "</tool_response>" in text and (tagged := _TAGGED_RESULT.findall(text)):
        return list(map(Text, tagged))
    listed = parsed_or_text(text) if calls > 1 else None
    is_split = isinstance(listed, list) and len(listed) == calls
    return list(map(as_text, listed)) if listed and is_split else [Text(text)]
