"""What a provider does with a request, apart from HTTP: refuse it, reduce it, answer it."""

from dataclasses import dataclass, field

from threadkeep._errors import ThreadkeepError
from threadkeep._rules import anthropic, claude, violations

from ._binding import Binding
from ._bodies import Answer, anthropic_usage, compacted_response, new_id, response_body
from ._cache import PromptCache, Usage
from ._editing import edit, setting
from ._embeddings import embedding_problems, embeddings_body
from ._prompt import Reader, Segment, size
from ._script import Fault, Json, Received, Reply, Script, as_reply

_DEFAULT_SUMMARY = "The conversation so far was compacted."


class RefusalError(ThreadkeepError):
    """The provider answers with an error. `code` is OpenAI's name for it, where it has one."""

    def __init__(self, *reasons: str, status: int = 400, code: str | None = None) -> None:
        super().__init__("; ".join(reasons))
        self.reasons = reasons
        self.status = status
        self.code = code


@dataclass
class _Call:
    """An accepted request: the prompt that the model reads, and what to report about it."""

    request: Received
    prompt: list[Segment]
    binding: Binding
    size_as_sent: int
    report: Json = field(default_factory=dict)


@dataclass
class Provider:
    script: Script
    reader: Reader
    cache: PromptCache
    window: int
    bind_thinking: bool | None
    _reasoning_before: dict[str, str] = field(default_factory=dict)

    def respond(self, request: Received) -> tuple[Json | None, Fault]:
        """The response body, if there is to be one, and the fault to deliver it with.

        Raises RefusalError. Only an accepted request for a reply uses up a step of the script.
        """
        if problems := self._problems(request):
            raise RefusalError(*problems)
        if request.operation == "embed":
            return embeddings_body(request.body, self.reader.count_tokens), Fault()
        call = self._accept(request)
        if request.operation == "count":
            return _count(call), Fault()
        if size(call.prompt) > self.window:
            raise _overflow(request, size(call.prompt), self.window)
        step = self.script.next(request)
        if step is None:
            raise RefusalError("script: no reply is left for this request")
        fault = step if isinstance(step, Fault) else Fault()
        if fault.status and not (request.stream and fault.break_stream_after is not None):
            return None, fault
        reply = as_reply(step)
        if reply.raw is not None:
            return dict(reply.raw), fault
        if request.format == "anthropic":
            return self._anthropic(call, reply) | call.report, fault
        if request.format == "openai-responses":
            return self._responses(call, reply) | call.report, fault
        return self._generate(call, reply), fault

    def _problems(self, request: Received) -> list[str]:
        body = request.body
        problems = [] if request.model else ["model: is required"]
        if request.operation == "embed":
            return problems + embedding_problems(body)
        problems += violations(request.format, body, model=request.model)
        if problems:
            return problems
        if request.format == "anthropic":
            header = request.headers.get("anthropic-beta", "").replace(",", " ").split()
            betas = body.get("anthropic_beta", []) if request._on_bedrock else header
            problems += anthropic.missing_betas(body, betas)
            if request.operation == "generate" and "max_tokens" not in body:
                problems.append("max_tokens: is required")
            if request._on_bedrock and body.get("cache_control"):
                problems.append("cache_control: InvokeModel takes it only on blocks")
        elif request.format == "openai-responses":
            problems += [
                f"{key}: the loopback server stores no responses; send the whole input"
                for key in ("previous_response_id", "conversation")
                if body.get(key)
            ]
            ids = [item.get("id", "") for item in _items(request)]
            problems += [
                f"input[{index}]: item {id!r} was provided without its required reasoning item"
                for index, id in enumerate(ids)
                if id in self._reasoning_before and self._reasoning_before[id] not in ids
            ]
        return problems

    def _accept(self, request: Received) -> _Call:
        prompt = self.reader.read(request.format, request.body)
        call = _Call(request, prompt, Binding.of(request.model, prompt), size(prompt))
        self._check_thinking(call)
        if request.format == "anthropic" and _edits(request):
            call.prompt, applied = edit(self.reader, call.prompt, _edits(request))
            call.report["context_management"] = {"applied_edits": applied}
        return call

    def _check_thinking(self, call: _Call) -> None:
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
        openai = request.format == "openai-responses"
        dropped = [(segment, "model") for segment in binding.other_model]
        if drops or openai:
            dropped += [(segment, "prefix") for segment in binding.mismatched]
        paths = {segment.path for segment, _ in dropped}
        call.prompt = [segment for segment in call.prompt if segment.path not in paths]
        if dropped:
            call.report["input_transformations"] = [
                _transformation(segment, cause, openai=openai) for segment, cause in dropped
            ]

    def _generate(self, call: _Call, reply: Reply) -> Json:
        usage = self.cache.use(call.request, call.prompt)
        calls = (tool.name + tool._arguments_json for tool in reply.calls)
        usage.output = self.reader.count_tokens("".join((reply.thinking or "", reply.text, *calls)))
        signature = call.binding.sign(reply.thinking or "")
        answer = Answer(reply, call.request.model, usage, signature)
        return response_body(call.request.format, answer)

    def _compact(self, call: _Call, summary: str) -> tuple[Json, Usage]:
        """Make the compaction block, and leave only it in the prompt's messages."""
        usage = self.cache.use(call.request, call.prompt)
        usage.output = self.reader.count_tokens(summary)
        seal = call.binding.sign_compaction()
        block: Json = {"id": new_id("cmp"), "type": "compaction", "encrypted_content": seal}
        if call.request.format == "anthropic":
            proof = "signature" if call.request.body.get("compaction") else "encrypted_content"
            block = {"type": "compaction", "content": summary, proof: seal}
        head = [segment for segment in call.prompt if not segment.in_messages]
        call.prompt = [*head, self.reader.segment("", "assistant", block)]
        call.binding = Binding.of(call.request.model, call.prompt)
        return block, usage

    def _anthropic(self, call: _Call, reply: Reply) -> Json:
        request = call.request
        spec = next((e for e in _edits(request) if e["type"] == "compact_20260112"), None)
        due = spec is not None and (
            reply.compaction is not None or size(call.prompt) > setting(spec, "trigger", 150_000)
        )
        if not due and not request.body.get("compaction"):
            return self._generate(call, reply)
        alone = spec is None or spec.get("pause_after_compaction")
        summary = reply.compaction or (reply.text if alone else _DEFAULT_SUMMARY)
        block, usage = self._compact(call, summary)
        iterations = [{"type": "compaction", **anthropic_usage(usage)}]
        if alone:
            body = response_body("anthropic", Answer(Reply(), request.model))
            body["stop_reason"] = "compaction"
        else:
            body = self._generate(call, reply)
            iterations.append({"type": "message", **body["usage"]})
        # An empty summary is a failure: on demand it gives no block, at a threshold a null one.
        if summary or spec is not None:
            body["content"].insert(0, block if summary else {"type": "compaction", "content": None})
        body["usage"]["iterations"] = iterations
        return body

    def _responses(self, call: _Call, reply: Reply) -> Json:
        request = call.request
        summary = reply.compaction or reply.text
        if request.operation == "compact":
            block, usage = self._compact(call, summary)
            kept = [_kept(item) for item in _items(request) if item.get("role") == "user"]
            return compacted_response([*kept, block], usage)
        if call.prompt and call.prompt[-1].kind == "compaction_trigger":
            block, usage = self._compact(call, summary)
            body = response_body(request.format, Answer(Reply(), request.model, usage))
            return body | {"output": [block]}
        due = any(
            reply.compaction is not None
            or size(call.prompt) > (spec.get("compact_threshold") or self.window)
            for spec in request.body.get("context_management") or []
        )
        compaction = [self._compact(call, summary)[0]] if due else []
        body = self._generate(call, reply)
        output = body["output"]
        if reply.thinking is not None and len(output) > 1:
            self._reasoning_before[output[1]["id"]] = output[0]["id"]
        return body | {"output": compaction + output}


def _edits(request: Received) -> list[Json]:
    return (request.body.get("context_management") or {}).get("edits") or []


def _items(request: Received) -> list[Json]:
    given = request.body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _kept(message: Json) -> Json:
    content = message["content"]
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    kept = {"id": new_id("msg"), "type": "message", "status": "completed"}
    return {**kept, "role": "user", "content": parts}


def _transformation(segment: Segment, cause: str, *, openai: bool) -> Json:
    if openai:
        removed = {"type": "reasoning", "id": segment.block.get("id"), "action": "removed"}
        return {**removed, "reason": f"{cause}_mismatch"}
    return {"type": "thinking_dropped", "path": segment.path, "reason": f"{cause}_binding_mismatch"}


def _count(call: _Call) -> Json:
    tokens = size(call.prompt)
    if call.request._on_bedrock:
        return {"inputTokens": tokens}
    if call.request.format == "openai-responses":
        return {"object": "response.input_tokens", "input_tokens": tokens}
    if "context_management" in call.report:
        original = {"original_input_tokens": call.size_as_sent}
        return {"input_tokens": tokens, "context_management": original}
    return {"input_tokens": tokens}


def _overflow(request: Received, tokens: int, window: int) -> RefusalError:
    if request._on_bedrock:
        wording = "Input is too long for requested model."
    elif request.format == "anthropic":
        wording = f"prompt is too long: {tokens} tokens > {window} maximum"
    elif request.format == "openai-chat":
        wording = (
            f"This model's maximum context length is {window} tokens. "
            f"However, your messages resulted in {tokens} tokens."
        )
    else:
        wording = "Your input exceeds the context window of this model."
    return RefusalError(wording, code="context_length_exceeded")
