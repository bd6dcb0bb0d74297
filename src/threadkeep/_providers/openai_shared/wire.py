"""The errors, accounts and system prompts that OpenAI's two APIs have in common over HTTP."""

from itertools import takewhile

from threadkeep._plain import Json
from threadkeep._providers.wire import Wire


class OpenAIWire(Wire):
    upstream = "openai", "https://api.openai.com"
    account_headers = ("openai-organization", "openai-project")

    def split_leading(self, items: list[Json]) -> tuple[list[Json], list[Json]]:
        """The system messages that open a list, and the rest."""
        leading = list(takewhile(_is_system, items))
        return leading, items[len(leading) :]

    def text_of(self, leading: list[Json], instructions: str | None = None) -> str | None:
        texts = [instructions or "", *(self.format.read(item).text for item in leading)]
        return "\n\n".join(filter(str.strip, texts)) or None

    def error(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _is_system(item: Json) -> bool:
    return item.get("role") in ("system", "developer")
