"""OpenTelemetry spans, by the GenAI conventions. They cost little unless tracing is configured."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncGenerator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from threadkeep._plain import Json
from threadkeep._providers.parts import Call, Media, Message, Part, Result, Text, Thinking, to_json

if TYPE_CHECKING:
    from opentelemetry import trace

    from threadkeep._models.completion import Completion
    from threadkeep._models.model import Model

T = TypeVar("T")

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_LONGEST_ID = 256
_UNTRACED = nullcontext()
_FINISH_REASONS = {
    "finished": "stop",
    "wants_tools": "tool_call",
    "cut_off": "length",
    "overflowed": "length",
    "refused": "content_filter",
    "paused": "paused",
}


class Span:
    """An open span. It is the parent of new spans only inside `with span.current()`.

    A generator's steps may run in different contexts, so never `yield` inside that block: wrap
    each `await` in it, or iterate through `span.over(generator)`.
    """

    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def current(self) -> AbstractContextManager[object]:
        from opentelemetry import trace

        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    async def over(self, generator: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        """The generator's items. The span is current while it runs, and not while it waits."""
        try:
            while True:
                try:
                    with self.current():
                        item = await anext(generator)
                except StopAsyncIteration:
                    return
                yield item
        finally:
            with self.current():
                await generator.aclose()

    def fail(self, kind: str) -> None:
        """Mark it as failed. Only the kind is kept, since an error's text may quote content."""
        from opentelemetry import trace

        self._span.set_attribute("error.type", kind)
        self._span.set_status(trace.StatusCode.ERROR)

    def report(self, completion: Completion) -> Completion:
        """Record how a model call ended."""
        record, usage = completion.record, completion.usage
        reason = _FINISH_REASONS[completion.stop]
        attributes: Json = {
            "gen_ai.response.id": record.value.get("id"),
            "gen_ai.response.model": record.value.get("model"),
            "gen_ai.response.finish_reasons": [reason],
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
        }
        if self.captures:
            reply = {**_message(record.message), "finish_reason": reason}
            attributes["gen_ai.output.messages"] = _json([reply])
        self.set(attributes)
        return completion

    def set(self, attributes: Json) -> None:
        self._span.set_attributes({k: v for k, v in attributes.items() if v is not None})

    @property
    def captures(self) -> bool:
        asked = os.environ.get(_CAPTURE, "").lower() in ("true", "1", "span_only", "span_and_event")
        return asked and self._span.is_recording()


def agent_span(name: str, conversation_id: str) -> AbstractContextManager[Span]:
    """One run of an agent. The block may hold a `yield`, as it does not make the span current."""
    attributes = {"gen_ai.agent.name": name, **_conversation(conversation_id)}
    return _genai_span("invoke_agent", name, attributes)


def store_span(operation: str, session_id: str | None) -> AbstractContextManager[Span | None]:
    """One call of the store's, current in the block. None unless the application traces."""
    return _store_span(operation, session_id) if _is_configured() else _UNTRACED


@contextmanager
def _store_span(operation: str, session_id: str | None) -> Iterator[Span]:
    attributes = {} if session_id is None else _conversation(session_id)
    with _span(f"threadkeep.{operation}", attributes) as span, span.current():
        yield span


def _is_configured() -> bool:
    # Setting a provider in code imports the library, which a first turn should not pay for.
    if "opentelemetry.trace" not in sys.modules and "OTEL_PYTHON_TRACER_PROVIDER" not in os.environ:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _conversation(session_id: str) -> Json:
    return {"gen_ai.conversation.id": _encodable(session_id[:_LONGEST_ID])}


@contextmanager
def tool_span(name: str, call_id: str) -> Iterator[Span]:
    """One run of a tool. The span is current in the block, which must hold no `yield`."""
    attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
    attributes["gen_ai.tool.type"] = "function"
    with _genai_span("execute_tool", name, attributes) as span, span.current():
        yield span


@contextmanager
def model_span(model: Model, request: Json, max_output: int | None) -> Iterator[Span]:
    attributes = {
        "gen_ai.provider.name": model._provider.traced_as,
        "gen_ai.request.model": model.id,
    }
    with _genai_span("chat", model.id, attributes) as span:
        span.set({"gen_ai.request.max_tokens": max_output})
        if span.captures:
            span.set(_prompt(model, request))
        yield span


def _genai_span(name: str, subject: str, attributes: Json) -> AbstractContextManager[Span]:
    attributes = {"gen_ai.operation.name": name, **attributes}
    return _span(f"{name} {subject}", attributes, is_remote=name == "chat")


@contextmanager
def _span(name: str, attributes: Json, *, is_remote: bool = False) -> Iterator[Span]:
    from opentelemetry import trace

    kind = trace.SpanKind.CLIENT if is_remote else trace.SpanKind.INTERNAL
    started = trace.get_tracer("threadkeep").start_span(name, kind=kind, attributes=attributes)
    span = Span(started)
    try:
        yield span
    except Exception as error:
        span.fail(type(error).__name__)
        raise
    finally:
        started.end()


def _prompt(model: Model, request: Json) -> Json:
    format = model._provider.format
    messages = [_message(format.read(item)) for item in request[format.messages_key]]
    texts = format.system_texts(request)
    instructions = _json([_part(Text(text)) for text in texts]) if texts else None
    return {"gen_ai.input.messages": _json(messages), "gen_ai.system_instructions": instructions}


def _message(message: Message) -> Json:
    role = "tool" if message.results and not message.text else message.role
    return {"role": role, "parts": [_part(part) for part in message.parts]}


def _part(part: Part) -> Json:
    match part:
        case Text():
            return {"type": "text", "content": part.text}
        case Thinking():
            return {"type": "reasoning", "content": part.text}
        case Call():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.input}
        case Result():
            return {"type": "tool_call_response", "id": part.id, "response": part.text}
        case Media():
            return {"type": part.kind}
    return {"type": type(part).__name__.lower()}


def _json(value: Any) -> str:
    return _encodable(to_json(value))


def _encodable(text: str) -> str:
    # Lone surrogates would make an exporter drop the whole batch.
    return text.encode("utf-8", "replace").decode()
