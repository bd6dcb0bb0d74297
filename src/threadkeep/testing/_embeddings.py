"""Stand-in embeddings: texts that share spelling are near, whatever they mean."""

import base64
import math
import struct
import zlib
from collections.abc import Callable

from ._script import Json

_DIMENSIONS = 256


def embedding_problems(body: Json) -> list[str]:
    texts = _texts(body)
    problems = []
    if not texts or not all(isinstance(text, str) and text for text in texts):
        problems.append("input: must be a non-empty string, or a list of them")
    dimensions = body.get("dimensions", _DIMENSIONS)
    if not isinstance(dimensions, int) or dimensions < 1:
        problems.append("dimensions: must be a positive integer")
    return problems


def embeddings_body(body: Json, count_tokens: Callable[[str], int]) -> Json:
    data = []
    for index, text in enumerate(_texts(body)):
        vector = _embed(text, body.get("dimensions", _DIMENSIONS))
        packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        embedding = packed if body.get("encoding_format") == "base64" else vector
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    tokens = sum(map(count_tokens, _texts(body)))
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}


def _texts(body: Json) -> list[str]:
    given = body.get("input", "")
    return given if isinstance(given, list) else [given]


def _embed(text: str, dimensions: int) -> list[float]:
    padded = f" {text.casefold()} "
    counts = [0] * dimensions
    for start in range(len(padded) - 2):
        trigram = padded[start : start + 3].encode(errors="replace")
        counts[zlib.crc32(trigram) % dimensions] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]
