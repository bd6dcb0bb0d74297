"""Names, options, clients and the wording of errors."""

import asyncio
import inspect
import socket
import subprocess
import sys
import traceback

import anthropic
import boto3
import openai
import pytest

import threadkeep as tk
from tests.models.driving import Driver, asking
from threadkeep._errors import ContextOverflowError, ModelError
from threadkeep._models.model import Model, to_model
from threadkeep._models.runtime import run_sync
from threadkeep.testing import Fault, LoopbackServer, Reply, ScriptedModel

CLAUDE = "anthropic:claude-opus-5"


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("claude-opus-5", {}, "does not name a provider"),
        ("openai:", {}, "does not name a provider"),
        (CLAUDE, {"max_tokens": 5}, "max_output="),
        ("converse:nova", {"inferenceConfig": {"maxTokens": 5}}, "max_output="),
        ("openai:gpt-5.6", {"previous_response_id": "r"}, "holds the conversation"),
        ("openai:gpt-5.6", {"background": True}, "waits for its reply"),
        (CLAUDE, {"api_key": "k"}, "environment variable"),
        (CLAUDE, {"max_output": 0}, "at least 1"),
        (CLAUDE, {"max_output": 99, "window": 99}, "no room for a prompt"),
        (CLAUDE, {"max_output": 99, "thinking": {"budget_tokens": 1024}}, "leaves nothing"),
        (CLAUDE, {"client": object()}, "cannot call"),
    ],
)
def test_bad_arguments(name, options, cause):
    with pytest.raises(tk.InputError, match=cause):
        Model(name, **options)


def test_names_and_limits():
    model = to_model("bedrock:us.anthropic.claude-opus-5-v1:0")
    assert (model.id, model.format) == ("us.anthropic.claude-opus-5-v1:0", "anthropic")
    assert (model.window, model.max_output) == (None, 16_000)
    assert to_model(model) is model
    assert Model("openai-chat:local", window=2048).max_output == 512
    with pytest.raises(tk.InputError, match="not int"):
        to_model(3)


def test_a_long_thinking_budget_passes_the_sdks_time_guard(serve, driver):
    server = serve()
    model = Model(CLAUDE, thinking={"type": "enabled", "budget_tokens": 60_000})
    driver.complete(model)
    driver.complete(model, max_output=500)
    assert [request.body["max_tokens"] for request in server.requests] == [64_096, 60_500]


def test_options_and_betas_merge_with_the_request(serve):
    server, model = serve(), Model(CLAUDE, betas=["a", "b"], output_config={"effort": "low"})
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    request = asking(model) | {"betas": ["b", "c"], "context_management": edits}
    Driver().complete(model, request, schema={"type": "object", "properties": {}})
    assert run_sync(Driver().rt.count_tokens(model, request))
    for sent in server.requests:
        betas = sent.headers["anthropic-beta"].split(",")
        assert betas[:4] == ["a", "b", "c", "context-management-2025-06-27"]
    assert set(server.requests[0].body["output_config"]) == {"effort", "format"}


def test_every_beta_option_of_the_sdk_reaches_the_provider(serve):
    server, client = serve(), anthropic.Anthropic()
    plain, beta = (
        inspect.signature(one.messages.create).parameters for one in (client, client.beta)
    )
    options = beta.keys() - plain.keys() - {"betas", "thread"}
    assert options
    for option in options:
        Driver().complete(Model(CLAUDE, client=client, **{option: None}))
        assert option in server.requests[-1].body


@pytest.mark.parametrize("status", [429, 500])
def test_an_error_in_mid_stream_keeps_its_status(serve, name, status):
    serve([Fault(status=status, break_stream_after=2)])
    with pytest.raises(ModelError, match=r"(?i)try again") as caught:
        Driver().stream(Model(name))
    assert caught.value.status == status


def test_a_failed_connection_names_its_cause():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        client = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)
        with pytest.raises(ModelError, match="refused"):
            Driver().complete(Model(CLAUDE, client=client))


def test_options_reach_converse_and_responses(serve):
    server = serve()
    Driver().complete(Model("converse:nova", inferenceConfig={"topP": 0.5}, betas=["a"]))
    Driver().complete(Model("openai:gpt-5.6", reasoning={"effort": "low"}, extra_body={"x": 1}))
    converse, responses = (request.body for request in server.requests)
    assert converse["inferenceConfig"] == {"topP": 0.5, "maxTokens": 8192}
    assert converse["additionalModelRequestFields"] == {"anthropic_beta": ["a"]}
    assert (responses["store"], responses["x"]) == (False, 1)


def test_an_unknown_option_is_named(serve, name, driver):
    serve()
    with pytest.raises(tk.InputError, match="warmth"):
        driver.complete(Model(name, warmth=1))


def test_the_callers_client_is_used_instead_of_the_environment(serve, driver):
    ambient = serve()
    with LoopbackServer(lambda _: "Mine.") as own:
        clients = {
            CLAUDE: anthropic.Anthropic(base_url=own.url),
            "bedrock:anthropic.claude-opus-5": anthropic.AnthropicBedrockMantle(base_url=own.url),
            "converse:nova": boto3.Session().client("bedrock-runtime", endpoint_url=own.url),
            "openai:gpt-5.6": openai.OpenAI(base_url=f"{own.url}/v1"),
        }
        for name, client in clients.items():
            model = Model(name, client=client)
            assert driver.complete(model).text == driver.stream(model)[-1].text == "Mine."
    assert not ambient.requests


def test_an_async_client_alone_serves_only_async_calls(serve):
    serve()
    model = Model(CLAUDE, async_client=anthropic.AsyncAnthropic())
    assert [Driver("async").complete(model).text for _ in range(2)] == ["OK", "OK"]
    with pytest.raises(tk.InputError, match="client= as well"):
        Driver().complete(model)
    with pytest.raises(tk.InputError, match="as async_client="):
        Model(CLAUDE, client=anthropic.AsyncAnthropic())


def test_each_loop_gets_a_client_that_is_closed_with_it(serve):
    serve()
    model, rt = Model(CLAUDE), Driver("async").rt

    async def used_client():
        await rt.complete(model, asking(model))
        return await model._connection._loop_client()

    first, second = asyncio.run(used_client()), asyncio.run(used_client())
    assert first is not second and first.is_closed() and second.is_closed()


@pytest.mark.parametrize("prefix", ["anthropic", "openai"])
def test_a_missing_key_names_its_variable(serve, monkeypatch, tmp_path, prefix):
    serve()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    monkeypatch.delenv(f"{prefix.upper()}_API_KEY")
    with pytest.raises(ModelError, match=f"Check {prefix.upper()}_API_KEY"):
        Driver().complete(Model(f"{prefix}:any"))


def test_errors_hold_no_key(serve):
    key = "made-up-" + "0123456789"
    serve([Reply(raw={"error": {"message": "Incorrect key: sk-proj-abcdefgh"}})])
    for given in ("loopback", key + "\n"):
        model = Model("openai:gpt-5.6", client=openai.OpenAI(api_key=given, max_retries=0))
        with pytest.raises(ModelError) as caught:
            Driver().complete(model)
        shown = "".join(traceback.format_exception(caught.value))
        assert key not in shown and "abcdefgh" not in shown


def test_sdks_load_late_and_a_missing_one_names_its_extra():
    code = """
import sys
from tests.models.driving import NAMES, Driver
from threadkeep._models.model import Model
from threadkeep.testing import ScriptedModel
models = [Model(name) for name in NAMES]
assert not {"anthropic", "openai", "boto3", "opentelemetry"} & sys.modules.keys()
sys.modules.update(anthropic=None, openai=None, boto3=None)
assert Driver().complete(ScriptedModel()).text == "OK"
import threadkeep as tk
for name in NAMES:
    try:
        tk.open(":memory:", model=name)
    except ImportError as error:
        print(str(error).split("[")[1][:-2])
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout.split() == ["anthropic", "bedrock", "bedrock", "openai", "openai"]


@pytest.mark.parametrize(
    "said",
    [
        "prompt is too long: 210 tokens > 200 maximum",
        "input length and `max_tokens` exceed context limit: 190 + 30 > 200",
        "Input is too long for requested model.",
        "too many total text bytes: 10 > 9",
        "Too many input tokens. Max input tokens: 8192",
        "Your input exceeds the context window of this model.",
        "Input tokens exceed the configured limit of 9 tokens. Yours resulted in 12",
        "maximum context length is 8 tokens. However, you requested 11 tokens",
        "request (51 tokens) exceeds the available context size (20 tokens)",
        "Context size has been exceeded.",
        {"type": "exceed_context_size_error", "n_prompt_tokens": 7, "n_ctx": 4},
    ],
)
def test_overflow_wordings(said):
    assert isinstance(ScriptedModel(name=CLAUDE)._errors.reported(said, 400), ContextOverflowError)


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("Too many input tokens, please wait before trying again.", 429),
        ({"type": "rate_limit_error", "message": "Too many input tokens."}, None),
        ("Invalid 'input[3].call_id': string too long.", 400),
        ("max_tokens: 90000 > 64000, the maximum number of output tokens", 400),
    ],
)
def test_other_limits_are_not_overflows(said, status):
    assert type(ScriptedModel(name=CLAUDE)._errors.reported(said, status)) is ModelError


def test_run_sync_refuses_code_that_needs_a_loop():
    with pytest.raises(RuntimeError, match="needs an event loop"):
        run_sync(asyncio.sleep(0))
