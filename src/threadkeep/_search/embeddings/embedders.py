"""Embedders by name. Nothing is imported, loaded or contacted until the first text is embedded."""

import importlib
import json
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from threadkeep._errors import InputError, missing_extra

Embed = Callable[[list[str]], Any]
"""From texts to a matrix with a row for each."""

Model = Callable[[list[str], bool], Any]
"""The same, and told whether the texts are queries."""

# What keeps the libraries of local models from reporting on their use.
_NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_XET_TELEMETRY_ENABLED": "false",
}


@dataclass
class Embedder:
    """A source of vectors for texts: a provider, a local model or the caller's function."""

    name: str
    load: Callable[[], Model]
    is_function: bool = False

    def __post_init__(self) -> None:
        self._loading = threading.Lock()
        self._model: Model | None = None

    def __call__(self, texts: list[str], are_queries: bool) -> Any:
        if self._model is None:
            with self._loading:
                self._model = self._model or self.load()
        return self._model(texts, are_queries)


def to_embedder(given: str | Embed) -> Embedder:
    if callable(given):
        name = getattr(given, "__qualname__", type(given).__qualname__)
        return Embedder(name, lambda: lambda texts, _: given(texts), is_function=True)
    provider, _, name = given.partition(":") if isinstance(given, str) else ("", "", "")
    if provider not in _LOADERS or not name:
        raise InputError(
            f"embedder={given!r:.80} names no embedder. Give 'onnx:REPO_OR_FOLDER', "
            "'sentence-transformers:NAME', 'openai:NAME', 'bedrock:NAME', or a function from a "
            "list of texts to a matrix."
        )
    load, modules = _LOADERS[provider]
    # Now, and not in a job that nobody watches. Each provider's extra has its name.
    if not all(sys.modules.get(module) or find_spec(module) for module in modules):
        raise missing_extra(provider, "This embedder")
    if provider in ("onnx", "sentence-transformers"):
        _turn_telemetry_off()
    return Embedder(given, lambda: load(name))


def _turn_telemetry_off() -> None:
    """Each library reads its variable once, as it starts. One that the user has set stands."""
    unset = {name: off for name, off in _NO_TELEMETRY.items() if not os.environ.get(name)}
    os.environ.update(unset)
    if "HF_HUB_DISABLE_TELEMETRY" in unset and (
        loaded := sys.modules.get("huggingface_hub.constants")
    ):
        vars(loaded)["HF_HUB_DISABLE_TELEMETRY"] = True


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, "This embedder") from error


def prompt_for(prompts: dict[str, str], are_queries: bool) -> str | None:
    names = ("query",) if are_queries else ("document", "passage")
    return next(filter(None, map(prompts.get, names)), None)


def _onnx(name: str) -> Model:
    from threadkeep._search.embeddings.onnx import OnnxModel

    return OnnxModel(name, lambda module: require(module, "onnx"))


def _sentence_transformers(name: str) -> Model:
    model = require("sentence_transformers", "sentence-transformers").SentenceTransformer(name)

    def embed(texts: list[str], are_queries: bool) -> Any:
        prompt = prompt_for(model.prompts, are_queries)
        return model.encode(texts, prompt=prompt, show_progress_bar=False)

    return embed


def _openai(name: str) -> Model:
    # A query is embedded on the way to a reply, which the SDK's ten minutes would hold up.
    client = require("openai", "openai").OpenAI(timeout=30)

    def embed(texts: list[str], _: bool) -> Any:
        data = client.embeddings.create(model=name, input=texts).data
        return [item.embedding for item in sorted(data, key=lambda item: item.index)]

    return embed


def _bedrock(name: str) -> Model:
    session = require("boto3", "bedrock").Session()
    # As with OpenAI: by default, a silent endpoint would hold a reply up for five minutes.
    limits = {"connect_timeout": 5, "read_timeout": 15, "retries": {"max_attempts": 2}}
    client = session.client(
        "bedrock-runtime", config=require("botocore.config", "bedrock").Config(**limits)
    )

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


_LOADERS: dict[str, tuple[Callable[[str], Model], tuple[str, ...]]] = {
    "onnx": (_onnx, ("onnxruntime", "tokenizers")),
    "sentence-transformers": (_sentence_transformers, ("sentence_transformers",)),
    "openai": (_openai, ("openai",)),
    "bedrock": (_bedrock, ("boto3",)),
}
