"""The SDK, errors and structured output that OpenAI's two APIs have in common."""

from types import MappingProxyType
from typing import TYPE_CHECKING

from threadkeep._plain import Json
from threadkeep._providers.base import Provider
from threadkeep._providers.schemas import SCHEMA_NAME, for_provider

if TYPE_CHECKING:
    pass


class OpenAIProvider(Provider):
    traced_as = extra = "openai"
    sdk_modules = ("openai",)
    credentials = "OPENAI_API_KEY"
    secret_variables = ("OPENAI_API_KEY",)
    error_statuses = MappingProxyType({"rate_limit_exceeded": 429, "server_error": 500})


def named_schema(given: Json) -> Json:
    schema, strict = for_provider(given, keeps_bounds=True)
    return {"name": SCHEMA_NAME, "schema": schema, "strict": strict}
