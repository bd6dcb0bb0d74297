"""The `google:` models: the arguments and errors of the google-genai SDK."""

from typing import TYPE_CHECKING, Any

from threadkeep._errors import InputError
from threadkeep._plain import Json, plain
from threadkeep._providers.base import Provider
from threadkeep._providers.fields import without
from threadkeep._providers.gemini.format import Gemini
from threadkeep._providers.gemini.spelling import field, snake

if TYPE_CHECKING:
    from threadkeep._providers.connection import Connection
    from threadkeep._providers.errors import CallErrors

_IN_A_CACHE = ("system_instruction", "tools", "tool_config")


class GeminiProvider(Provider):
    prefix = extra = "google"
    format = Gemini()
    traced_as = "gcp.gen_ai"
    sdk_modules = ("google", "google.genai")
    credentials = "GEMINI_API_KEY"
    secret_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    count_arguments = ("model", "contents", "config")

    def connect(self, errors: "CallErrors", client: Any, async_client: Any) -> "Connection":
        from threadkeep._providers.gemini.client import GeminiConnection

        return GeminiConnection(errors, client, async_client)

    def arguments(self, model: str, request: Json, betas: list[str]) -> Json:
        config = _config(without(request, "contents"))
        if config.get("cached_content") and (held := [k for k in _IN_A_CACHE if config.get(k)]):
            raise InputError(
                f"Gemini refuses cached_content beside {' and '.join(held)}. Put them in the "
                "cache and leave them out here, or drop cached_content: Gemini caches a repeated "
                "prefix by itself."
            )
        return {"model": model, "contents": request["contents"], "config": config}

    def output_limit(self, tokens: int) -> Json:
        return {"config": {"max_output_tokens": tokens}}

    def structured_output(self, schema: Json) -> Json:
        schema = without(schema, "$schema")
        return {
            "config": {"response_mime_type": "application/json", "response_json_schema": schema}
        }

    def to_count(self, model: str, arguments: Json) -> Json:
        counted = ("system_instruction", "tools", "http_options")
        config = {key: value for key, value in arguments["config"].items() if key in counted}
        return {**arguments, "config": config}

    def read_count(self, response: Json) -> object:
        return field(response, "totalTokens")

    def check_options(self, options: Json) -> None:
        if not isinstance(options.get("config", {}), dict):
            raise InputError("config= must be a dict. Pass this one's model_dump().")
        if "max_output_tokens" in _config(options):
            raise InputError("max_output_tokens is not an option of a Model. Pass max_output=.")

    def thinking_budget(self, options: Json) -> int:
        budget = field(_config(options).get("thinking_config"), "thinkingBudget")
        return max(budget, 0) if isinstance(budget, int) else 0

    def read_error(self, error: Exception) -> tuple[object, int | None] | None:
        if not type(error).__module__.startswith("google.genai") or not hasattr(error, "details"):
            return None
        code = getattr(error, "code", None)
        return plain(error.details, "error"), code if isinstance(code, int) else None


def _config(options: Json) -> Json:
    """The SDK's `config`, whose fields a caller may also give beside it."""
    given = {**without(options, "config"), **(options.get("config") or {})}
    return {snake(key): value for key, value in given.items() if value is not None}
