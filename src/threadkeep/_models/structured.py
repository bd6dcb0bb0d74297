"""One question to a model, answered as a checked structure."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from threadkeep._errors import ModelError
from threadkeep._models.completion import BadOutputError, Completion
from threadkeep._models.model import Model
from threadkeep._models.runtime import Runtime
from threadkeep._plain import Json
from threadkeep._providers.errors import refuses_schema
from threadkeep._providers.parts import Message, Text, Usage, to_json

T = TypeVar("T")

_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_OBJECT_START = re.compile(r'\{\s*["}]')
# An escape outside a string is skipped, or each escaped quote would start a search to the end.
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|\\"|[{}]')
_MOST_DAMAGED = 200  # json counts the lines before each fault, so many take quadratic time


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    usage: Usage


async def ask(
    rt: Runtime,
    model: Model,
    *,
    system: str,
    user: str,
    output: type[T],
    max_output: int | None = None,
) -> Answer[T]:
    """Ask for `output`, a msgspec Struct.

    Fences and prose round the JSON are ignored. Raises BadOutputError, which carries the usage, if
    the reply is cut off, refused, empty or not the schema. A bad reply is not asked for again.
    """
    schema = msgspec.json.schema(output)
    try:
        request = _request(model, system, user)
        completion = await rt.complete(model, request, max_output=max_output, schema=schema)
    except ModelError as error:
        if not refuses_schema(error):
            raise
        # Older models and many compatible servers have no structured output, but can write JSON.
        system = f"{system}\n\nAnswer with only a JSON object of this schema:\n{to_json(schema)}"
        completion = await rt.complete(model, _request(model, system, user), max_output=max_output)
    return Answer(_read(model, completion, output), completion.usage)


def _request(model: Model, system: str, user: str) -> Json:
    format = model._provider.format
    leading = [Message("system", [Text(system)])] if system.strip() else []
    return format.request(leading, None, format.write(Message("user", [Text(user)])))


def _read(model: Model, completion: Completion, output: type[T]) -> T:
    usage = completion.usage
    if completion.stop == "refused":
        message = f"{model.name} refused to answer. Try another model."
        raise BadOutputError(message, cause="refused", usage=usage)
    if completion.stop in ("cut_off", "overflowed", "paused"):
        message = f"{model.name}'s answer was cut off. Raise max_output, or ask about less."
        raise BadOutputError(message, cause="cut off", usage=usage)
    text = without_thinking(completion.text)
    if not text.strip():
        message = f"{model.name}'s answer was empty. Try again, or use another model."
        raise BadOutputError(message, cause="empty", usage=usage)
    problems = []
    # The longest first: prose may hold a small object, which a lenient schema would accept.
    for _, value in sorted(json_objects(text), key=lambda found: -found[0]):
        try:
            return msgspec.convert(value, output)
        except msgspec.ValidationError as error:
            problems.append(str(error))
    raise BadOutputError(
        f"{model.name}'s answer is not the schema: {problems[0] if problems else 'no JSON object'}"
        ". Try again, or use a stronger model.",
        cause="not the schema",
        usage=usage,
    )


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text)


def json_objects(text: str) -> Iterator[tuple[int, Json]]:
    """Each outermost JSON object in the text, with its length."""
    decoder, position, damaged = json.JSONDecoder(strict=False), 0, 0
    while damaged < _MOST_DAMAGED and (start := _OBJECT_START.search(text, position)):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            # Objects inside a damaged one are only fragments of the answer.
            position = _end_of_braces(text, start.start())
            damaged += 1
        else:
            yield position - start.start(), value


def _end_of_braces(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.end()
    return len(text)
