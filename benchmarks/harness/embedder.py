"""The embedder that the recall benchmarks run with, beside running without one."""

import argparse
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import threadkeep as tk
from harness.results import OURS, NotRunError
from threadkeep._search.embeddings.embedders import to_embedder

EMBEDDER = "onnx:Xenova/all-MiniLM-L6-v2"
EMBEDDED = f"{OURS}, with the embedder"
BATCH = 32

Embed = Callable[[list[str]], Any]


@cache
def remembering(name: str) -> Embed:
    """The named embedder, which embeds no text twice however many contenders and sizes ask."""
    model = to_embedder(name)
    known: dict[str, Any] = {}

    def embed(texts: list[str]) -> Any:
        new = sorted(set(texts) - known.keys(), key=len)
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            known.update(zip(batch, model(batch, False), strict=True))
        return np.array([known[text] for text in texts])

    try:
        embed(["Is the model here?"])
    except tk.ThreadkeepError as error:
        print(error)
        raise NotRunError(f"`{name}` could not be loaded.") from error
    return embed


def for_store(name: str) -> str | Embed:
    """Another model may embed queries differently, which a function cannot be told."""
    embed = remembering(name)
    return embed if name == EMBEDDER else name


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--embedder", default=EMBEDDER)
    parser.add_argument("--no-embedder", dest="embedder", action="store_const", const=None)
