"""A sentence embedding model in ONNX form, from a folder or a Hugging Face repository."""

import json
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, Final

import numpy as np

from threadkeep._errors import InputError
from threadkeep._search.index.segments import Array

_MODEL_FILES: Final = ("onnx/model.onnx", "model.onnx")
_MOST_TOKENS: Final = 512
_TOKENS_AT_ONCE: Final = 2_048


def prompt_for(prompts: dict[str, str], are_queries: bool) -> str | None:
    """Pick the prefix that a sentence-transformers model wants before a query or a passage."""
    names = ("query",) if are_queries else ("document", "passage")
    return next(filter(None, map(prompts.get, names)), None)


class OnnxModel:
    """Follows the pooling and the prompts that a sentence-transformers model declares."""

    def __init__(self, name: str, require: Callable[[str], ModuleType]) -> None:
        runtime, tokenizers = require("onnxruntime"), require("tokenizers")
        self._name = name
        self._require = require
        model = next(filter(None, map(self._file, _MODEL_FILES)), None)
        if model is None or (vocabulary := self._file("tokenizer.json")) is None:
            raise InputError(
                f"onnx:{name} needs tokenizer.json, and model.onnx or onnx/model.onnx. "
                "Name a folder or a Hugging Face repository that has them."
            )
        limits = (
            self._settings("sentence_bert_config.json").get("max_seq_length"),
            self._settings("tokenizer_config.json").get("model_max_length"),
        )
        tokenizer = tokenizers.Tokenizer.from_file(str(vocabulary))
        longest = int(min([_MOST_TOKENS, *filter(None, limits)]))
        if hasattr(tokenizer, "compile"):  # tokenizers 1.0 replaced these methods
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(longest)
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_padding()
            tokenizer.enable_truncation(longest)
        self._tokenizer = tokenizer
        self._pooling = self._settings("1_Pooling/config.json")
        self._prompts = self._settings("config_sentence_transformers.json").get("prompts") or {}
        runtime.disable_telemetry_events()  # for builds that ignore ORT_DISABLE_TELEMETRY
        options = runtime.SessionOptions()
        # Idle threads that spin would take a core from the application.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, texts: list[str], are_queries: bool) -> Array:
        prompt = prompt_for(self._prompts, are_queries) or ""
        tokens = [one.ids for one in self._tokenizer.encode_batch([prompt + t for t in texts])]
        # Texts of like length go together, so that little is spent on padding.
        order = sorted(range(len(texts)), key=lambda at: -len(tokens[at]))
        made: dict[int, Array] = {}
        while len(made) < len(order):
            count = max(_TOKENS_AT_ONCE // max(len(tokens[order[len(made)]]), 128), 1)
            some = order[len(made) : len(made) + count]
            made.update(zip(some, self._run([tokens[at] for at in some]), strict=True))
        return np.stack([made[at] for at in range(len(texts))])

    def _run(self, tokens: list[list[int]]) -> Array:
        lengths = np.array([len(ids) for ids in tokens])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(tokens)
        known = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": mask.cumsum(axis=1) - 1,
        }
        inputs = {wanted.name: known[wanted.name] for wanted in self._session.get_inputs()}
        names = [output.name for output in self._session.get_outputs()]
        best = "sentence_embedding" if "sentence_embedding" in names else names[0]
        output: Array = self._session.run([best], inputs)[0]
        if output.ndim == 2:
            return output
        if self._pooling.get("pooling_mode_cls_token"):
            return output[:, 0]
        if self._pooling.get("pooling_mode_lasttoken"):
            return np.asarray(output[np.arange(len(tokens)), lengths - 1])
        mean: Array = (output * mask[:, :, None]).sum(axis=1) / lengths[:, None]
        return mean

    def _settings(self, name: str) -> dict[str, Any]:
        path = self._file(name)
        return dict(json.loads(path.read_bytes())) if path else {}

    def _file(self, name: str) -> Path | None:
        folder = Path(self._name).expanduser()
        if folder.is_dir() or self._name.startswith((".", "/", "~")):
            return folder / name if (folder / name).is_file() else None
        hub, errors = self._require("huggingface_hub"), self._require("huggingface_hub.errors")
        # The cached copy comes first: it needs no network, and a new revision would mix vectors.
        cached = hub.try_to_load_from_cache(self._name, name)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hub.hf_hub_download(self._name, name))
        except errors.EntryNotFoundError as error:
            if isinstance(error, errors.LocalEntryNotFoundError) and name in _MODEL_FILES:
                raise
            return None
