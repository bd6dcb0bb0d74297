"""The `anthropic:` models: their SDK's arguments and errors."""

from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

from threadkeep._plain import Json, require_count
from threadkeep._providers.anthropic.format import Anthropic
from threadkeep._providers.anthropic.reduction import needed_betas
from threadkeep._providers.base import TRANSPORT_ARGUMENTS, Provider
from threadkeep._providers.schemas import for_provider

if TYPE_CHECKING:
    from threadkeep._providers.connection import Connection
    from threadkeep._providers.errors import CallErrors


class AnthropicProvider(Provider):
    prefix = traced_as = extra = "anthropic"
    format = Anthropic()
    sdk_modules: ClassVar[tuple[str, ...]] = ("anthropic",)
    credentials = "ANTHROPIC_API_KEY"
    secret_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    error_statuses = MappingProxyType(
        {"timeout_error": 408, "rate_limit_error": 429, "api_error": 500, "overloaded_error": 529}
    )
    count_arguments = (
        *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config"),
        *("betas", "context_management", "mcp_servers", "user_profile_id", "workspace_id"),
        *TRANSPORT_ARGUMENTS,
    )
    compaction_request: ClassVar[Json] = {"compaction": {"type": "summarize"}}

    def connect(self, errors: "CallErrors", client: Any, async_client: Any) -> "Connection":
        from threadkeep._providers.anthropic.client import AnthropicConnection

        return AnthropicConnection(errors, client, async_client)

    def arguments(self, model: str, request: Json, betas: list[str]) -> Json:
        if request.get("compaction"):
            request.pop("context_management", None)  # the provider refuses the two together
        return super().arguments(model, request, betas + needed_betas(request, betas))

    def output_limit(self, tokens: int) -> Json:
        return {"max_tokens": tokens}

    def structured_output(self, schema: Json) -> Json:
        schema, _ = for_provider(schema, keeps_bounds=False)
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def thinking_budget(self, options: Json) -> int:
        return claude_thinking_budget(options)


def claude_thinking_budget(fields: object) -> int:
    thinking = fields.get("thinking") if isinstance(fields, dict) else None
    budget = thinking.get("budget_tokens", 0) if isinstance(thinking, dict) else 0
    return require_count(budget, "thinking's budget_tokens")
