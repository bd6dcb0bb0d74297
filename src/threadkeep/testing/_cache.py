"""The simulated prompt cache. Each provider's module says where it reads and writes."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from ._prompt import Segment, digest, size
from ._script import Received

_SECONDS = {"5m": 300, "30m": 1_800, "1h": 3_600, "12h": 43_200}


@dataclass
class CacheUsage:
    """Tokens of one pass of the model. `read` and `written` (by TTL) are parts of `prompt`."""

    prompt: int = 0
    output: int = 0
    read: int = 0
    written: dict[str, int] = field(default_factory=dict)

    @property
    def all_written(self) -> int:
        return sum(self.written.values())

    @property
    def uncached(self) -> int:
        return self.prompt - self.read - self.all_written


@dataclass
class Lookup:
    """Which positions of a prompt are looked up, and which are written with what TTL."""

    reads: Sequence[int]
    writes: dict[int, str]
    minimum: int
    step: int | None = None  # an automatic cache reads in such steps, and reports no writes


class PromptCache:
    def __init__(self, clock: Callable[[], float], minimum: int | None) -> None:
        self._clock = clock
        self._minimum = minimum
        self._entries: dict[str, tuple[float, int]] = {}
        self._lock = threading.Lock()

    def use(self, api: str, request: Received, prompt: list[Segment], plan: Lookup) -> CacheUsage:
        """Read the longest live prefix, renew it, and write the new ones. Atomic."""
        minimum = plan.minimum if self._minimum is None else self._minimum
        keys = _keys(api, request, prompt)
        sizes = list(accumulate(segment.tokens for segment in prompt))
        usage = CacheUsage(size(prompt))
        with self._lock:
            now = self._clock()
            hits = [at for at in plan.reads if self._live(keys[at], now)]
            for at in hits:
                self._entries[keys[at]] = (now, self._entries[keys[at]][1])
            covered = usage.read = sizes[max(hits)] if hits else 0
            for at, ttl in sorted(plan.writes.items()):
                if sizes[at] < minimum or at in hits:
                    continue
                self._entries[keys[at]] = (now, _SECONDS[ttl])
                if sizes[at] > covered:
                    usage.written[ttl] = usage.written.get(ttl, 0) + sizes[at] - covered
                    covered = sizes[at]
        if plan.step:
            return CacheUsage(usage.prompt, read=usage.read - usage.read % plan.step)
        return usage

    def _live(self, key: str, now: float) -> bool:
        used, lifetime = self._entries.get(key, (now, 0))
        return now - used < lifetime


def _keys(api: str, request: Received, prompt: list[Segment]) -> list[str]:
    body = request.body
    fields = {**body, **(body.get("additionalModelRequestFields") or {})}
    effort = (fields.get("output_config") or {}).get("effort")
    choice = fields.get("tool_choice") or (body.get("toolConfig") or {}).get("toolChoice")
    settings = (choice, fields.get("thinking"), effort, body.get("reasoning"))
    key = digest(api, request.model, body.get("prompt_cache_key"))
    keys = []
    for segment in prompt:
        speed = segment.role != "tools" and fields.get("speed")
        key = digest(key, segment.digest, speed, segment.in_messages and settings)
        keys.append(key)
    return keys


def markers(prompt: list[Segment]) -> dict[int, str]:
    return {at: segment.ttl for at, segment in enumerate(prompt) if segment.ttl}
