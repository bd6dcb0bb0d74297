"""Calls through Anthropic's SDK."""

from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.anthropic.profile import foundation_model
from threadkeep._providers.connection import READ_SECONDS, Operation, PairedConnection

_CLAUDE_TOKENS_A_SECOND = 35  # the pace that Anthropic's SDK assumes
# The SDK would send the Messages API's version, which Bedrock refuses for some models.
_BEDROCK_VERSION = {"anthropic_version": "bedrock-2023-05-31"}
_BETA_ARGUMENTS = {
    *("betas", "billing_policy", "compaction", "context_management", "fallback_credit_token"),
    *("fallbacks", "mcp_servers", "resumption", "server_timeout_minutes"),
}


class AnthropicConnection(PairedConnection):
    client_attribute = "messages"

    def _construct(self, *, is_async: bool) -> Any:
        sdk = self._import("anthropic")
        return sdk.AsyncAnthropic() if is_async else sdk.Anthropic()

    def _resource(self, client: Any, operation: Operation, arguments: Json) -> tuple[Any, str]:
        surface = client if _BETA_ARGUMENTS.isdisjoint(arguments) else client.beta
        return surface.messages, "count_tokens" if operation == "count" else "create"

    def _call(self, client: Any, operation: Operation, arguments: Json) -> Any:
        sdk = self._import("anthropic")
        if operation == "generate" and client.timeout == sdk.DEFAULT_TIMEOUT:
            # Without a timeout of ours, the SDK refuses to wait for a reply that may be long.
            seconds = max(READ_SECONDS, arguments["max_tokens"] / _CLAUDE_TOKENS_A_SECOND)
            arguments = {"timeout": sdk.Timeout(seconds, connect=5.0), **arguments}
        return super()._call(client, operation, self._for_bedrock(client, operation, arguments))

    def _open(self, client: Any, arguments: Json) -> Any:
        return super()._open(client, self._for_bedrock(client, "generate", arguments))

    def _for_bedrock(self, client: Any, operation: Operation, arguments: Json) -> Json:
        """The arguments as InvokeModel takes them, if that is what the client calls."""
        sdk = self._import("anthropic")
        if not isinstance(client, sdk.AnthropicBedrock | sdk.AsyncAnthropicBedrock):
            return arguments
        model = foundation_model(arguments["model"]) if operation == "count" else arguments["model"]
        extra = _BEDROCK_VERSION | (arguments.get("extra_body") or {})
        return {**arguments, "model": model, "extra_body": extra}
