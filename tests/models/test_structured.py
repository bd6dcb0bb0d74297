import json
from typing import Annotated, Literal

import msgspec
import pytest

from tests.models.driving import Driver
from threadkeep._errors import ModelError
from threadkeep._models.completion import BadOutputError
from threadkeep._models.model import Model
from threadkeep._models.structured import ask
from threadkeep._providers.schemas import for_provider
from threadkeep.testing import Reply, ScriptedModel


class Claim(msgspec.Struct):
    kind: Literal["fact", "request"]
    entries: Annotated[list[int], msgspec.Meta(max_length=3)]
    quote: str | None = None


class Summary(msgspec.Struct):
    claims: list[Claim] = []


SUMMARY = Summary([Claim("fact", [1], "땅콩 {알레르기")])
JSON = msgspec.json.encode(SUMMARY).decode()


def asked(model, driver=None):
    driver = driver or Driver()
    return driver.run(ask(driver.rt, model, system="Summarise.", user="Hi.", output=Summary))


def test_each_provider_is_given_the_schema(serve, name, driver):
    server, model = serve([SUMMARY]), Model(name)
    answer = asked(model, driver=driver)
    assert answer.value == SUMMARY and answer.usage.output > 0
    schema = server.requests[0].body
    for key in {
        "anthropic": "output_config format schema",
        "converse": "outputConfig textFormat structure jsonSchema schema",
        "openai-chat": "response_format json_schema schema",
        "openai-responses": "text format schema",
    }[model.format].split():
        schema = schema[key]
    schema = json.loads(schema) if model.format == "converse" else schema
    assert (schema["type"], list(schema["$defs"])) == ("object", ["Claim"])
    claim = schema["$defs"]["Claim"]
    assert (claim["required"], claim["additionalProperties"]) == (list(claim["properties"]), False)
    assert ("maxItems" in claim["properties"]["entries"]) == name.startswith("openai")


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{JSON}\n```",
        f"Sure {{ok}}, not {{}} but:\n{JSON}\nAnything else? {{",
        f'<think>{{"claims": [], "draft": "{"x" * 99}"}}</think>{JSON}',
    ],
)
def test_json_is_found_among_prose(text):
    assert asked(ScriptedModel([text])).value == SUMMARY


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(JSON, stop="cut_off"), "cut off"),
        (Reply("No.", stop="refused"), "refused"),
        (Reply(" "), "empty"),
        (Reply("I cannot."), "not the schema"),
        (Reply(JSON.replace("fact", "wish")), "not the schema"),
        (Reply(JSON.replace("[1]", '["1"]')), "not the schema"),
        (Reply('{"claims": [{"kind": "fact"}]}'), "not the schema"),
        (Reply(JSON[:-2]), "not the schema"),
    ],
)
def test_bad_output_names_its_cause(reply, cause):
    with pytest.raises(BadOutputError, match=cause) as caught:
        asked(ScriptedModel([reply]))
    assert caught.value.cause == cause and caught.value.usage.input > 0


def test_a_model_without_structured_output_is_asked_in_words():
    def answer(request):
        if "response_format" in request.body:
            raise ModelError("This response_format type is unavailable", status=400)
        return SUMMARY

    model = ScriptedModel(answer, format="openai-chat")
    assert asked(model).value == SUMMARY
    assert '"claims"' in model.requests[1].body["messages"][0]["content"]


def test_free_keys_and_recursion_survive():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/N"}}}
    schema, strict = for_provider({"$ref": "#/$defs/N", "$defs": {"N": node}}, keeps_bounds=True)
    assert strict and "N" in schema["$defs"]
    free = msgspec.json.schema(dict[str, int])
    assert for_provider(free, keeps_bounds=True) == (free, False)
