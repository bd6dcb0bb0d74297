"""Checks tool definitions. They cannot be repaired, since the model's calls depend on them."""

import re
from typing import Any

from threadkeep._errors import InputError
from threadkeep._messages.convert import convert_tools
from threadkeep._plain import Json, plain
from threadkeep._providers.base import Format

_NAME = re.compile(r"[A-Za-z0-9_-]+")


def read_tools(given: object, format: Format) -> Any:
    """The tools in `format`, or None if there are none."""
    tools = None if given is None else convert_tools(plain(given, "tools"), format)
    longest, names = format.longest_tool_name, set()
    for index, tool in enumerate(listed_tools(tools)):
        if (function := format.read_tool(tool)) is None:
            if not format.is_hosted_tool(tool):
                raise InputError(
                    f"tools[{index}] is not a tool that {format.name} takes. A function needs a "
                    "name and a schema, as in {'name': 'look', 'input_schema': {'type': 'object'}}."
                )
        elif not _NAME.fullmatch(name := function.name) or len(name) > longest or name in names:
            raise InputError(
                f"tools[{index}] is named {name!r:.80}. Give each tool a name of its own, of up to "
                f"{longest} ASCII letters, digits, '_' and '-'."
            )
        else:
            names.add(name)
    return tools


def listed_tools(tools: Any) -> list[Json]:
    found: list[Json] = tools["tools"] if isinstance(tools, dict) else tools or []
    return found
