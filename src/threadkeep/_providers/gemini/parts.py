"""Reads and writes the parts of a Gemini message.

A call or a result with no id has its function's name for one, since Gemini pairs those by name.
"""

import mimetypes
import re
from collections.abc import Callable
from dataclasses import replace

from threadkeep._plain import Json, Refusal
from threadkeep._providers.fields import each, inside, member, optional, raw_of
from threadkeep._providers.gemini.spelling import camel, field, key_in
from threadkeep._providers.parts import (
    Call,
    Media,
    MediaKind,
    Opaque,
    Part,
    Result,
    Text,
    Thinking,
    to_base64,
    to_json,
)
from threadkeep._providers.stream import present

SIGNATURE = "thoughtSignature"
# Google's documented stand-in for the signature of a call that Gemini did not make.
UNSIGNED = to_base64(b"skip_thought_signature_validator")
SERVER_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")

_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_PUBLIC_URL = re.compile(r"https?://(?!generativelanguage\.googleapis\.com/)")
_OUTPUT_KEYS = ("output", "result", "error")


def read_part(block: Json) -> Part:
    if "type" in block:
        raise Refusal("has a 'type', which a Gemini part has not. Keep to one format.")
    keys = {camel(key): key for key, value in block.items() if value is not None}
    held = [name for name in ("text", *_READERS, *SERVER_PARTS) if name in keys]
    if len(held) > 1 and block.get("text") == "":
        held.remove("text")
    if len(held) > 1:
        raise Refusal(f"holds both {held[0]} and {held[1]}. Give each a part of its own.")
    signature = optional(block, key_in(block, SIGNATURE), str, bytes)
    if not held:
        unknown = (key for name, key in keys.items() if name not in (SIGNATURE, "thought"))
        return Opaque(next(unknown, SIGNATURE), block) if keys else Text("")
    if (name := held[0]) in _READERS:
        return inside(block, keys[name], lambda body: _READERS[name](block, body))
    if name != "text":
        return Opaque(name, block)
    text = member(block, "text", str)
    if signature and not text.strip():
        return Opaque(SIGNATURE, block)
    # Thinking is taken back unsigned too.
    return Thinking(text, signature or "", block) if block.get("thought") else Text(text, block)


def _read_call(block: Json, body: Json) -> Part:
    name = member(body, "name", str)
    return Call(optional(body, "id", str) or name, name, body.get("args") or {}, block)


def _read_result(block: Json, body: Json) -> Part:
    name, response = member(body, "name", str), optional(body, "response", dict) or {}
    media = each(body, "parts", read_part) if body.get("parts") else []
    failed = bool(response.get("error")) and not response.get("output")
    parts = [Text(_said(response)), *media]
    return Result(optional(body, "id", str) or name, parts, failed, block, name=name)


def _said(response: Json) -> str:
    """A function's response as text, without the object that only wraps a text."""
    only = next((response.get(key) for key in _OUTPUT_KEYS if response.keys() == {key}), None)
    return only if isinstance(only, str) and only.strip() else to_json(response)


def _media(block: Json, body: Json) -> Media:
    mime = optional(body, key_in(body, "mimeType"), str)
    name = optional(body, key_in(body, "displayName"), str)
    return Media(_KINDS.get((mime or "").partition("/")[0], "document"), mime, name=name, raw=block)


def _read_inline(block: Json, body: Json) -> Part:
    media, data = _media(block, body), member(body, "data", str, bytes)
    media.data = _standard(data) if isinstance(data, str) else data
    return media


def _read_file(block: Json, body: Json) -> Part:
    media, uri = _media(block, body), member(body, key_in(body, "fileUri"), str)
    if _PUBLIC_URL.match(uri):
        media.url = uri
    else:  # only Google can open it
        media.name = media.name or uri
    return media


_READERS: dict[str, Callable[[Json, Json], Part]] = {
    "functionCall": _read_call,
    "functionResponse": _read_result,
    "inlineData": _read_inline,
    "fileData": _read_file,
}


def mime_of(media: Media) -> str | None:
    """The type to declare for an attachment. Gemini needs one for a URL too."""
    if media.readable_text is not None:
        return "text/plain"
    return media.mime or mimetypes.guess_type((media.url or "").partition("?")[0])[0]


def _has_id(call: Call) -> bool:
    """Whether a call is sent with an id. One that Gemini made without goes back without."""
    own = field(call.raw, "functionCall")
    return bool(own.get("id")) if own else call.id != call.name


def answering(call: Call, result: Result) -> Result:
    """A result under its call's name, and with an id only if the call has one."""
    own = field(result.raw, "functionResponse") or {}
    body = {**own, "id": call.id if _has_id(call) else None, "name": call.name}
    return replace(result, name=call.name, raw=_holding(result, "functionResponse", body))


def signed(part: Part, signature: str | bytes | None) -> Part:
    """A part of a reply in Gemini's format, with its thought signature if there is one."""
    if not signature and not isinstance(part, Thinking):
        return part
    block = {"text": part.text, "thought": True} if isinstance(part, Thinking) else write_part(part)
    return read_part(present({**block, SIGNATURE: signature or None}))


def signature_of(part: Part) -> str | None:
    """A part's thought signature, as base64."""
    if not (signature := field(part.raw, SIGNATURE)):
        return None
    return to_base64(signature) if isinstance(signature, bytes) else _standard(signature)


def _standard(encoded: str) -> str:
    """The SDK writes base64 in the alphabet for URLs, which others do not read."""
    return encoded.replace("-", "+").replace("_", "/")


def write_part(part: Part) -> Json:
    if isinstance(part, Call):
        own = field(part.raw, "functionCall") or {}
        body = {"id": part.id} if _has_id(part) else {}
        body["name"] = part.name
        arguments = {"args": part.input} if part.input or "args" in own or not own else {}
        return _holding(part, "functionCall", {**own, **body, **arguments})
    if isinstance(part, Result):
        return _holding(part, "functionResponse", _result_body(part))
    if isinstance(part, Text) and not part.raw:
        return {"text": part.text}
    if isinstance(part, Media) and not part.raw:
        if part.data is None:
            return {"fileData": {"mimeType": mime_of(part), "fileUri": part.url}}
        return {"inlineData": {"mimeType": mime_of(part), "data": part.encoded}}
    return present(raw_of(part))


def _holding(part: Part, name: str, body: Json) -> Json:
    block = present(part.raw or {})
    return {**block, key_in(block, name): present(body)}


def _result_body(result: Result) -> Json:
    own = field(result.raw, "functionResponse") or {}
    name, response = result.name or result.id, own.get("response") or {}
    media = [write_part(part) for part in result.parts if isinstance(part, Media)]
    # Gemini reads a "$ref" key as the name of an attachment, and refuses one that names none.
    dangles = '"$ref":' in result.text and not media
    if "response" not in own or result.text != _said(response) or dangles:
        response = {"error" if result.is_error else "output": result.text}
    return {
        **(own or {"id": result.id if result.id != name else None}),
        "name": name,
        "response": response,
        "parts": media or None,
    }
