"""The errors, accounts and system prompts that OpenAI's two APIs have in common over HTTP."""

from itertools import takewhile
from typing import ClassVar

from threadkeep._plain import Json
from threadkeep._providers.fields import as_list
from threadkeep._providers.wire import Wire

# OpenAI's own, and the one that routers pass on to Claude.
MARKERS = ("prompt_cache_breakpoint", "cache_control")


class OpenAIWire(Wire):
    upstream = "openai", "https://api.openai.com"
    text_type: ClassVar[str]
    account_headers = ("openai-organization", "openai-project")

    def split_leading(self, items: list[Json]) -> tuple[list[Json], list[Json]]:
        """The system messages that open a list, and the rest. Alone, they are the history."""
        leading = list(takewhile(_is_system, items))
        return (leading, items[len(leading) :]) if len(leading) < len(items) else ([], items)

    def has_only_system(self, history: list[Json]) -> bool:
        """context() would add a user's message to such a history."""
        return all(map(_is_system, history))

    def text_of(self, leading: list[Json], instructions: str | None = None) -> str | None:
        texts = [instructions or "", *(self.format.read(item).text for item in leading)]
        return "\n\n".join(filter(str.strip, texts)) or None

    def marked_as(self, given: list[Json], built: list[Json]) -> list[Json]:
        """Our items, with the cache markers that the client put on the same ones of its own.

        context() marks only the system prompt here, and some upstreams cache nothing unmarked.
        """
        for theirs, ours in zip(reversed(given), reversed(built), strict=False):
            if theirs.get("role") != ours.get("role"):
                break
            if not isinstance(theirs.get("content"), list) and theirs.keys().isdisjoint(MARKERS):
                continue
            for at, holder in [*enumerate(as_list(theirs.get("content"))), (-1, theirs)]:
                markers = {key: holder[key] for key in MARKERS if _holds(holder, key)}
                if markers and (content := ours.get("content")) and ours.get("role"):
                    if isinstance(content, str):
                        content = ours["content"] = [{"type": self.text_type, "text": content}]
                    content[min(at, len(content) - 1)] |= markers
        return built

    def error(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _holds(holder: object, key: str) -> bool:
    return isinstance(holder, dict) and bool(holder.get(key))


def _is_system(item: Json) -> bool:
    return item.get("role") in ("system", "developer")
