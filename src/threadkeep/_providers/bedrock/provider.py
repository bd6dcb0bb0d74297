"""The `converse:` and `bedrock:` models: their SDKs' arguments and errors."""

from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from threadkeep._errors import InputError
from threadkeep._plain import Json
from threadkeep._providers.anthropic.profile import foundation_model
from threadkeep._providers.anthropic.provider import AnthropicProvider, claude_thinking_budget
from threadkeep._providers.base import EmbeddingModel, Provider
from threadkeep._providers.bedrock.format import Converse
from threadkeep._providers.fields import listed
from threadkeep._providers.parts import to_json
from threadkeep._providers.schemas import SCHEMA_NAME, for_provider

if TYPE_CHECKING:
    from threadkeep._providers.connection import Connection
    from threadkeep._providers.errors import CallErrors

_CREDENTIALS = "the AWS credentials and region"


class BedrockClaudeProvider(AnthropicProvider):
    """Claude in Anthropic's format, through InvokeModel. Bedrock's embedders share the prefix."""

    prefix = extra = "bedrock"
    traced_as = "aws.bedrock"
    sdk_modules = ("anthropic", "botocore")
    embedding_modules = ("boto3",)
    credentials = _CREDENTIALS

    def connect(self, errors: "CallErrors", client: Any, async_client: Any) -> "Connection":
        from threadkeep._providers.bedrock.client import BedrockClaudeConnection

        return BedrockClaudeConnection(errors, client, async_client)

    def load_embedder(self, model: str) -> EmbeddingModel:
        from threadkeep._providers.bedrock.client import embedder

        return embedder(model)


class ConverseProvider(Provider):
    prefix = "converse"
    format = Converse()
    traced_as = "aws.bedrock"
    extra = "bedrock"
    sdk_modules = ("boto3",)
    credentials = _CREDENTIALS
    secret_variables = (
        *("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID"),
        *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    )
    error_statuses = MappingProxyType(
        {
            "modelTimeoutException": 408,
            "modelStreamErrorException": 424,
            "throttlingException": 429,
            "internalServerException": 500,
            "serviceUnavailableException": 503,
        }
    )
    count_arguments = ("messages", "system", "toolConfig", "additionalModelRequestFields")

    def connect(self, errors: "CallErrors", client: Any, async_client: Any) -> "Connection":
        from threadkeep._providers.bedrock.client import ConverseConnection

        return ConverseConnection(errors, client, async_client)

    def arguments(self, model: str, request: Json, betas: list[str]) -> Json:
        fields = request.get("additionalModelRequestFields") or {}
        if betas := list(dict.fromkeys([*listed(fields.get("anthropic_beta")), *betas])):
            request["additionalModelRequestFields"] = {**fields, "anthropic_beta": betas}
        return {"modelId": model, **request}

    def output_limit(self, tokens: int) -> Json:
        return {"inferenceConfig": {"maxTokens": tokens}}

    def structured_output(self, schema: Json) -> Json:
        schema, _ = for_provider(schema, keeps_bounds=False)
        structure = {"jsonSchema": {"name": SCHEMA_NAME, "schema": to_json(schema)}}
        return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}}}

    def to_count(self, model: str, arguments: Json) -> Json:
        return {"modelId": foundation_model(model), "input": {"converse": arguments}}

    def check_options(self, options: Json) -> None:
        if "maxTokens" in (options.get("inferenceConfig") or ()):
            raise InputError("maxTokens is not an option of a Model. Pass max_output= instead.")

    def thinking_budget(self, options: Json) -> int:
        return claude_thinking_budget(options.get("additionalModelRequestFields") or options)

    def read_error(self, error: Exception) -> tuple[object, int | None] | None:
        response = getattr(error, "response", None)
        if not isinstance(response, dict) or "Error" not in response:
            return None
        code, message = response["Error"].get("Code"), response["Error"].get("Message")
        # botocore gives an error in mid-stream as 400, whatever it is.
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return {"code": code, "message": message or code}, self.error_statuses.get(code, status)
