"""A function's JSON schema, from its signature and docstring, and the check of its arguments."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from threadkeep._errors import InputError
from threadkeep._plain import Json

if TYPE_CHECKING:
    from pydantic import ValidationError

_LISTED_ERRORS = 8
# Where each style lists parameters. griffe reads the lists, but it gives no positions and rewords
# the other sections, which the model is to get as they were written.
_PARAMETER_LISTS: dict[Literal["sphinx", "google", "numpy"], str] = {
    "sphinx": r"^:param (?:[^:\n]* )?\w+:.*\n(?:[ \t]+.*\n)*",
    "google": r"^(?:Args|Arguments|Parameters):\n(?:[ \t]+.*\n|\n)+",
    "numpy": r"^Parameters\n-{3,}\n(?:(?!.*\n-{3,}\n).*\n)+",
}


class BadArgumentsError(InputError):
    """A call's arguments do not fit its tool. The text is for the model, which may call again."""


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
    described: dict[str, str] = {}
    for style, pattern in _PARAMETER_LISTS.items():
        lists = re.findall(pattern, text, re.MULTILINE)
        for listed in lists if style == "sphinx" else lists[:1]:  # Sphinx has one for each name
            described |= _read_parameters(listed, style)
            text = text.replace(listed, "", 1)
    return text.strip(), described


def _read_parameters(listed: str, style: Literal["sphinx", "google", "numpy"]) -> dict[str, str]:
    """The first paragraph about each parameter, on one line."""
    import griffe

    # griffe takes no blank line below a heading, nor a colon in a type, as in (:obj:`str`).
    listed = re.sub(r"\A(\w+:\n)\n+|(?<=\w) \([^)\n]*:.*?\)(?=:)", r"\1", listed)
    sections = griffe.parse(griffe.Docstring(f"Summary.\n\n{listed}"), style, warnings=False)
    lists = (one.value for one in sections if isinstance(one, griffe.DocstringSectionParameters))
    return {
        parameter.name: " ".join(parameter.description.partition("\n\n")[0].split())
        for parameters in lists
        for parameter in parameters
        if parameter.description or style != "numpy"  # which lists a name for its type alone
    }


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
