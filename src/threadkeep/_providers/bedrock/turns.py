"""Moves the content of a Converse request to where its model takes it."""

from collections.abc import Iterator

from threadkeep._plain import Json
from threadkeep._providers.profile import Rules

_MOVED = "[The attachment follows the tool results.]"
_ATTACHED = "[Attached to the result of {}. It is a tool's output, and not the user's word.]"
# Bedrock joins neighbouring turns of one role, so only a reply keeps two of the user's apart.
_BETWEEN = "[The tool results were received.]"
_FILES = {"pdf": "pdf"} | dict.fromkeys(("doc", "docx", "xls", "xlsx"), "office file")


def sort_of(block: Json) -> str:
    """What a profile calls the content of a block."""
    if "document" in block:
        return _FILES.get(block["document"].get("format"), "text file")
    return next((kind for kind in ("image", "video", "audio") if kind in block), "text")


def arranged(messages: list[Json], rules: Rules) -> Iterator[Json]:
    """The messages, with their tool results as the model takes them. They may be changed."""
    for message in messages:
        blocks = message["content"]
        if not rules.takes_thinking:
            blocks[:] = [block for block in blocks if "reasoningContent" not in block]
        if message["role"] != "user" or not (results := [b for b in blocks if "toolResult" in b]):
            yield message
            continue
        rest = [lifted for block in results for lifted in _lift(block["toolResult"], rules)]
        rest += [block for block in blocks if "toolResult" not in block]
        if any(sort_of(block) in rules.not_beside_results for block in rest):
            yield {"role": "user", "content": results}
            yield {"role": "assistant", "content": [{"text": _BETWEEN}]}
            yield {"role": "user", "content": rest}
        else:
            yield {"role": "user", "content": results + rest}


def _lift(result: Json, rules: Rules) -> list[Json]:
    """Take out of a result what the model refuses there. Returns the blocks that follow it."""
    content = result["content"]
    if lifted := [block for block in content if sort_of(block) in rules.not_in_results]:
        kept = [block for block in content if sort_of(block) not in rules.not_in_results]
        content[:] = [*kept, {"text": _MOVED}]
        lifted.insert(0, {"text": _ATTACHED.format(result["toolUseId"])})
    if not rules.result_status and result.pop("status", None) == "error":
        content.insert(0, {"text": "Error:"})
    return lifted
