"""Many images, SDKs' blocks as results, and replies that fail, through the real SDKs."""

import base64
import io

import pytest
from google.genai import types
from PIL import Image

import threadkeep as tk
from tests.agent.kit import drive
from tests.histories import user
from tests.models.driving import Driver, asking
from threadkeep.testing import Fault, Reply, ToolCall


def picture(width, height):
    Image.new("RGB", (width, height), "red").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def chat(model="gpt-4o", reason="stop", **usage):
    choice = {"finish_reason": reason, "message": {"role": "assistant", "content": "Hi"}}
    usage = {"prompt_tokens": 1000, "completion_tokens": 1000, **usage}
    return {"object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


@pytest.mark.parametrize(
    ("format", "model", "key", "count", "sent"),
    [
        ("anthropic", "claude-sonnet-4-5", "'media_type'", 130, 100),
        ("openai-chat", "gpt-4o", "data:image", 130, 130),
        ("openai-chat", "gpt-4o", "data:image", 300, 185),
        ("gemini", "gemini-3-flash-preview", "image/png'", 130, 66),
    ],
)
def test_many_images_fit_the_default_budget(session, format, model, key, count, sent):
    image = {"image": {"format": "png", "source": {"bytes": picture(1024, 768)}}}
    session.append(user([{"text": "See"}, *[image] * count]))
    request = session.context(format, model=model).request
    assert str(request).count(key) == sent
    assert str(request).count("image not shown") == count - sent
    assert session.context(format, model=model).request == request
    session.append([{"role": "assistant", "content": "Red."}, user("Sure?")])
    assert str(session.context(format, model=model).request).count(key) == sent


DOT = picture(30, 30)
PART = types.Part.from_bytes(data=DOT, mime_type="image/png")


@pytest.mark.parametrize(
    "value",
    [
        PART,
        [types.Part(text="Here"), PART],
        {"shot": PART},
        PART.inline_data,
        types.Content(parts=[PART]),
        types.Image(image_bytes=DOT),
        {"type": "resource", "resource": {"uri": "a:b", "blob": base64.b64encode(DOT).decode()}},
    ],
)
def test_an_sdks_block_is_sent_as_an_image(serve, session, value):
    def shot():
        """Take a screenshot."""
        return value

    server = serve([Reply(calls=[ToolCall("shot", {})]), "Seen"])
    tk.Agent("anthropic:claude-sonnet-4-5", tools=[shot]).run(session, "Look")
    blocks = server.requests[-1].body["messages"][2]["content"][0]["content"]
    assert base64.b64decode(blocks[-1]["source"]["data"]) == DOT
    assert "iVBOR" not in str(blocks[:-1])


def test_gemini_is_asked_again_when_the_connection_drops(serve, session, way):
    serve([Fault(break_stream_after=1, reply=Reply(text="word " * 50)), "Whole"])
    model = tk.Model("google:my-alias", profile="gemini-3-flash-preview")
    assert drive(way, tk.Agent(model), session, "Hello").text == "Whole"
    broken = session.usage().calls[0]
    assert (broken.purpose, broken.model) == ("broken reply", "gemini-3-flash-preview")


def test_a_failed_reply_is_told_by_the_providers_reason(serve, session):
    serve([Reply(raw=chat(reason="network_error")), "Whole"])
    model = tk.Model("openai-chat:gpt-4o")
    with pytest.raises(tk.ModelError, match="finish_reason is 'network_error'"):
        (driver := Driver()).run(driver.rt.complete(model, asking(model)))


def test_a_gemini_request_always_has_a_config(session):
    session.append(user("Hello"))
    assert session.context("gemini").request["config"] == {}


@pytest.mark.parametrize(
    ("model", "details", "kind", "is_known"),
    [
        ("gpt-4o-audio-preview", "prompt", "audio", False),
        ("gpt-4o-audio-preview", "completion", "audio", False),
        ("gpt-5-image", "completion", "image", False),
        ("gpt-audio", "completion", "audio", True),
        ("gemini-2.5-pro", "prompt", "audio", True),
    ],
)
def test_media_tokens_need_a_rate(session, model, details, kind, is_known):
    usage = {f"{details}_tokens_details": {f"{kind}_tokens": 500}}
    session.append([user("Hello"), chat(model, **usage)])
    assert (session.usage().cost is not None) == is_known
