"""Calls to Bedrock: through boto3, and for Claude also through Anthropic's SDK."""

import json
import os
from collections.abc import Generator
from contextlib import closing
from typing import Any

from threadkeep._plain import Json
from threadkeep._providers.anthropic.client import AnthropicConnection
from threadkeep._providers.base import EmbeddingModel
from threadkeep._providers.connection import (
    READ_SECONDS,
    BlockingConnection,
    Operation,
)
from threadkeep._providers.fields import without


class BedrockClaudeConnection(AnthropicConnection):
    def _construct(self, *, is_async: bool) -> Any:
        sdk = self._import("anthropic")
        return sdk.AsyncAnthropicBedrock() if is_async else sdk.AnthropicBedrock()


class ConverseConnection(BlockingConnection):
    client_attribute = "converse"

    def _new_client(self) -> Any:
        session = self._import("boto3").Session(region_name=os.environ.get("AWS_REGION") or None)
        # botocore's defaults give up on a reply after 60 seconds, and keep only 10 connections.
        config = self._import("botocore.config").Config(
            read_timeout=READ_SECONDS,
            connect_timeout=10,
            max_pool_connections=100,
            retries={"mode": os.environ.get("AWS_RETRY_MODE", "standard")},
        )
        return session.client("bedrock-runtime", config=config)

    def send(self, operation: Operation, arguments: Json) -> Json:
        client = self._blocking_client()
        with self.errors.translated():
            call = client.count_tokens if operation == "count" else client.converse
            return without(call(**arguments), "ResponseMetadata")

    def events(self, arguments: Json) -> Generator[Json, None, None]:
        client = self._blocking_client()
        with self.errors.translated():
            stream = client.converse_stream(**arguments)["stream"]
            with closing(stream), self.errors.reading_stream():
                yield from stream


def embedder(name: str) -> EmbeddingModel:
    import boto3
    from botocore.config import Config

    # By default, a silent endpoint would hold a reply up for five minutes.
    config = Config(connect_timeout=5, read_timeout=15, retries={"max_attempts": 2})
    client: Any = boto3.Session().client("bedrock-runtime", config=config)

    def invoke(**body: object) -> Any:
        return json.load(client.invoke_model(modelId=name, body=json.dumps(body))["body"])

    def titan(texts: list[str], _: bool) -> Any:
        return [invoke(inputText=text)["embedding"] for text in texts]

    def cohere(texts: list[str], are_queries: bool) -> Any:
        purpose = "search_query" if are_queries else "search_document"
        # By default v3 refuses a text of over 512 tokens. Later models take any that we send.
        cut = {"truncate": "END"} if "-v3" in name else {}
        found = invoke(texts=texts, input_type=purpose, **cut)["embeddings"]
        return found["float"] if isinstance(found, dict) else found

    return cohere if "cohere." in name else titan
