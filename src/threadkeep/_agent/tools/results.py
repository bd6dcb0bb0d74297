"""Turns what a tool returns into the text, images and files of its result."""

import io
import re
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Any

from threadkeep._context.render.previews import full_text
from threadkeep._context.wording import NO_OUTPUT
from threadkeep._errors import InputError
from threadkeep._messages.record import to_record
from threadkeep._providers.parts import (
    Media,
    MediaKind,
    Part,
    Result,
    Text,
    from_base64,
    image_type,
)

_OFFICE = "application/vnd.openxmlformats-officedocument"
_SIGNATURES: tuple[tuple[bytes, MediaKind, str], ...] = (
    (rb"%PDF-", "document", "application/pdf"),
    (rb"PK\x03\x04.*?word/document", "document", f"{_OFFICE}.wordprocessingml.document"),
    (rb"PK\x03\x04.*?xl/workbook", "document", f"{_OFFICE}.spreadsheetml.sheet"),
    (rb"RIFF.{4}WAVE", "audio", "audio/wav"),
    (rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2]", "audio", "audio/mp3"),
    (rb"\0.{3}ftyp(?:iso|mp4|avc)", "video", "video/mp4"),
    (rb"\x1a\x45\xdf\xa3", "video", "video/webm"),
)
_BLOCK_TYPES = ("image", "document", "audio", "file", "image_url", "input_")
_MOST_BLOCK_KEYS = 6


def result_parts(value: object) -> list[Part]:
    """A tool's value as parts. The tool has run by now, so no value may make this fail."""
    if value is None or isinstance(value, str):
        return [Text(str.__str__(value or NO_OUTPUT))]
    if part := _part_of(value):
        return [part]
    if isinstance(value, list | tuple):
        found = [_part_of(one) for one in value]
        if any(isinstance(part, Media) for part in found):
            pairs = zip(value, found, strict=True)
            return [p for one, part in pairs for p in ([part] if part else _said(one))]
    return _as_json(value)


def _said(value: object) -> list[Part]:
    """What stands beside media in a list: a string, a text block, or data."""
    text = value.get("text") if isinstance(value, dict) else getattr(value, "text", None)
    is_data = isinstance(value, dict) and not value.keys() <= {"type", "text"}
    if isinstance(text, str) and not is_data:
        return [Text(text)]
    return [Text(str.__str__(value))] if isinstance(value, str) else _as_json(value)


def _as_json(value: object) -> list[Part]:
    """Data as JSON, followed by the images and files that were inside it."""
    import pydantic_core

    attached: list[Part] = []

    def detached(one: Any) -> Any:
        if isinstance(part := _part_of(one), Media):
            attached.append(part)
            return f"[{part.kind} {len(attached)}, attached]"
        if isinstance(part, Text):
            return part.text
        if isinstance(one, Mapping):
            return {key: detached(member) for key, member in one.items()}
        if (fields := _fields_of(one)) is not None:
            before, fields = len(attached), detached(fields)
            return fields if len(attached) > before else one
        return [*map(detached, one)] if isinstance(one, list | tuple) else one

    try:
        text = pydantic_core.to_json(detached(value), fallback=str).decode()
    except RecursionError:
        return [Text("[The result holds itself, or is nested too deep to be shown.]")]
    except ValueError:
        try:  # a model or a dataclass that holds bytes
            fields = _serializer().dump_python(value)
            attached.clear()
            text = pydantic_core.to_json(detached(fields), fallback=str).decode()
        except (ValueError, RecursionError):
            return [Text(repr(value))]
    return [Text(text), *attached]


def _part_of(value: object) -> Media | Text | None:
    """Bytes, a Pillow image, or a block of media in any format. None for anything else."""
    if isinstance(value, bytes | bytearray | memoryview | io.BytesIO):
        return _from_bytes(value.getvalue() if isinstance(value, io.BytesIO) else bytes(value))
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(value, pillow.Image):
        try:
            image = value if value.mode in ("L", "RGB") else value.convert("RGBA")
            image.save(file := io.BytesIO(), "PNG")
        except (OSError, ValueError) as error:
            return Text(f"[An image that cannot be read: {error}]")
        return _from_bytes(file.getvalue())
    if (fields := _fields_of(value)) is not None:
        value = fields
    return (
        _from_block(value) if isinstance(value, dict) and len(value) <= _MOST_BLOCK_KEYS else None
    )


def _fields_of(value: object) -> dict[str, Any] | None:
    """The fields that are set in a model or a dataclass, which is what SDKs' blocks are."""
    if isinstance(value, type) or not (is_dataclass(value) or hasattr(value, "model_dump")):
        return None
    try:
        fields = _serializer().dump_python(value, exclude_none=True, warnings=False)
    except (ValueError, TypeError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


@cache
def _serializer() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Any)


def _from_bytes(data: bytes) -> Media | Text:
    if mime := image_type(data):
        return Media("image", mime, data)
    for signature, kind, mime in _SIGNATURES:
        if re.match(signature, data, re.DOTALL):
            return Media(kind, mime, data, name="document.pdf" if mime.endswith("pdf") else None)
    try:
        return Text(data.decode() or NO_OUTPUT)
    except UnicodeDecodeError:
        if b"\0" not in data and len(data.decode(errors="ignore")) > len(data) * 0.9:
            return Text(data.decode(errors="replace"))  # text in another encoding
        return Text(f"[{len(data):,} bytes of binary data, of a type that cannot be shown]")


def _from_block(block: dict[Any, Any]) -> Media | None:
    kind = block.get("type")
    data = block.get("data") if kind in ("image", "audio") else "uri" in block and block.get("blob")
    if isinstance(data, str):  # as MCP has it
        part = _from_bytes(from_base64(data) or b"")
        return part if isinstance(part, Media) else None
    is_wrapped = len(block) == 1 and isinstance(next(iter(block.values())), dict)
    if not (is_wrapped or (isinstance(kind, str) and kind.startswith(_BLOCK_TYPES))):
        return None
    try:
        parts = to_record({"role": "user", "content": [block]}, "result").message.parts
    except InputError:
        return None  # it is data that looks a little like a block
    if len(parts) != 1 or not isinstance(media := parts[0], Media):
        return None
    is_located = media.data or media.url or media.openai_file
    return replace(media, mime=media.real_mime, raw=None) if is_located else None


def shown(parts: list[Part]) -> str:
    """A result as an event gives it, where an attachment is only named."""
    return full_text(Result("", parts))
