"""Tool definitions as a model reads them, which is seldom as the JSON that was sent."""

from dataclasses import dataclass, field
from typing import Any

from threadkeep._plain import Refusal
from threadkeep._providers.base import Format
from threadkeep._providers.fields import as_list, text_at
from threadkeep._providers.parts import Tool, to_json
from threadkeep._providers.tokens import TokenRules

_NOT_OUTLINED = ("type", "required", "additionalProperties", "title", "$schema")


@dataclass
class ToolTexts:
    """The text of each definition, and the tokens of the prompts of the provider's own tools."""

    shown: list[str] = field(default_factory=list)
    deferred: dict[str, str] = field(default_factory=dict)  # by name; read once a search finds them
    hosted: int = 0


def tool_texts(tools: Any, format: Format, rules: TokenRules) -> ToolTexts:
    texts = ToolTexts()
    waiting = [*as_list(tools if isinstance(tools, list) else tools.get("tools"))]
    while waiting:
        if not isinstance(raw := waiting.pop(), dict):
            continue
        if group := as_list(raw.get("tools")):  # a namespace
            waiting += group
            continue
        kind = text_at(raw, "type") or ""
        prompts = (size for start, size in rules.hosted_tools.items() if kind.startswith(start))
        if (prompt := next(prompts, None)) is not None:
            texts.hosted += prompt
            continue
        try:
            tool = format.read_tool(raw)
        except Refusal:  # one inside a message was never checked
            tool = None
        text = _definition(tool, rules) if tool else to_json(raw)
        if tool and raw.get("defer_loading"):
            texts.deferred[tool.name] = text
        else:
            texts.shown.append(text)
    return texts


def _definition(tool: Tool, rules: TokenRules) -> str:
    if not rules.outlines_tools:
        described = {"description": tool.description or "", "name": tool.name}
        return to_json({**described, "parameters": tool.schema})
    comment = f"// {tool.description}\n" if tool.description else ""
    arguments = f"_: {_outline(tool.schema)}" if tool.schema.get("properties") else ""
    return f"{comment}type {tool.name} = ({arguments}) => any;\n\n"


def _outline(schema: Any) -> str:
    """A JSON schema in about the words of a TypeScript type."""
    if isinstance(schema, list):
        return " | ".join(map(_outline, schema))
    if not isinstance(schema, dict):
        return to_json(schema)
    words = [] if schema.keys() & {"properties", "enum"} else [str(schema.get("type", ""))]
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            fields = "".join(f"{name}: {_outline(one)},\n" for name, one in value.items())
            words.append(f"{{\n{fields}}}")
        elif key == "description":
            words.append(f"// {value}")
        elif key in ("items", "enum", "anyOf", "oneOf", "allOf"):
            words.append(_outline(value))
        elif key not in _NOT_OUTLINED:
            words.append(f"{key}: {_outline(value)}")
    return " ".join(words)
