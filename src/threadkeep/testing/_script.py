"""What a scripted model says and how it fails, in no provider's terms."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

import msgspec

from threadkeep._errors import InputError

Json = dict[str, Any]
Operation = Literal["generate", "count", "compact", "embed"]
Stop = Literal["finished", "wants_tools", "cut_off", "refused", "overflowed", "paused"]


@dataclass(frozen=True)
class ToolCall:
    """A call the model makes. String `arguments` are sent as they are, valid JSON or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None

    @property
    def _arguments_json(self) -> str:
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(dict(self.arguments), ensure_ascii=False)


@dataclass(frozen=True)
class Reply:
    """One answer of the model.

    `stop` defaults to "wants_tools" if there are calls, else "finished". `compaction` is a summary
    that makes a request with threshold compaction compact now. `raw` is a whole response body,
    returned verbatim in place of everything else.
    """

    text: str = ""
    calls: Sequence[ToolCall] = ()
    _: KW_ONLY
    thinking: str | None = None
    stop: Stop | None = None
    compaction: str | None = None
    raw: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.stop is not None and self.stop not in get_args(Stop):
            raise InputError(f"Unknown stop {self.stop!r}: use one of {', '.join(get_args(Stop))}.")
        if not all(isinstance(call, ToolCall) for call in self.calls):
            raise InputError("Each of a Reply's calls must be a ToolCall(name, arguments).")

    @property
    def _ending(self) -> Stop:
        return self.stop or ("wants_tools" if self.calls else "finished")


@dataclass(frozen=True, kw_only=True)
class Fault:
    """A failure in place of an answer.

    `status` answers with that HTTP error. `break_stream_after` drops the connection after so many
    events of `reply`; together with `status`, the stream ends in an error event instead.
    `malformed` sends a 200 that is not JSON. `delay` first waits so many seconds, and `pause` waits
    after each event of a stream.
    """

    status: int | None = None
    break_stream_after: int | None = None
    malformed: bool = False
    delay: float = 0
    pause: float = 0
    reply: Reply | str = "This reply was scripted to go wrong."

    def __post_init__(self) -> None:
        if self.status is not None and not 400 <= self.status <= 599:
            raise InputError(f"A Fault's status must be from 400 to 599, not {self.status}.")
        if min(self.delay, self.pause, self.break_stream_after or 0) < 0:
            raise InputError("A Fault's delay, pause and break_stream_after must not be negative.")


@dataclass
class Received:
    """A request as it arrived: what a script's function is given, and what `requests` lists.

    Header names are in lower case. `violations` holds the reasons it was refused, and `response`
    the body it was answered with.
    """

    format: str
    path: str
    headers: dict[str, str]
    body: Json
    model: str = ""
    operation: Operation = "generate"
    stream: bool = False
    violations: list[str] = field(default_factory=list)
    response: Json | None = None


Step = Reply | Fault | str | Mapping[str, Any] | msgspec.Struct
Steps = Iterable[Step] | Callable[[Received], Step]


class Script:
    """Hands out steps, each once, to any number of threads."""

    def __init__(self, steps: Steps | None) -> None:
        if steps is None:
            steps = _always_ok
        if isinstance(steps, Reply | Fault | str | Mapping | msgspec.Struct):
            raise InputError("A script is a list of replies or a function: put this one in a list.")
        self._answer = steps if callable(steps) else None
        self._steps = deque(() if callable(steps) else map(_checked, steps))
        self._lock = threading.Lock()

    def next(self, request: Received) -> Reply | Fault | None:
        """The step that answers `request`, or None if the list has run out."""
        if self._answer:
            return _checked(self._answer(request))
        with self._lock:
            return self._steps.popleft() if self._steps else None


def as_reply(step: Reply | Fault | str) -> Reply:
    said = step.reply if isinstance(step, Fault) else step
    return Reply(said) if isinstance(said, str) else said


def _always_ok(_: Received) -> str:
    return "OK"


def _checked(step: object) -> Reply | Fault:
    if isinstance(step, Mapping | msgspec.Struct):
        value = dict(step) if isinstance(step, Mapping) else step
        return Reply(msgspec.json.encode(value).decode())
    if not isinstance(step, Reply | Fault | str):
        raise InputError(
            f"A script's step must be a str, Reply or Fault, or a dict or Struct, not {step!r}."
        )
    return Reply(step) if isinstance(step, str) else step
