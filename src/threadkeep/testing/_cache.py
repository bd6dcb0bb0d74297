"""The prompt cache, by each provider's rules."""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from threadkeep._rules import claude

from ._prompt import Segment, digest, size
from ._script import Received

_SECONDS = {"5m": 300, "30m": 1_800, "1h": 3_600, "12h": 43_200}
_LOOKBACK = 20
_OPENAI_MINIMUM = 1_024
_OPENAI_STEP = 128
_OPENAI_BREAKPOINTS_READ = 80


@dataclass
class Usage:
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
class _Plan:
    """Which positions of a prompt are looked up, and which are written with what TTL."""

    reads: Sequence[int]
    writes: dict[int, str]
    minimum: int
    automatic: bool = False


class PromptCache:
    def __init__(self, clock: Callable[[], float], minimum: int | None) -> None:
        self._clock = clock
        self._minimum = minimum
        self._entries: dict[str, tuple[float, int]] = {}
        self._lock = threading.Lock()

    def use(self, request: Received, prompt: list[Segment]) -> Usage:
        """Read the longest live prefix, renew it, and write the new ones. Atomic."""
        openai = request.format.startswith("openai")
        plan = _openai_plan(request, prompt) if openai else _claude_plan(request, prompt)
        minimum = plan.minimum if self._minimum is None else self._minimum
        keys = _keys(request, prompt)
        sizes = list(accumulate(segment.tokens for segment in prompt))
        usage = Usage(size(prompt))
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
        if plan.automatic:
            return Usage(usage.prompt, read=usage.read - usage.read % _OPENAI_STEP)
        return usage

    def _live(self, key: str, now: float) -> bool:
        used, lifetime = self._entries.get(key, (now, 0))
        return now - used < lifetime


def _keys(request: Received, prompt: list[Segment]) -> list[str]:
    body = request.body
    fields = {**body, **(body.get("additionalModelRequestFields") or {})}
    effort = (fields.get("output_config") or {}).get("effort")
    choice = fields.get("tool_choice") or (body.get("toolConfig") or {}).get("toolChoice")
    settings = (choice, fields.get("thinking"), effort, body.get("reasoning"))
    key = digest(request.format, request._on_bedrock, request.model, body.get("prompt_cache_key"))
    keys = []
    for segment in prompt:
        speed = segment.role != "tools" and fields.get("speed")
        key = digest(key, segment.digest, speed, segment.in_messages and settings)
        keys.append(key)
    return keys


def _markers(prompt: list[Segment]) -> dict[int, str]:
    return {at: segment.ttl for at, segment in enumerate(prompt) if segment.ttl}


def _claude_plan(request: Received, prompt: list[Segment]) -> _Plan:
    # The direct API counts a run of tool blocks as one position; Bedrock counts each block.
    positions = list(
        accumulate(
            request._on_bedrock
            or segment.kind not in ("tool_use", "tool_result")
            or segment.kind != prompt[at - 1].kind
            for at, segment in enumerate(prompt)
        )
    )
    writes = _markers(prompt)
    reads = [
        at
        for at in range(len(prompt))
        if any(at <= mark and positions[mark] - positions[at] < _LOOKBACK for mark in writes)
    ]
    return _Plan(reads, writes, _claude_minimum(request.model))


def _claude_minimum(model: str) -> int:
    family, version = claude.release(model) or ("", (0, 0))
    if version >= (5, 0) and (family, version) != ("sonnet", (5, 0)):
        return 512
    return {
        ("opus", (4, 7)): 2_048,
        ("opus", (4, 6)): 4_096,
        ("opus", (4, 5)): 4_096,
        ("haiku", (4, 5)): 4_096,
    }.get((family, version), 1_024)


def _openai_plan(request: Received, prompt: list[Segment]) -> _Plan:
    everywhere = range(len(prompt))
    version = re.search(r"gpt-(\d+)(?:\.(\d+))?", request.model)
    if not version or (int(version[1]), int(version[2] or 0)) < (5, 6):
        return _Plan(everywhere, dict.fromkeys(everywhere, "5m"), _OPENAI_MINIMUM, automatic=True)
    options = request.body.get("prompt_cache_options") or {}
    default = options.get("ttl") or "30m"
    marks = [(at, default if ttl == "default" else ttl) for at, ttl in _markers(prompt).items()]
    if options.get("mode") == "explicit":
        reads = [at for at, _ in marks[-_OPENAI_BREAKPOINTS_READ:]]
        return _Plan(reads, dict(marks[-4:]), _OPENAI_MINIMUM)
    implicit = [(at, default) for at in everywhere[-1:]]
    return _Plan(everywhere, dict(implicit + marks[-3:]), _OPENAI_MINIMUM)
