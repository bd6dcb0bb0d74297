"""JSON schemas, in the subset that providers enforce."""

from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.fields import without
from threadkeep._providers.parts import to_json

SCHEMA_NAME = "answer"

_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "pattern"),
)
_NEVER_ENFORCED = ("default", "discriminator", "uniqueItems", "examples", "$schema")


def for_provider(schema: Json, *, keeps_bounds: bool) -> tuple[Json, bool]:
    """The schema as structured output takes it, and whether it can be enforced strictly.

    Objects are closed, with every property required. Claude refuses bounds, so without
    `keeps_bounds` they move to the description. Mappings with free keys cannot be strict.
    """
    strict = True

    def closed(node: Any) -> Any:
        nonlocal strict
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return {"$ref": node["$ref"]}
        node = without(node, *_NEVER_ENFORCED)
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        for key in node.keys() & {"properties", "$defs", "definitions"}:
            node[key] = {name: closed(inner) for name, inner in node[key].items()}
        for key in node.keys() & {"anyOf", "allOf", "prefixItems"}:
            node[key] = [closed(inner) for inner in node[key]]
        for key in node.keys() & {"items", "additionalProperties"}:
            node[key] = closed(node[key])
        if "enum" in node and "type" not in node:
            kinds = sorted({_TYPES[type(value)] for value in node["enum"]})
            node["type"] = kinds[0] if len(kinds) == 1 else kinds
        if "properties" in node and not node.get("additionalProperties"):
            node |= {"required": list(node["properties"]), "additionalProperties": False}
        elif node.get("type") == "object" or "prefixItems" in node or not node:
            strict = False
        if not keeps_bounds and (bounds := {key: node.pop(key) for key in _BOUNDS if key in node}):
            node["description"] = f"{node.get('description', '')} {to_json(bounds)}".strip()
        return node

    # The root has to be the object itself, not a reference to it.
    root = {**_resolved(schema), **without(schema, "$ref")}
    if "$ref" in schema and "$defs" in root and to_json(schema).count(to_json(schema["$ref"])) == 1:
        root["$defs"] = without(root["$defs"], schema["$ref"].rpartition("/")[2])
    result = closed(root if root.get("$defs") else without(root, "$defs"))
    return result, strict


def _resolved(schema: Json) -> Json:
    target = schema
    for step in schema.get("$ref", "#").split("/")[1:]:
        target = target[step]
    return target
