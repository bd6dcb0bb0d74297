"""The content, media, tools and cache markers that OpenAI's two formats write alike."""

import hashlib
import mimetypes
import re
from collections.abc import Callable, Sequence
from typing import ClassVar

from threadkeep._plain import Json
from threadkeep._providers.base import CachePlan, Format
from threadkeep._providers.fields import member, optional, text_at
from threadkeep._providers.openai_shared.profile import OPENAI_PROFILE
from threadkeep._providers.parts import Media, MediaKind, Part, Role, Text, Tool, join_text
from threadkeep._providers.profile import ProfileRow, Rules

_MARKER = "prompt_cache_breakpoint"
ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
}


class OpenAIFormat(Format):
    profile: ClassVar[Sequence[ProfileRow]] = OPENAI_PROFILE
    marker = _MARKER
    long_cache_costs_more = False
    takes_plain_text = True
    arguments_as_text = True

    def call_id(self, logged: str, suffix: str, rules: Rules) -> str:
        if rules.call_ids == "word" or not logged.strip():
            return super().call_id(logged, suffix, rules)
        if rules.call_ids == "nine":
            if re.fullmatch(r"[A-Za-z0-9]{9}", logged + suffix):
                return logged
            return hashlib.sha256(ascii(logged + suffix).encode()).hexdigest()[:9]
        # Kimi reads the tool's name from an id such as "functions.look:0", so that shape is kept.
        if suffix and re.search(r":\d+$", logged):
            logged, suffix = logged.rstrip("0123456789"), suffix.replace("_", "")
        longest = None if rules.call_ids == "any" else self.max_id_length - len(suffix)
        return logged[:longest] + suffix

    def takes_back(self, media: Media) -> bool:
        # Any type will do, since compatible servers take more than OpenAI does. But the block has
        # to say where its content is, and to name a file that it holds.
        has_data = media.data and (media.kind != "document" or media.name)
        return bool(media.openai_file or media.url or has_data)


def write_content(parts: Sequence[Part], write_block: Callable[[Part], Json]) -> str | list[Json]:
    if len(parts) == 1 and isinstance(parts[0], Text) and not parts[0].raw:
        return parts[0].text
    if all(isinstance(part, Text) and not part.raw for part in parts):
        return join_text(parts)
    return [part.raw or write_block(part) for part in parts]


def media_at(kind: MediaKind, url: str, raw: Json) -> Media:
    if url.startswith("data:") and ";base64," in url[:200]:
        header, data = url[5:].split(";base64,", 1)
        return Media(kind, header.partition(";")[0], data, raw=raw)
    return Media(kind, url=url, raw=raw)


def read_file(fields: Json, raw: Json) -> Media:
    data = optional(fields, "file_data", str)
    if data and not data.startswith("data:"):
        media = Media("document", "application/pdf", data, raw=raw)
    elif url := data or text_at(fields, "file_url"):
        media = media_at("document", url, raw)
    else:
        media = Media("document", raw=raw)
    media.name, media.openai_file = text_at(fields, "filename"), text_at(fields, "file_id")
    return media


def url_of(media: Media) -> str | None:
    return f"data:{media.mime};base64,{media.encoded}" if media.data else media.url


def write_file(media: Media) -> Json:
    if media.openai_file:
        return {"file_id": media.openai_file}
    if not media.data:
        return {"file_url": media.url}
    name, extension = media.name or "document", mimetypes.guess_extension(media.mime or "") or ""
    filename = name if name.lower().endswith(extension) else name + extension
    return {"filename": filename, "file_data": url_of(media)}


def read_function(fields: Json) -> Tool:
    schema = optional(fields, "parameters", dict) or {"type": "object", "properties": {}}
    return Tool(member(fields, "name", str), optional(fields, "description", str), schema)


def write_function(tool: Tool) -> Json:
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, "parameters": tool.schema}


def mark_system(request: Json, system: Json | None, text_type: str, plan: CachePlan) -> None:
    """Mark the system prompt, so that it outlasts a reduction. OpenAI marks the newest message."""
    if system is None or not plan.system:
        return
    if isinstance(system["content"], str):
        system["content"] = [{"type": text_type, "text": system["content"]}]
    if not any(_MARKER in block for block in system["content"]):
        system["content"][-1][_MARKER] = {"mode": "explicit"}
