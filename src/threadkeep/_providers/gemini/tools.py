"""Gemini's tool definitions, in which one tool declares any number of functions."""

from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import each, member, optional, without
from threadkeep._providers.gemini.spelling import field, key_in, on_the_wire
from threadkeep._providers.parts import Tool
from threadkeep._providers.stream import present

_FUNCTIONS = "functionDeclarations"


def split(tool: Json) -> list[Json]:
    """A tool for each function that this one declares, and one for whatever else it holds."""
    if field(tool, _FUNCTIONS) is None:
        is_bare = field(tool, "parametersJsonSchema") is not None
        return [{_FUNCTIONS: [present(tool)]} if is_bare else tool]
    key = key_in(tool, _FUNCTIONS)
    rest = present(without(tool, key))
    return [{key: [one]} for one in each(tool, key, present)] + ([rest] if rest else [])


def joined(tools: list[Json]) -> list[Json]:
    """The tools with all functions declared in one. Some models refuse several such tools."""
    found: list[Json] = []
    functions: list[Json] = []
    for tool in tools:
        if not (declared := field(tool, _FUNCTIONS)):
            found.append(tool)
            continue
        if not functions:
            found.append({key_in(tool, _FUNCTIONS): functions})
        functions += declared
    return found


def read(tool: Json) -> Tool | None:
    if not field(tool, _FUNCTIONS):
        return None
    return each(tool, key_in(tool, _FUNCTIONS), _read_function)[0]


def write(tool: Tool) -> Json:
    described = {"description": tool.description} if tool.description else {}
    schema = without(tool.schema, "$schema")
    return {_FUNCTIONS: [{"name": tool.name, **described, "parametersJsonSchema": schema}]}


def _read_function(function: Json) -> Tool:
    schema = optional(function, key_in(function, "parametersJsonSchema"), dict)
    schema = schema or _json_schema(optional(function, "parameters", dict))
    return Tool(
        member(function, "name", str),
        optional(function, "description", str),
        schema or {"type": "object", "properties": {}},
    )


def _json_schema(node: Any) -> Any:
    """Gemini's own kind of schema, a subset of OpenAPI's, as a JSON schema."""
    if isinstance(node, list):
        return [_json_schema(inner) for inner in node]
    if not isinstance(node, dict):
        return node
    schema = without(on_the_wire(node), "nullable", "propertyOrdering")
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = [kind.lower(), "null"] if node.get("nullable") else kind.lower()
    for key in schema.keys() & {"items", "anyOf", "additionalProperties"}:
        schema[key] = _json_schema(schema[key])
    for key in schema.keys() & {"properties", "defs"}:
        if isinstance(schema[key], dict):
            schema[key] = {name: _json_schema(inner) for name, inner in schema[key].items()}
    if "defs" in schema:
        schema["$defs"] = schema.pop("defs")
    if "ref" in schema:
        schema["$ref"] = str(schema.pop("ref")).replace("#/defs/", "#/$defs/")
    return schema
