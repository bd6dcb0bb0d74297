"""Names a missing extra when a command starts. The library finds out only at its first call."""

from collections.abc import Mapping
from importlib.util import find_spec

from threadkeep._errors import missing_extra

# By a name's prefix: the extra, and the modules that it must have brought.
_MODELS = {
    "anthropic": ("anthropic", "anthropic"),
    "bedrock": ("bedrock", "anthropic", "boto3"),
    "converse": ("bedrock", "boto3"),
    "openai": ("openai", "openai"),
    "openai-chat": ("openai", "openai"),
}
_EMBEDDERS = {
    "bedrock": ("bedrock", "boto3"),
    "onnx": ("onnx", "onnxruntime", "tokenizers"),
    "openai": ("openai", "openai"),
    "sentence-transformers": ("sentence-transformers", "sentence_transformers"),
}


def require(purpose: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(extra, purpose)


def require_server() -> None:
    require("The server", "server", "fastapi", "uvicorn", "jwt", "prometheus_client")


def installed_model(name: str | None) -> str | None:
    return _installed("model", name, _MODELS)


def installed_embedder(name: str | None) -> str | None:
    return _installed("embedder", name, _EMBEDDERS)


def _installed(kind: str, name: str | None, needs: Mapping[str, tuple[str, ...]]) -> str | None:
    if name and (need := needs.get(name.partition(":")[0])):
        require(f"The {kind} {name:.80}", *need)
    return name
