"""The real SDK clients against the server: replies, streams, refusals and faults."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import boto3
import httpx2
import openai
import pytest
import urllib3
from botocore.config import Config
from botocore.exceptions import ClientError, HTTPClientError

from threadkeep._errors import InputError, ThreadkeepError
from threadkeep.testing import Fault, LoopbackServer, Reply, ToolCall

HI = {"role": "user", "content": "안녕하세요, hello"}
HI_IN_BLOCKS = {"role": "user", "content": [{"text": HI["content"]}]}
REFUSED = (anthropic.APIStatusError, openai.APIStatusError, ClientError)
AWS = boto3.Session("loopback", "loopback", region_name="us-east-1")


class Claude:
    """Each of these wraps an SDK. `ask` gives (what to replay, text, calls, stop reason)."""

    client = anthropic.Anthropic
    first = HI
    stops = ("end_turn", "tool_use", "max_tokens", "refusal", "model_context_window_exceeded")
    overflow = "prompt is too long"

    def __init__(self):
        self.api = self.client(max_retries=0, timeout=10).messages

    def ask(self, messages, stream=False):
        request = {"model": "claude-opus-5-5", "max_tokens": 99, "messages": messages}
        if stream:
            with self.api.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = self.api.create(**request)
            type(message).model_validate(message.to_dict())
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.id, block.input) for block in message.content if block.type == "tool_use"]
        return [{"role": "assistant", "content": message.content}], text, calls, message.stop_reason

    def result(self, id):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id}]}

    def count(self, messages):
        return self.api.count_tokens(model="claude-opus-5", messages=messages).input_tokens


class ClaudeBeta(Claude):
    def __init__(self):
        self.api = self.client(max_retries=0, timeout=10).beta.messages


class Bedrock(Claude):
    client = anthropic.AnthropicBedrock
    overflow = "Input is too long"


class BedrockBeta(ClaudeBeta, Bedrock):
    pass


class Mantle(Claude):
    client = anthropic.AnthropicBedrockMantle


class Converse:
    first = HI_IN_BLOCKS
    stops = (*Claude.stops[:3], "content_filtered", Claude.stops[4])
    overflow = "Input is too long"
    model = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-opus-5-5"

    def __init__(self):
        self.api = AWS.client("bedrock-runtime", config=Config(retries={"max_attempts": 0}))

    def ask(self, messages, stream=False):
        tools = {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": {}}}}]}
        request = {"modelId": self.model, "messages": messages, "toolConfig": tools}
        if stream:
            content, stop = self.gather(self.api.converse_stream(**request)["stream"])
        else:
            response = self.api.converse(**request)
            content, stop = response["output"]["message"]["content"], response["stopReason"]
        text = "".join(block.get("text", "") for block in content)
        uses = [block["toolUse"] for block in content if "toolUse" in block]
        calls = [(use["toolUseId"], use["input"]) for use in uses]
        return [{"role": "assistant", "content": content}], text, calls, stop

    def gather(self, events):
        content, block, stop = [], {}, None
        for event in events:
            [(name, data)] = event.items()
            for kind, piece in (data.get("start") or data.get("delta") or {}).items():
                fields = block.setdefault(kind, {})
                for key, value in ({"": piece} if kind == "text" else piece).items():
                    fields[key] = fields.get(key, "") + value
            if name == "contentBlockStop":
                [(kind, fields)] = block.items()
                if kind == "toolUse":
                    fields["input"] = json.loads(fields["input"])
                shapes = {"text": fields.get(""), "reasoningContent": {"reasoningText": fields}}
                content.append({kind: shapes.get(kind, fields)})
                block = {}
            stop = data.get("stopReason", stop)
        return content, stop

    def result(self, id):
        return {"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": []}}]}

    def count(self, messages):
        counted = self.api.count_tokens(modelId="m", input={"converse": {"messages": messages}})
        return counted["inputTokens"]


class Chat:
    first = HI
    stops = ("stop", "tool_calls", "length", "content_filter", "length")
    overflow = "context (length|window)"

    def __init__(self):
        self.api = openai.OpenAI(max_retries=0, timeout=10)

    def ask(self, messages, stream=False):
        if stream:
            with self.api.chat.completions.stream(model="gpt-5", messages=messages) as events:
                choice = events.get_final_completion().choices[0]
        else:
            completion = self.api.chat.completions.create(model="gpt-5", messages=messages)
            choice = type(completion).model_validate(completion.to_dict()).choices[0]
        message = choice.message
        calls = [(c.id, json.loads(c.function.arguments)) for c in message.tool_calls or []]
        replay = message.model_dump(include={"role", "content", "tool_calls"})
        return [replay], message.content, calls, choice.finish_reason

    def result(self, id):
        return {"role": "tool", "tool_call_id": id, "content": "done"}


class Responses(Chat):
    stops = ("completed", "completed", "max_output_tokens", "content_filter", "max_output_tokens")

    def ask(self, messages, stream=False):
        request = {"model": "gpt-5", "input": messages}
        if stream:
            with self.api.responses.stream(**request) as events:
                seen = list(events)
            if seen[-1].type == "error":
                raise RuntimeError(seen[-1].message)
            response = seen[-1].response
            deltas = [event.delta for event in seen if event.type == "response.output_text.delta"]
            assert "".join(deltas) == response.output_text
        else:
            response = self.api.responses.create(**request)
            type(response).model_validate(response.to_dict())
        uses = [item for item in response.output if item.type == "function_call"]
        calls = [(use.call_id, json.loads(use.arguments)) for use in uses]
        stop = getattr(response.incomplete_details, "reason", response.status)
        return response.output, response.output_text, calls, stop

    def result(self, id):
        return {"type": "function_call_output", "call_id": id, "output": "done"}

    def count(self, messages):
        return self.api.responses.input_tokens.count(model="gpt-5", input=messages).input_tokens


SDKS = [Claude, ClaudeBeta, Bedrock, BedrockBeta, Mantle, Converse, Chat, Responses]
every_sdk = pytest.mark.parametrize("sdk", SDKS)
every_wire = pytest.mark.parametrize("sdk", [Claude, Bedrock, Converse, Chat, Responses])
both_ways = pytest.mark.parametrize("stream", [False, True])


@every_sdk
@both_ways
def test_a_tool_round_with_thinking_replays(serve, sdk, stream):
    arguments = {"city": "서울", "days": 3}
    first = Reply("Let me look. 잠시만요.", [ToolCall("f", arguments)], thinking="Needs the tool.")
    server = serve([first, "Sunny."])
    api = sdk()
    said, text, [(id, received)], stop = api.ask([api.first], stream)
    assert (text, received, stop) == (first.text, arguments, api.stops[1])
    assert api.ask([api.first, *said, api.result(id)], stream)[1:] == ("Sunny.", [], api.stops[0])
    assert [(r.stream, r.violations) for r in server.requests] == [(stream, [])] * 2
    assert "input_transformations" not in server.requests[1].response


@every_wire
def test_stop_reasons(serve, sdk):
    stops = ("finished", "wants_tools", "cut_off", "refused", "overflowed")
    serve([Reply(stop=stop) for stop in stops])
    api = sdk()
    assert tuple(api.ask([api.first])[3] for _ in stops) == api.stops


@every_wire
def test_a_refused_request_is_recorded_and_uses_no_reply(serve, sdk):
    server = serve(["kept"])
    api = sdk()
    with pytest.raises(REFUSED, match=r"(?s)(400|ValidationException).*answers no open call"):
        api.ask([api.result("orphan")])
    assert "'orphan'" in server.requests[0].violations[0]
    assert api.ask([api.first])[1] == "kept"
    with pytest.raises(REFUSED, match="no reply is left"):
        api.ask([api.first])


@every_wire
def test_the_window(serve, sdk):
    def count(text):
        return 10 * text.count("hello")

    serve(window=10, count_tokens=count)
    assert sdk().ask([sdk.first])[1] == "OK"
    serve(window=9, count_tokens=count)
    with pytest.raises(REFUSED, match=sdk.overflow) as refusal:
        sdk().ask([sdk.first])
    if issubclass(sdk, Chat):
        assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize("sdk", [sdk for sdk in SDKS if sdk is not Chat])
def test_counting(serve, sdk):
    serve([], count_tokens=len, window=1)
    assert sdk().count([sdk.first]) == len(HI["content"])


@every_wire
@pytest.mark.parametrize(
    ("status", "names"),
    [
        (429, ("RateLimitError", "ThrottlingException")),
        (500, ("InternalServerError", "InternalServerException")),
    ],
)
def test_error_statuses(serve, sdk, status, names):
    serve([Fault(status=status)])
    with pytest.raises(REFUSED) as error:
        sdk().ask([sdk.first])
    assert error.typename in names


@every_wire
@both_ways
def test_a_broken_connection(serve, sdk, stream):
    serve([Fault(break_stream_after=3)])
    lost = (anthropic.APIConnectionError, openai.APIConnectionError, httpx2.TransportError)
    with pytest.raises((*lost, HTTPClientError, urllib3.exceptions.ProtocolError)):
        sdk().ask([sdk.first], stream)


@every_wire
def test_an_error_inside_a_stream(serve, sdk):
    serve([Fault(status=500, break_stream_after=3)])
    with pytest.raises(Exception, match="A scripted fault"):
        sdk().ask([sdk.first], stream=True)


@pytest.mark.parametrize("sdk", [Claude, Chat, Responses])
@both_ways
def test_a_malformed_body(serve, sdk, stream):
    serve([Fault(malformed=True)])
    with pytest.raises(json.JSONDecodeError):
        sdk().ask([sdk.first], stream)


def test_the_sdk_retries_past_faults_and_a_delay(serve):
    server = serve([Fault(status=429), Fault(status=529), Fault(delay=600), "at last"])
    client = anthropic.Anthropic(max_retries=3, timeout=1)
    message = client.messages.create(model="m", max_tokens=1, messages=[HI])
    assert (message.content[0].text, len(server.requests)) == ("at last", 4)


def test_malformed_arguments(serve):
    serve(lambda _: Reply(calls=[ToolCall("f", '{"a": "b', id="mine")], stop="cut_off"))
    choice = Chat().api.chat.completions.create(model="m", messages=[HI]).choices[0]
    assert choice.message.tool_calls[0].function.arguments == '{"a": "b'
    assert Claude().ask([HI])[2] == [("mine", {})]
    events = Claude().api.create(model="m", max_tokens=1, messages=[HI], stream=True)
    pieces = [event.delta.partial_json for event in events if event.type == "content_block_delta"]
    assert "".join(pieces) == '{"a": "b'


@both_ways
def test_a_paused_turn_can_be_resent(serve, stream):
    serve([Reply("Searching.", stop="paused"), "Found."])
    said, _, _, stop = Claude().ask([HI], stream)
    assert (stop, Claude().ask([HI, *said])[1]) == ("pause_turn", "Found.")


def test_a_raw_body_is_verbatim(serve):
    raw = {"id": "m", "content": [{"type": "novel", "z": 1, "a": 2}], "usage": {}}
    serve([Reply(raw=raw)])
    response = Claude().api.with_raw_response.create(model="m", max_tokens=1, messages=[HI])
    assert response.http_response.text == json.dumps(raw)


def test_embeddings(serve):
    serve([])
    create = Chat().api.embeddings.create
    texts = ["땅콩 알레르기", "땅콩 알레르기가 있어요", "window seat"]
    a, b, c = (row.embedding for row in create(model="e", input=texts, dimensions=64).data)
    near, far = (sum(x * y for x, y in zip(a, other, strict=True)) for other in (b, c))
    assert len(a) == 64 and near > far
    plain = create(model="e", input=texts[0], dimensions=64, encoding_format="float")
    assert plain.data[0].embedding == pytest.approx(a)
    with pytest.raises(openai.BadRequestError, match="non-empty"):
        create(model="e", input=[""])


def test_concurrent_requests_each_get_their_own_step(serve):
    serve([str(n) for n in range(20)])
    api = Chat()
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: int(api.ask([HI])[1]), range(20))) == list(range(20))


@pytest.mark.parametrize(
    ("path", "payload", "status"),
    [("/v1/messages", b"{", 400), ("/v1/responses", b"[]", 400), ("/nowhere", b"{}", 404)],
)
def test_unreadable_requests(serve, path, payload, status):
    server = serve()
    assert httpx2.post(server.url + path, content=payload).status_code == status
    assert server.requests[0].violations


def test_an_exception_in_the_script_is_raised_when_the_block_ends():
    with pytest.raises(ZeroDivisionError), LoopbackServer(lambda _: 1 / 0) as server:
        answer = httpx2.post(f"{server.url}/v1/responses", json={"model": "m", "input": "x"})
    assert answer.status_code == 400


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Reply(stop="end_turn"),
        lambda: Reply(calls=[{"name": "f"}]),
        lambda: Fault(status=200),
        lambda: LoopbackServer("hello"),
        lambda: LoopbackServer([42]),
    ],
)
def test_a_bad_script_fails_where_it_is_written(mistake):
    with pytest.raises(InputError):
        mistake()


def test_there_is_no_url_outside_the_block():
    with pytest.raises(ThreadkeepError, match="not running"):
        _ = LoopbackServer().url


def test_importing_loads_no_sdk():
    code = "import sys, threadkeep.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pytest", "anthropic", "openai", "botocore"} & set(loaded)
