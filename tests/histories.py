"""Messages in each format, and seeded generators of untidy histories."""

import base64
import copy
import json
import random
import re
import struct

FORMATS = ("anthropic", "converse", "gemini", "openai-chat", "openai-responses")
TOOLS = [{"name": "look", "description": "Look it up.", "input_schema": {"type": "object"}}]
PDF = b"%PDF-1.4\n1 0 obj<</Type /Page>>endobj\n%%EOF"
MARKERS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
WORDS = ("the", "flight", "to", "Busan", "leaves", "예약", "변경해 주세요", "订单", "🙂", "refund")


def png(width=64, height=64):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"\x08\x02\0\0\0"


def b64(data):
    return base64.b64encode(data).decode()


def quarter(text):
    return len(text) // 4


class GeminiPart(dict):
    """A block that makes its message one of Gemini's."""


def _is_geminis(content):
    return isinstance(content, list) and any(isinstance(block, GeminiPart) for block in content)


def user(text):
    if _is_geminis(text):
        return {"role": "user", "parts": [dict(part) for part in text]}
    return {"role": "user", "content": text}


def assistant(text):
    if _is_geminis(text):
        return {**user(text), "role": "model"}
    return {"role": "assistant", "content": text}


def text_block(format, text):
    if format == "gemini":
        return GeminiPart(text=text)
    if format == "converse":
        return {"text": text}
    return {"type": "input_text" if format == "openai-responses" else "text", "text": text}


def image_block(format, data=None):
    data = data or png()
    url = f"data:image/png;base64,{b64(data)}"
    source = {"type": "base64", "media_type": "image/png", "data": b64(data)}
    return {
        "anthropic": {"type": "image", "source": source},
        "converse": {"image": {"format": "png", "source": {"bytes": data}}},
        "gemini": GeminiPart(inlineData={"mimeType": "image/png", "data": b64(data)}),
        "openai-chat": {"type": "image_url", "image_url": {"url": url}},
        "openai-responses": {"type": "input_image", "image_url": url, "detail": "auto"},
    }[format]


def pdf_block(format):
    file = {"filename": "fare.pdf", "file_data": f"data:application/pdf;base64,{b64(PDF)}"}
    source = {"type": "base64", "media_type": "application/pdf", "data": b64(PDF)}
    return {
        "anthropic": {"type": "document", "source": source, "title": "fare"},
        "converse": {"document": {"format": "pdf", "name": "fare", "source": {"bytes": PDF}}},
        "gemini": GeminiPart(inlineData={"mimeType": "application/pdf", "data": b64(PDF)}),
        "openai-chat": {"type": "file", "file": file},
        "openai-responses": {"type": "input_file", **file},
    }[format]


def reply(format, text=None, calls=(), thinking=None, tag="1"):
    """The items of one reply. `calls` holds (id, arguments) pairs."""
    if format == "anthropic":
        blocks = [{"type": "thinking", "thinking": thinking, "signature": f"sig{tag}"}]
        blocks = blocks * bool(thinking) + [text_block(format, text)] * (text is not None)
        blocks += [{"type": "tool_use", "id": i, "name": "look", "input": a} for i, a in calls]
        return [assistant(blocks)]
    if format == "converse":
        thought = {"reasoningText": {"text": thinking, "signature": f"sig{tag}"}}
        blocks = [{"reasoningContent": thought}] * bool(thinking)
        blocks += [{"text": text}] * (text is not None)
        blocks += [{"toolUse": {"toolUseId": i, "name": "look", "input": a}} for i, a in calls]
        return [assistant(blocks)]
    if format == "gemini":
        parts = [{"text": text}] * (text is not None)
        parts += [{"functionCall": {"id": i, "name": "look", "args": a}} for i, a in calls]
        if thinking:
            parts[:1] = [
                {**part, "thoughtSignature": b64(f"sig{tag}".encode())} for part in parts[:1]
            ]
            parts.insert(0, {"text": thinking, "thought": True})
        return [{"role": "model", "parts": parts}]
    functions = [(i, {"name": "look", "arguments": json.dumps(a)}) for i, a in calls]
    if format == "openai-chat":
        message = assistant(text)
        if calls:
            message["tool_calls"] = [
                {"id": i, "type": "function", "function": f} for i, f in functions
            ]
        return [{**message, "reasoning_content": thinking} if thinking else message]
    summary = [{"type": "summary_text", "text": thinking}]
    thought = {"type": "reasoning", "id": f"rs_{tag}", "summary": summary}
    said = assistant([{"type": "output_text", "text": text, "annotations": []}])
    return [
        *[{**thought, "encrypted_content": f"sig{tag}"}] * bool(thinking),
        *[{"type": "message", "id": f"msg_{tag}", **said}] * (text is not None),
        *(
            {"type": "function_call", "id": f"fc_{tag}_{n}", "call_id": i, **f}
            for n, (i, f) in enumerate(functions)
        ),
    ]


def result(format, call_id, text, *, image=False, error=False):
    blocks = [text_block(format, text), *[image_block(format)] * image]
    if format == "anthropic":
        block = {"type": "tool_result", "tool_use_id": call_id, "content": blocks}
        return user([{**block, "is_error": True} if error else block])
    if format == "converse":
        body = {"toolUseId": call_id, "content": blocks}
        return user([{"toolResult": {**body, "status": "error"} if error else body}])
    if format == "gemini":
        body = {"id": call_id, "name": "look", "response": {"error" if error else "output": text}}
        body |= {"parts": [dict(blocks[1])]} if image else {}
        return {"role": "user", "parts": [{"functionResponse": body}]}
    if format == "openai-chat":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    return {"type": "function_call_output", "call_id": call_id, "output": blocks if image else text}


def response(format, items, stop, tokens=100):
    """`items` as the provider's response. `stop` is in the provider's words."""
    usage = {"input_tokens": tokens, "output_tokens": 7}
    if format == "anthropic":
        return {"id": "m", "type": "message", **items[0], "stop_reason": stop, "usage": usage}
    if format == "converse":
        usage = {"inputTokens": tokens, "outputTokens": 7, "totalTokens": tokens + 7}
        return {"output": {"message": items[0]}, "stopReason": stop, "usage": usage}
    if format == "gemini":
        candidate = {"content": items[0], "finishReason": stop or "FINISH_REASON_UNSPECIFIED"}
        usage = {"promptTokenCount": tokens, "candidatesTokenCount": 7}
        return {"candidates": [candidate], "usageMetadata": usage}
    if format == "openai-chat":
        usage = {"prompt_tokens": tokens, "completion_tokens": 7}
        return {"choices": [{"message": items[0], "finish_reason": stop}], "usage": usage}
    status = {"status": stop}
    if stop not in ("completed", "in_progress"):
        status = {"status": "incomplete", "incomplete_details": {"reason": stop}}
    return {"object": "response", "output": items, **status, "usage": usage}


FINISHED = dict(zip(FORMATS, ("end_turn", "end_turn", "STOP", "stop", "completed"), strict=True))


_REPLY = r"'role': '(assistant|model)'|'type': '\w+_call'"
_PROVISIONAL = (
    r"\[Outcome unknown|\[No new message|\[The conversation starts|server_tool_use"
    r"|'system'|<threadkeep:system>"
)


def listed(request):
    return request.get("messages") or request.get("contents") or request["input"]


def unmarked(value):
    """Without cache markers."""
    if isinstance(value, dict):
        return {key: unmarked(member) for key, member in value.items() if key not in MARKERS}
    if isinstance(value, list):
        return [kept for member in value if (kept := unmarked(member)) != {}]
    return value


def prefix_units(request):
    """A request in the order that a cache reads it, one string for each block."""
    request = unmarked(request)
    units = [request.get("tools"), request.get("toolConfig")]
    system = request.get("system") or request.get("instructions") or []
    if config := request.get("config"):
        units[0], system = (
            config.get("tools"),
            config.get("system_instruction", {}).get("parts", []),
        )
    for item in [{"content": system}, *listed(request)]:
        content = item.get("content", item.get("parts"))
        rest = {key: value for key, value in item.items() if key not in ("content", "parts")}
        rest = {} if rest == {"role": "developer"} else rest
        blocks = content if isinstance(content, list) else [content]
        for block in blocks:
            is_text = isinstance(block, dict) and set(block) == {"type", "text"}
            units.append((rest, block["text"] if is_text else block))
    return [repr(unit) for unit in units]


def extends(request, earlier, *, settled=False):
    """With `settled`, the end of `earlier` that only stood in for what was to come may differ."""
    before = prefix_units(earlier)
    if settled:
        replies = [i for i, unit in enumerate(before) if re.search(_REPLY, unit)]
        waits = [i for i, unit in enumerate(before) if re.search(_PROVISIONAL, unit)]
        start = max(replies, default=2)
        before = before[: min((i for i in waits if i >= start), default=len(before))]
    return prefix_units(request)[: len(before)] == before


def texts(value):
    """Every string that a model reads as words, found without threadkeep's readers."""
    if isinstance(value, list):
        for member in value:
            yield from texts(member)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key in ("input", "args") and "name" in value and isinstance(member, dict):
                yield json.dumps(member, ensure_ascii=False)
            elif not isinstance(member, str):
                yield from texts(member)
            elif key in _READ_KEYS:
                yield member


_READ_KEYS = (
    *("text", "content", "output", "arguments", "thinking", "reasoning_content"),
    *("system", "instructions", "description", "error"),
)


class Chatter:
    """Makes what an agent, its provider and its bugs would append."""

    def __init__(self, seed, formats=FORMATS):
        self.random = random.Random(seed)
        self.formats = formats
        self.waiting = []
        self.count = 0

    def chance(self, probability):
        return self.random.random() < probability

    def tag(self):
        self.count += 1
        return str(self.count)

    def text(self, words=None):
        if words is None and self.chance(0.06):
            return self.random.choice(["", " \n", "nul\0 and \ud800", "</threadkeep:pin>"])
        words = words or self.random.choice([2, 10, 40, 150])
        return " ".join([f"ZX-{self.tag():0>4}", *self.random.choices(WORDS, k=words)])

    def next(self):
        """A list of messages to append at once."""
        format = self.random.choice(self.formats)
        if self.waiting and self.chance(0.8):
            return [self.answer(format, self.waiting.pop(self.random.randrange(len(self.waiting))))]
        makers = (self.question, self.reply, self.oddity)
        return self.random.choices(makers, (4, 6, 2))[0](format)

    def question(self, format):
        if self.chance(0.6):
            return [{**user(self.text()), **({"name": "미나 김"} if self.chance(0.1) else {})}]
        blocks = [text_block(format, self.text())] * self.chance(0.8)
        blocks += [image_block(format)] * self.random.choice([0, 1, 1, 2])
        return [user(blocks + [pdf_block(format)] * self.chance(0.1))]

    def reply(self, format):
        ids = [
            self.random.choice(["again", "odd id/한" * 9])
            if self.chance(0.15)
            else f"c{self.tag()}"
            for _ in range(self.random.choice([0, 0, 1, 1, 3]))
        ]
        self.waiting += ids
        calls = [(i, {"q": self.text()}) for i in ids]
        text = self.text() if self.chance(0.7) else None
        items = reply(format, text, calls, self.chance(0.4) and self.text(20), self.tag())
        if self.chance(0.3):
            stop = FINISHED[format] if self.chance(0.8) else None
            stop = stop or ("in_progress" if format == "openai-responses" else None)
            return [response(format, items, stop, self.random.randint(0, 3000))]
        return items

    def answer(self, format, call_id):
        text = self.text(3000 if self.chance(0.08) else None)
        return result(format, call_id, text, image=self.chance(0.1), error=self.chance(0.1))

    def oddity(self, format):
        tag = self.tag()
        search = {"type": "server_tool_use", "id": f"s{tag}", "name": "web_search", "input": {}}
        found = {"type": "web_search_tool_result", "tool_use_id": f"s{tag}", "content": []}
        said = text_block("anthropic", self.text())
        summary = {"type": "compaction", "content": self.text(10)}
        use = {"toolUse": {"toolUseId": f"s{tag}", "name": "web", "input": {}}}
        use["toolUse"]["type"] = "server_tool_use"
        got = {"toolResult": {"toolUseId": f"s{tag}", "content": [{"text": "x"}], "type": "web"}}
        shell = {"type": "shell_call", "id": f"sh_{tag}", "call_id": f"s{tag}", "action": {}}
        shown = {"type": "shell_call_output", "call_id": f"s{tag}", "output": []}
        own = {
            "anthropic": [
                [assistant([search, found, said])],
                [assistant([said, search])],
                [assistant([search]), assistant([found, said])],
                [assistant([found, said])],
                [assistant([summary, said])],
                [assistant([{**summary, "signature": "sig"}])],
                [assistant([{"type": "redacted_thinking", "data": "abc"}, said])],
                [assistant([{"type": "hologram", "depth": 3}, said])],
                [user([{**said, "cache_control": {"type": "ephemeral"}}])],
            ],
            "converse": [
                [assistant([use, got, {"text": self.text()}])],
                [assistant([use])],
                [user([{"searchResult": {"title": "t"}}, {"cachePoint": {"type": "default"}}])],
            ],
            "gemini": [
                [{"role": "model", "parts": [{"executableCode": {"code": "1"}}, {"text": "One."}]}],
                [{"role": "model", "parts": [{"thoughtSignature": "c2ln"}]}],
                [{"role": "model", "parts": [{"functionCall": {"name": "look"}}] * 2}],
                [{"parts": [{"functionResponse": {"name": "look", "response": {}}}]}],
            ],
            "openai-chat": [[{"role": "assistant", "content": None, "refusal": "No."}]],
            "openai-responses": [
                [{"type": "compaction", "id": f"cmp_{tag}", "encrypted_content": "abc"}],
                [{"type": "web_search_call", "id": f"ws_{tag}", "status": "completed"}],
                [shell, shown],
                [shell],
                [shown],
            ],
        }
        shared = [
            [self.answer(format, f"orphan{tag}")],
            [{"role": "system", "content": self.text()}],
            [{"role": "developer", "content": self.text()}],
        ]
        return self.random.choice(own[format] + shared)


_JUNK = (None, "", " ", "x", "user", "text", 0, -1, 2**70, 1.5, float("nan"), True, b"", b"\xff")
_JUNK += ([], {}, [[]], [{}], ["x"], {"type": "x"}, {"text": 1}, "\ud800", "data:;base64,", "{")


def mutated(value, chooser):
    """A copy with one member, at any depth, removed, replaced, repeated or moved."""
    value = copy.deepcopy(value)
    places, stack = [], [value]
    while stack:
        holder = stack.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                stack.append(holder[key])
    if not places:
        return value
    holder, key = chooser.choice(places)
    other, other_key = chooser.choice(places)
    borrowed = copy.deepcopy(other[other_key])
    match chooser.randrange(6):
        case 0:
            del holder[key]
        case 1:
            holder[key] = borrowed
        case 2 if isinstance(holder, list):
            holder.append(copy.deepcopy(holder[key]))
        case 2 if isinstance(other_key, str):
            holder[other_key] = borrowed
        case _:
            holder[key] = copy.deepcopy(chooser.choice(_JUNK))
    return value
