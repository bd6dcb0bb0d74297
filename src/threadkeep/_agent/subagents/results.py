"""The format that a subagent has to answer in."""

import re
from collections.abc import Mapping
from typing import Any

from threadkeep._agent.tools.schemas import list_faults
from threadkeep._errors import InputError
from threadkeep._models.structured import json_objects, without_thinking
from threadkeep._providers.parts import to_json

_FENCED = re.compile(r"```(?:json)?[ \t\r]*\n(.*?)```", re.DOTALL)


class BadResultError(InputError):
    """An answer does not fit the format. The text is for the subagent, which may answer again."""


class ResultFormat:
    """The type of a subagent's answer, as an instruction for it and as a check of its reply."""

    def __init__(self, kind: Any) -> None:
        import pydantic

        remedy = "Give a type, such as a dataclass, a pydantic model or list[str]."
        if kind is None or isinstance(kind, Mapping | str):
            raise InputError(f"result is {kind!r:.60}. {remedy}")
        self._adapter: pydantic.TypeAdapter[Any] | None = None
        self.instruction = "Your last reply is the result. It goes to the agent that set the task."
        if kind is not str:
            try:
                self._adapter = pydantic.TypeAdapter(kind)
                schema = to_json(self._adapter.json_schema())
            except pydantic.PydanticUserError as error:
                raise InputError(f"The result {kind!r:.60} has no JSON form. {remedy}") from error
            self.instruction += f" It must be only JSON of this schema:\n{schema}"

    def check(self, reply: str) -> str:
        """What the parent's model reads: the text, or the value's JSON with no prose round it."""
        import pydantic
        import pydantic_core

        if not (text := without_thinking(reply).strip()):
            raise BadResultError("The reply is empty.")
        if self._adapter is None:
            return text
        # Only the likeliest is tried: a small object in the prose must not stand in for a bad one.
        for candidate in (text, *sorted(_embedded(text), key=len, reverse=True)[:1]):
            try:
                pydantic_core.from_json(candidate, allow_inf_nan=False)  # NaN would come up as null
            except (ValueError, TypeError):
                continue
            try:
                value = self._adapter.validate_json(candidate)
                return self._adapter.dump_json(value, by_alias=True).decode()
            except pydantic.ValidationError as error:
                raise BadResultError(list_faults(error)) from None
            except Exception as error:  # the caller's validators may raise anything
                raise BadResultError(repr(error)) from error
        raise BadResultError("The reply is not JSON.")


def _embedded(text: str) -> list[str]:
    return _FENCED.findall(text) or [to_json(value) for _, value in json_objects(text)]
