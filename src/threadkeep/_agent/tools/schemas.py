"""A function's JSON schema, from its signature and docstring, and the check of its arguments."""

import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

from threadkeep._errors import InputError
from threadkeep._plain import Json

if TYPE_CHECKING:
    from pydantic import ValidationError

_LISTED_ERRORS = 8
# Google's, NumPy's and Sphinx's ways to list parameters. Deeper lines continue the one above.
_GOOGLE = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n|\n)+)", re.MULTILINE)
_GOOGLE_ITEM = re.compile(r"^(\w+)(?: \(.*?\))?:(.*\n(?:[ \t]+.*\n)*)", re.MULTILINE)
_NUMPY = re.compile(r"^Parameters\n-{3,}\n((?:(?!.*\n-{3,}\n).*\n)+)", re.MULTILINE)
_NUMPY_ITEM = re.compile(r"^(\w+)(?: ?:.*)?\n((?:[ \t]+.*\n)+)", re.MULTILINE)
_SPHINX_ITEM = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*\n(?:[ \t]+.*\n)*)", re.MULTILINE)


class BadArgumentsError(InputError):
    """Its text is for the model, so that it can call again."""


class Signature:
    """The parameters that a model fills in. Those of the type `injected` are kept from it."""

    def __init__(self, function: Callable[..., Any], name: str, injected: type) -> None:
        import pydantic
        from pydantic.json_schema import GenerateJsonSchema

        class Untitled(GenerateJsonSchema):
            def field_title_should_be_set(self, schema: Any) -> bool:
                return False

        parameters, hints = _parameters(function, name)
        self.injected = [p.name for p in parameters if _names_type(hints.get(p.name), injected)]
        shown = [p for p in parameters if p.name not in self.injected]
        self.names = [p.name for p in shown]
        # Aliases, since a parameter may be named like an attribute of pydantic's, such as `json`.
        fields: dict[str, Any] = {
            f"field_{index}": (
                Annotated[hints.get(p.name, Any), pydantic.Field(alias=p.name)],
                ... if p.default is p.empty else p.default,
            )
            for index, p in enumerate(shown)
        }
        # NaN is neither above nor below a limit, so it would slip past an approval's predicate.
        config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
        try:
            self._model = pydantic.create_model(name, __config__=config, **fields)
            self.schema: Json = self._model.model_json_schema(schema_generator=Untitled)
        except pydantic.PydanticUserError as error:
            raise InputError(
                f"A parameter of the tool {name} has no JSON form. Use plain types, dataclasses or "
                f"pydantic models. {error.message.partition('. ')[0]}."
            ) from error
        del self.schema["title"]
        self.description, described = read_docstring(inspect.getdoc(_innermost(function)) or "")
        for parameter in described.keys() & self.schema["properties"].keys():
            self.schema["properties"][parameter].setdefault("description", described[parameter])

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as the function takes them, defaults included."""
        import pydantic

        if arguments.keys() == {"_raw"}:
            raise BadArgumentsError("The arguments are not a valid JSON object.")
        try:
            values = self._model.model_validate(arguments)
        except pydantic.ValidationError as error:
            raise BadArgumentsError(f"Invalid arguments.\n{list_faults(error)}") from None
        return {name: getattr(values, f"field_{index}") for index, name in enumerate(self.names)}


def list_faults(error: "ValidationError") -> str:
    faults = error.errors()[:_LISTED_ERRORS]
    return "\n".join(f"{'.'.join(map(str, f['loc'])) or 'value'}: {f['msg']}" for f in faults)


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description without its list of parameters, and each parameter's text."""
    text += "\n"
    items = _SPHINX_ITEM.findall(text)
    text = _SPHINX_ITEM.sub("", text)
    for section, item in ((_GOOGLE, _GOOGLE_ITEM), (_NUMPY, _NUMPY_ITEM)):
        if found := section.search(text):
            items += item.findall(textwrap.dedent(found[1]))
            text = text[: found.start()] + text[found.end() :]
    return text.strip(), {name: " ".join(words.split()) for name, words in items}


def _parameters(
    function: Callable[..., Any], name: str
) -> tuple[list[inspect.Parameter], dict[str, Any]]:
    # What partial() fixed, such as a user's id, is not the model's to change.
    unwrapped = inspect.unwrap(function)
    fixed = unwrapped.keywords if isinstance(unwrapped, partial) else {}
    try:
        declared = inspect.signature(function).parameters.values()
        parameters = [p for p in declared if p.name not in fixed]
        annotations = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
        inner = _innermost(function)
        scope = getattr(inner, "__globals__", None) or vars(inspect.getmodule(inner) or inspect)
        holder = SimpleNamespace(__annotations__=annotations)
        hints = typing.get_type_hints(holder, scope, include_extras=True)
    except (NameError, TypeError, ValueError) as error:
        raise InputError(
            f"The signature of the tool {name} cannot be read: {error}. "
            "Define or import its types at the top of its module."
        ) from error
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InputError(
                f"The tool {name} has the {parameter.kind.description} parameter "
                f"'{parameter.name}'. A model gives arguments by name, so name each one."
            )
    return parameters, hints


def _innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, partial) else function


def _names_type(hint: object, kind: type) -> bool:
    return hint is kind or kind in typing.get_args(hint)
