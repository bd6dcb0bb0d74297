"""Embedders by name. Nothing is imported, loaded or contacted until the first text is embedded."""

import importlib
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

    @property
    def is_loaded(self) -> bool:
        return self.is_function or self._model is not None

    def loaded(self) -> Model:
        if self._model is None:
            with self._loading:
                self._model = self._model or self.load()
        return self._model

    def __call__(self, texts: list[str], are_queries: bool) -> Any:
        return self.loaded()(texts, are_queries)


def to_embedder(given: str | Embed) -> Embedder:
    if callable(given):
        name = getattr(given, "__qualname__", type(given).__qualname__)
        return Embedder(name, lambda: lambda texts, _: given(texts), is_function=True)
    prefix, _, name = given.partition(":") if isinstance(given, str) else ("", "", "")
    if prefix in _LOCAL and name:
        load, modules = _LOCAL[prefix]
        _require_installed(modules, prefix)
        _turn_telemetry_off()
        return Embedder(given, lambda: load(name))
    from threadkeep._providers.registry import PROVIDERS

    hosted = {prefix: known for prefix, known in PROVIDERS.items() if known.embedding_modules}
    if prefix not in hosted or not name:
        names = "".join(f"'{known}:NAME', " for known in reversed(hosted))
        raise InputError(
            f"embedder={given!r:.80} names no embedder. Give 'onnx:REPO_OR_FOLDER', "
            f"'sentence-transformers:NAME', {names}or a function from a list of texts to a matrix."
        )
    provider = hosted[prefix]
    _require_installed(provider.embedding_modules, provider.extra)
    return Embedder(given, lambda: provider.load_embedder(name))


def _require_installed(modules: tuple[str, ...], extra: str) -> None:
    """Fail now, and not later in a job that nobody watches."""
    if not all(sys.modules.get(module) or find_spec(module) for module in modules):
        raise missing_extra(extra, "This embedder")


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


def _onnx(name: str) -> Model:
    from threadkeep._search.embeddings.onnx import OnnxModel

    return OnnxModel(name, lambda module: require(module, "onnx"))


def _sentence_transformers(name: str) -> Model:
    model = require("sentence_transformers", "sentence-transformers").SentenceTransformer(name)

    def embed(texts: list[str], are_queries: bool) -> Any:
        from threadkeep._search.embeddings.onnx import prompt_for

        prompt = prompt_for(model.prompts, are_queries)
        return model.encode(texts, prompt=prompt, show_progress_bar=False)

    return embed


_LOCAL: dict[str, tuple[Callable[[str], Model], tuple[str, ...]]] = {
    "onnx": (_onnx, ("onnxruntime", "tokenizers")),
    "sentence-transformers": (_sentence_transformers, ("sentence_transformers",)),
}
