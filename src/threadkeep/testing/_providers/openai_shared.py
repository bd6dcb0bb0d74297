"""The errors and the cache of OpenAI's two APIs, and its embeddings.

The embeddings are stand-ins: texts that share spelling are near, whatever they mean.
"""

import base64
import math
import re
import struct
import zlib
from collections.abc import Callable

from threadkeep.testing._cache import CacheUsage, Lookup, markers
from threadkeep.testing._prompt import Segment
from threadkeep.testing._providers.base import (
    RefusalError,
    SimulatedApi,
    by_status,
)
from threadkeep.testing._script import (
    Json,
    Received,
)

CREATED = 1_700_000_000
_CACHE_MINIMUM = 1_024
_CACHE_STEP = 128
_BREAKPOINTS_READ = 80
_DIMENSIONS = 256
_ERRORS = {
    400: "invalid_request_error",
    408: "server_error",
    429: "rate_limit_error",
    500: "server_error",
}


class OpenAIApi(SimulatedApi):
    def lookup(self, request: Received, prompt: list[Segment]) -> Lookup:
        everywhere = range(len(prompt))
        version = re.search(r"gpt-(\d+)(?:\.(\d+))?", request.model)
        if not version or (int(version[1]), int(version[2] or 0)) < (5, 6):
            return Lookup(
                everywhere, dict.fromkeys(everywhere, "5m"), _CACHE_MINIMUM, step=_CACHE_STEP
            )
        options = request.body.get("prompt_cache_options") or {}
        default = options.get("ttl") or "30m"
        marks = [(at, default if ttl == "default" else ttl) for at, ttl in markers(prompt).items()]
        if options.get("mode") == "explicit":
            reads = [at for at, _ in marks[-_BREAKPOINTS_READ:]]
            return Lookup(reads, dict(marks[-4:]), _CACHE_MINIMUM)
        implicit = [(at, default) for at in everywhere[-1:]]
        return Lookup(everywhere, dict(implicit + marks[-3:]), _CACHE_MINIMUM)

    def error(self, refusal: RefusalError) -> tuple[dict[str, str], Json]:
        kind = by_status(_ERRORS, refusal.status)
        code = "rate_limit_exceeded" if refusal.status == 429 else refusal.code
        problem = {"message": str(refusal), "type": kind, "param": None, "code": code}
        # The SDK honours this header, which keeps its retries from slowing a test.
        return {"retry-after-ms": "1"}, {"error": problem}


def cache_details(usage: CacheUsage) -> Json:
    return {"cached_tokens": usage.read, "cache_write_tokens": usage.all_written}


def embeddings(request: Received, count_tokens: Callable[[str], int]) -> Json:
    """The response body. Raises RefusalError."""
    body = request.body
    given = body.get("input", "")
    texts = given if isinstance(given, list) else [given]
    problems = [] if request.model else ["model: is required"]
    if not texts or not all(isinstance(text, str) and text for text in texts):
        problems.append("input: must be a non-empty string, or a list of them")
    dimensions = body.get("dimensions", _DIMENSIONS)
    if not isinstance(dimensions, int) or dimensions < 1:
        problems.append("dimensions: must be a positive integer")
    if problems:
        raise RefusalError(*problems)
    data = []
    for index, text in enumerate(texts):
        vector = _embed(text, dimensions)
        packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        embedding = packed if body.get("encoding_format") == "base64" else vector
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    tokens = sum(map(count_tokens, texts))
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}


def _embed(text: str, dimensions: int) -> list[float]:
    padded = f" {text.casefold()} "
    counts = [0] * dimensions
    for start in range(len(padded) - 2):
        trigram = padded[start : start + 3].encode(errors="replace")
        counts[zlib.crc32(trigram) % dimensions] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]
