"""JSON schemas: the subset that providers enforce, and a check of what comes back."""

from typing import Any

from threadkeep._formats.base import without
from threadkeep._formats.parts import to_json
from threadkeep._plain import Json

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
    root = {**_resolved(schema, schema), **without(schema, "$ref")}
    if "$ref" in schema and "$defs" in root and to_json(schema).count(to_json(schema["$ref"])) == 1:
        root["$defs"] = without(root["$defs"], schema["$ref"].rpartition("/")[2])
    result = closed(root if root.get("$defs") else without(root, "$defs"))
    return result, strict


def mismatch(value: Any, schema: Any, root: Json | None = None, place: str = "$") -> str | None:
    """How a value breaks the schema's types, enums or keys, or None. Bounds are not checked."""
    if not isinstance(schema, dict):
        return None if schema else f"{place} is not allowed"
    root = root or schema
    schema = _resolved(schema, root)
    kind, wanted = _TYPES[type(value)], schema.get("type")
    kinds = [wanted] if isinstance(wanted, str) else wanted
    if kinds and kind not in kinds and not (kind == "integer" and "number" in kinds):
        return f"{place} is {kind}, not {' or '.join(kinds)}"
    if value not in schema.get("enum", [schema.get("const", value)]):
        return f"{place} is not one of the allowed values"
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices and all(mismatch(value, choice, root, place) for choice in choices):
        return f"{place} fits none of its alternatives"
    inner = [(value, part, place) for part in schema.get("allOf", ())]
    if kind == "object":
        if missing := [key for key in schema.get("required", ()) if key not in value]:
            return f"{place}.{missing[0]} is missing"
        known, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        inner += [(item, known.get(key, others), f"{place}.{key}") for key, item in value.items()]
    elif kind == "array":
        leading, rest = dict(enumerate(schema.get("prefixItems", ()))), schema.get("items", True)
        inner += [(item, leading.get(i, rest), f"{place}[{i}]") for i, item in enumerate(value)]
    return next(filter(None, (mismatch(item, part, root, at) for item, part, at in inner)), None)


def _resolved(schema: Json, root: Json) -> Json:
    if "$ref" not in schema:
        return schema
    target = root
    for step in schema["$ref"].split("/")[1:]:
        target = target[step]
    return target
