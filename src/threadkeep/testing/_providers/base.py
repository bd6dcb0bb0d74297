"""What every simulated API does with a request: refuse it, or answer it from the script."""

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from threadkeep._errors import InputError, ThreadkeepError
from threadkeep._rules import claude, violations
from threadkeep.testing._binding import Binding
from threadkeep.testing._cache import CacheUsage, Lookup, PromptCache
from threadkeep.testing._prompt import PromptReader, Segment, size
from threadkeep.testing._script import (
    Fault,
    Json,
    Operation,
    Received,
    Reply,
    Script,
    ToolCall,
    as_reply,
)

Event = tuple[str, Json]

_PIECE = 8
_NOT_JSON = b'{"type": <malformed'


class RefusalError(ThreadkeepError):
    """The provider answers with an error. `code` is OpenAI's name for it, where it has one."""

    def __init__(self, *reasons: str, status: int = 400, code: str | None = None) -> None:
        super().__init__("; ".join(reasons))
        self.reasons = reasons
        self.status = status
        self.code = code


@dataclass
class Accepted:
    """An accepted request, with the prompt that the model reads, and what to report about it."""

    request: Received
    prompt: list[Segment]
    binding: Binding
    size_as_sent: int
    report: Json = field(default_factory=dict)


class Arguments(dict[str, object]):
    """A call's input as an object, with the text that a stream sends for it.

    Malformed JSON has no object, so it shows as an empty one.
    """

    def __init__(self, call: ToolCall) -> None:
        self.text = call._arguments_json
        try:
            parsed = json.loads(self.text)
        except json.JSONDecodeError:
            parsed = None
        super().__init__(parsed if isinstance(parsed, dict) else {})


@dataclass
class Completed:
    """A reply, with what the provider adds to it."""

    reply: Reply
    model: str
    usage: CacheUsage = field(default_factory=CacheUsage)
    signature: str = "unsigned"


@dataclass
class SimulatedApi(ABC):
    """One API of a provider. The APIs of a server share its script and its cache."""

    script: Script
    reader: PromptReader
    cache: PromptCache
    window: int
    bind_thinking: bool | None

    format: ClassVar[str]
    routes: ClassVar[Mapping[str, Operation]]  # by path
    messages_key: ClassVar[str] = "messages"
    stream_type: ClassVar[str] = "text/event-stream"
    pauses: ClassVar[bool] = False
    drops_mismatched_thinking: ClassVar[bool] = False  # without being asked to

    def route(self, path: str, payload: bytes) -> Operation | None:
        """What an HTTP request asks for, or None if it is not for this API."""
        return self.routes.get(path)

    def decode(self, request: Received, payload: bytes) -> None:
        """Fill in a request from its payload. Raises RefusalError."""
        try:
            request.body = {**self.unwrap(request, json.loads(payload))}
        except (ValueError, KeyError, TypeError) as error:
            raise RefusalError(f"body: is not the JSON object expected here ({error})") from error
        request.model = str(request.body.get("model") or "")
        request.stream = bool(request.body.get("stream"))

    def unwrap(self, request: Received, body: Json) -> Json:
        """The prompt inside a request's body."""
        return body

    def from_sdk(self, request: Received) -> None:  # noqa: B027
        """Finish a ScriptedModel's request, whose body holds the arguments of an SDK call."""

    def to_sdk(self, name: str, data: Json) -> Json:
        """A stream's event as the SDK gives it."""
        return data

    def respond(self, request: Received) -> tuple[Json | None, Fault]:
        """The response body, if there is to be one, and the fault to deliver it with.

        Raises RefusalError. Only an accepted request for a reply uses up a step of the script.
        """
        problems = [] if request.model else ["model: is required"]
        problems += violations(self.format, request.body, model=request.model)
        if problems := problems or self.problems(request):
            raise RefusalError(*problems)
        call = self.accept(request)
        if request.operation == "count":
            return self.count(call), Fault()
        if size(call.prompt) > self.window:
            raise RefusalError(self.overflow(size(call.prompt)), code="context_length_exceeded")
        step = self.script.next(request)
        if step is None:
            raise RefusalError("script: no reply is left for this request")
        fault = step if isinstance(step, Fault) else Fault()
        if fault.status and not (request.stream and fault.break_stream_after is not None):
            return None, fault
        reply = as_reply(step)
        if reply.raw is not None:
            return dict(reply.raw), fault
        return self.answer(call, reply), fault

    def problems(self, request: Received) -> list[str]:
        """What is refused in a request that has passed `_rules`."""
        return []

    def read_prompt(self, body: Json) -> list[Segment]:
        return self.reader.read(body, self.messages_key)

    def accept(self, request: Received) -> Accepted:
        prompt = self.read_prompt(request.body)
        call = Accepted(request, prompt, Binding.of(request.model, prompt), size(prompt))
        self._check_thinking(call)
        return call

    def _check_thinking(self, call: Accepted) -> None:
        request, binding = call.request, call.binding
        if binding.edited:
            raise RefusalError(f"{binding.edited[0].path}: thinking blocks cannot be modified")
        enforced = self.bind_thinking
        if enforced is None:
            enforced = claude.binds_thinking(request.model)
        fields = request.body.get("additionalModelRequestFields") or request.body
        controls = (fields.get("thinking") or {}).get("block_binding") or {}
        drops = controls.get("prefix_mismatch_behavior") == "drop_block"
        if binding.mismatched and enforced and not drops:
            raise RefusalError(
                f"{binding.mismatched[0].path}: Invalid `signature` in `thinking` block. "
                "The block is bound to a different conversation."
            )
        dropped = [(segment, "model") for segment in binding.other_model]
        if drops or self.drops_mismatched_thinking:
            dropped += [(segment, "prefix") for segment in binding.mismatched]
        paths = {segment.path for segment, _ in dropped}
        call.prompt = [segment for segment in call.prompt if segment.path not in paths]
        if dropped:
            call.report["input_transformations"] = [self.transformation(*one) for one in dropped]

    def transformation(self, segment: Segment, cause: str) -> Json:
        """How a response reports that thinking was dropped from its prompt."""
        reason = f"{cause}_binding_mismatch"
        return {"type": "thinking_dropped", "path": segment.path, "reason": reason}

    def count(self, call: Accepted) -> Json:
        return {"input_tokens": size(call.prompt)}

    def answer(self, call: Accepted, reply: Reply) -> Json:
        """The response body. Raises InputError for a paused reply if this API cannot pause."""
        if reply._ending == "paused" and not self.pauses:
            raise InputError(
                f"Only Anthropic pauses a turn: script another stop for {self.format}."
            )
        usage = self._use_cache(call)
        calls = (tool.name + tool._arguments_json for tool in reply.calls)
        usage.output = self.reader.count_tokens("".join((reply.thinking or "", reply.text, *calls)))
        signature = call.binding.sign(reply.thinking or "")
        return self.body(Completed(reply, call.request.model, usage, signature))

    def compact(self, call: Accepted, summary: str, block: Json) -> CacheUsage:
        """Leave only a compaction block in the prompt's messages."""
        usage = self._use_cache(call)
        usage.output = self.reader.count_tokens(summary)
        head = [segment for segment in call.prompt if not segment.in_messages]
        call.prompt = [*head, self.reader.segment("", "assistant", block)]
        call.binding = Binding.of(call.request.model, call.prompt)
        return usage

    def _use_cache(self, call: Accepted) -> CacheUsage:
        lookup = self.lookup(call.request, call.prompt)
        return self.cache.use(type(self).__name__, call.request, call.prompt, lookup)

    def lookup(self, request: Received, prompt: list[Segment]) -> Lookup:
        """The provider's cache rules, applied to a prompt. By default nothing is cached."""
        return Lookup((), {}, 0)

    def overflow(self, tokens: int) -> str:
        """The provider's words for a prompt that is too long."""
        return f"prompt is too long: {tokens} tokens > {self.window} maximum"

    @abstractmethod
    def body(self, answer: Completed) -> Json:
        """A reply as the provider's response body."""

    @abstractmethod
    def events(self, request: Received, body: Json) -> Iterator[Event]:
        """The stream's events that add up to a response body."""

    @abstractmethod
    def error(self, refusal: RefusalError) -> tuple[dict[str, str], Json]:
        """The headers and body of an error response."""

    def frames(self, request: Received, body: Json, fault: Fault) -> list[bytes]:
        """The frames of a streamed response, as far as the fault lets it get."""
        sent = list(self.events(request, body))[: fault.break_stream_after]
        frames = [self.frame(name, encoded(data, fault)) for name, data in sent]
        if fault.status:
            frames.append(self.error_frame(scripted_error(fault.status), len(sent)))
        return frames

    def frame(self, name: str, data: bytes) -> bytes:
        return (f"event: {name}\n".encode() if name else b"") + b"data: " + data + b"\n\n"

    def error_frame(self, refusal: RefusalError, number: int) -> bytes:
        """An error in mid-stream, after `number` events."""
        return self.frame("error", json.dumps(self.error(refusal)[1]).encode())


def by_status(names: Mapping[int, str], status: int) -> str:
    """An error's name. A status that has none takes that of 400 or 500."""
    return names.get(status) or names[400 if status < 500 else 500]


def scripted_error(status: int) -> RefusalError:
    return RefusalError(f"A scripted fault with status {status}.", status=status)


def encoded(body: Json, fault: Fault) -> bytes:
    return _NOT_JSON if fault.malformed else json.dumps(body).encode()


def new_id(prefix: str) -> str:
    # Random, because a session may outlive the server and must not meet an id twice.
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def pieces(text: str) -> list[str]:
    return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]


def input_pieces(value: object) -> list[str]:
    return pieces(value.text if isinstance(value, Arguments) else json.dumps(value))
