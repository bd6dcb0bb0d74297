"""The limits on the size and number of media, through the real SDKs."""

import io
import random

import pytest
from PIL import Image

import threadkeep as tk
from tests.agent.kit import calling, messages_of
from tests.histories import assistant, b64, image_block, png, user
from tests.models.driving import NAMES
from threadkeep._context.render import scaling
from threadkeep._providers.parts import Media, leaves
from threadkeep._rules import violations
from threadkeep.testing import Reply

CLAUDES = [name for name in NAMES if "claude" in name]
PDF = b"%PDF-1.4\n1 0 obj << /Type /Page >> endobj\n%%EOF"


def picture(width, height, shade=0):
    Image.new("L", (width, height), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def noise(side):
    pixels = random.Random(0).randbytes(side * side * 3)
    Image.frombytes("RGB", (side, side), pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def showing(*images):
    return user([image_block("anthropic", image) for image in images])


def media_in(request):
    parts = (part for message in messages_of(request) for part in leaves(message.parts))
    return [part for part in parts if isinstance(part, Media)]


def sizes_in(request):
    return [Image.open(io.BytesIO(one.content)).size for one in media_in(request)]


@pytest.mark.parametrize("name", CLAUDES)
def test_a_tall_screenshot_is_scaled_and_the_log_keeps_it(serve, session, name):
    server, message = serve(), showing(picture(1280, 9000), small := picture(1170, 2532))
    tk.Agent(name).run(session, message)
    assert sizes_in(server.requests[-1]) == [(1138, 8000), (1170, 2532)]
    assert media_in(server.requests[-1])[1].content == small
    assert session.messages("anthropic")[0] == message
    assert "8000 pixels" in violations("anthropic", {"messages": [message]})[0]


@pytest.mark.parametrize("name", CLAUDES)
def test_a_heavy_image_is_made_lighter(serve, session, name):
    server = serve()
    tk.Agent(name).run(session, showing(noise(1500)))
    [sent] = media_in(server.requests[-1])
    assert (sent.mime, sizes_in(server.requests[-1])) == ("image/jpeg", [(1500, 1500)])


@pytest.mark.parametrize("format", ["anthropic", "converse"])
def test_many_images_move_the_prefix_once_and_are_decoded_once(store, session, format, monkeypatch):
    decoded, decode, reasons = [], scaling._decode, []
    monkeypatch.setattr(scaling, "_decode", lambda *given: decoded.append(1) or decode(*given))
    for turn in range(24):
        session.append(showing(picture(len(format), 2532, turn)))
        context = store.session(session.id).context(format, model="claude-opus-5")
        assert violations(format, context.request, model="claude-opus-5") == []
        reasons += [(turn, reason) for reason in context.explain().reasons]
        session.append(assistant("Seen."))
    assert repr(context.request).count("'source'") == len(decoded) == 24
    [(turn, reason)] = reasons
    assert turn == 20
    assert "scaled down" in reason


@pytest.mark.parametrize(("name", "most"), [*zip(CLAUDES, (100, 100, 20), strict=True)])
def test_images_past_the_count_become_notes(serve, session, name, most):
    server = serve()
    tk.Agent(name).run(session, showing(*[picture(8, 8)] * 130))
    assert len(media_in(server.requests[-1])) == most
    assert messages_of(server.requests[-1])[0].text.count("image not shown") == 130 - most


def test_old_images_make_room_for_new_ones(session):
    for _ in range(13):
        session.append([showing(*[picture(8, 8)] * 10), assistant("Seen.")])
    session.append(showing(last := picture(9, 9)))
    context = session.context("anthropic", model="claude-opus-5")
    assert violations("anthropic", context.request) == []
    assert b64(last) in repr(context.request)
    assert "of 100 images" in context.explain().reasons[0]


def test_converse_gets_five_documents_in_a_request(session):
    for turn in range(7):
        file = {"format": "csv", "name": f"table {turn}", "source": {"bytes": b"a,b"}}
        session.append(user([{"text": "Read."}, {"document": file}]))
        request = session.context("converse").request
        assert violations("converse", request) == []
        assert repr(request).count("'source'") == min(turn + 1, 5)
        session.append(assistant("Read."))


@pytest.mark.parametrize("data", [png(60_000, 60_000), png(9000, 10)], ids=["huge", "damaged"])
def test_an_image_that_cannot_be_scaled_leaves_a_note(session, data):
    session.append(showing(data))
    request = session.context("anthropic").request
    assert violations("anthropic", request) == []
    assert "image not shown" in repr(request)


def test_a_scaled_photograph_stands_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (400, 200)).save(file := io.BytesIO(), "JPEG", exif=exif)
    assert Image.open(io.BytesIO(scaling.scaled(file.getvalue(), 100, 10**6))).size == (50, 100)


@pytest.mark.parametrize(
    "name", dict.fromkeys([*NAMES, "google:gemini-3-pro", "google:gemini-2.5-pro"])
)
def test_a_tool_gives_the_model_its_images_and_files(serve, session, name):
    image = picture(8, 8)
    values = [
        image,
        PDF,
        image_block("openai-chat", image),
        [{"type": "text", "text": "The page:"}, image_block("anthropic", image)],
        {"title": "Home", "shot": image},
        {"type": "image", "data": b64(image), "mimeType": "image/png"},
        Image.new("L", (8, 8)),
    ]

    def look(index: int):
        """Look at something."""
        return values[index]

    calls = [calling("look", index=index).calls[0] for index in range(len(values))]
    if name.startswith("google:"):
        pytest.importorskip("google.genai")
    server = serve([Reply(calls=calls), "Seen."])
    assert tk.Agent(name, tools=[look], max_parallel=1).run(session, "Look.").text == "Seen."
    assert [one.content for one in media_in(server.requests[-1])] == [image, PDF, *[image] * 5]
    assert "Home" in repr(server.requests[-1].body)
    # Nothing that a tool gave is logged as the user's own message.
    logged = session.messages("anthropic")[2:-1]
    assert {block["type"] for message in logged for block in message["content"]} == {"tool_result"}


@pytest.mark.parametrize(
    ("value", "told"),
    [
        (b"plain", "plain"),
        (b"\0\xfe\x80", "[3 bytes of binary data, of a type that cannot be shown]"),
        ({"type": "image", "width": 3}, '{"type":"image","width":3}'),
        ({"image": {"tag": "v1"}}, '{"image":{"tag":"v1"}}'),
    ],
)
def test_what_is_no_image_stays_text(serve, session, value, told):
    def look():
        """Look at something."""
        return value

    server = serve([calling("look"), "Seen."])
    tk.Agent(NAMES[0], tools=[look]).run(session, "Look.")
    assert messages_of(server.requests[-1])[-1].results[0].text == told


@pytest.mark.parametrize(
    ("format", "model", "most"),
    [("openai-chat", "pixtral-large-latest", 8), ("openai-responses", "gpt-5.6", 500)],
)
def test_other_formats_keep_their_counts(session, format, model, most):
    session.append(showing(*[picture(8, 8)] * (most + 1)))
    request = session.context(format, model=model).request
    assert violations(format, request, model=model) == []
    assert repr(request).count("data:image/png") == most


def test_the_images_of_one_message_share_the_bytes_of_a_request(session):
    session.append(showing(*[noise(1050)] * 5))
    request = session.context("gemini", model="gemini-3-pro").request
    assert violations("gemini", request) == []
    assert repr(request).count("image/jpeg") == 5
