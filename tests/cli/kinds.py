"""One invented file of each kind that import reads, with what a person counts in it.

Each word that the user typed is in a text with "TYPED", and what a program wrote in the user's
turn has "PLANTED".
"""

import base64
import json
from dataclasses import dataclass
from typing import Any

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PNG_URL = "data:image/png;base64," + base64.b64encode(PNG).decode()
WHEN = "2026-03-02T09:00:00Z"
UNIX = 1_772_442_000


@dataclass
class Sample:
    kind: str
    records: Any
    messages: int
    calls: int
    tokens: tuple[int, int] = (0, 0)
    typed: int = 1
    sessions: int = 1
    title: str | None = None
    is_lines: bool = False
    is_timed: bool = True

    def text(self, between="\n"):
        if self.is_lines:
            return "".join(json.dumps(one, ensure_ascii=False) + between for one in self.records)
        return json.dumps(self.records, ensure_ascii=False, indent=1).replace("\n", between)


def text(words, type="text"):
    return {"type": type, "text": words}


def line(uuid, parent, type, session="s1", **more):
    place = {"parentUuid": parent, "isSidechain": False, "sessionId": session, "uuid": uuid}
    return {**place, "type": type, "timestamp": WHEN, **more}


def prompt(uuid, parent, content, **more):
    return line(uuid, parent, "user", message={"role": "user", "content": content}, **more)


def block(uuid, parent, id, content, output, model="claude-sonnet-4-5", **more):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": output}
    message = {"id": id, "type": "message", "role": "assistant", "model": model}
    message |= {"content": [content], "stop_reason": None, "usage": usage}
    return line(uuid, parent, "assistant", message=message, **more)


def use(id):
    return {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": f"cat {id}"}}


def result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": "PLANTED output"}


CLAUDE_CODE = [
    {"type": "summary", "summary": "Another chat", "leafUuid": "elsewhere"},
    {"type": "summary", "summary": "빌드 고치기", "leafUuid": "a5"},
    {"type": "file-history-snapshot", "messageId": "u1", "isSnapshotUpdate": False},
    prompt("m1", None, "PLANTED caveat", isMeta=True),
    prompt("m2", "m1", "<local-command-stdout>PLANTED model set</local-command-stdout>"),
    prompt(
        "u1", "m2", [text("<ide_opened_file>PLANTED a.py</ide_opened_file>"), text("TYPED 고쳐줘")]
    ),
    block("a1", "u1", "msg_1", {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, 2),
    block("a2", "a1", "msg_1", use("toolu_1"), 2),
    line("p1", "a2", "progress"),
    prompt("r1", "a2", [result("toolu_1")]),
    block("a3", "r1", "msg_1", use("toolu_2"), 40),
    prompt("r2", "a3", [result("toolu_2"), text("<system-reminder>PLANTED</system-reminder>")]),
    line("q1", "r2", "attachment", attachment={"type": "queued_command", "prompt": "TYPED also b"}),
    block("a4", "q1", "msg_2", text("Fixed."), 7),
    prompt("u2", "a4", "TYPED now delete it"),
    block("x1", "u2", "msg_3", text("Deleted."), 3),
    prompt("u3", "a4", "TYPED now commit it\n<system-reminder>PLANTED todo</system-reminder>"),
    block("e1", "u3", "err", text("API Error: 529"), 0, model="<synthetic>"),
    line("c1", None, "system", subtype="compact_boundary", logicalParentUuid="e1"),
    prompt("c2", "c1", "PLANTED summary", isCompactSummary=True),
    block("a5", "c2", "msg_4", text("Committed."), 10),
    prompt("s1", None, "PLANTED brief") | {"isSidechain": True, "agentId": "k7"},
    block("s2", "s1", "msg_5", text("Found."), 1) | {"isSidechain": True, "agentId": "k7"},
]


def event(type, /, **payload):
    return {"timestamp": WHEN, "type": type, "payload": payload}


def item(type, **payload):
    return event("response_item", type=type, **payload)


def says(role, words):
    kind = "output_text" if role == "assistant" else "input_text"
    return item("message", role=role, content=[text(words, kind)])


def counted(total, last):
    def usage(pair):
        return {"input_tokens": pair[0], "cached_input_tokens": 10, "output_tokens": pair[1]}

    info = {"total_token_usage": usage(total), "last_token_usage": usage(last)}
    return event("event_msg", type="token_count", info=info)


CODEX = [
    event("session_meta", id="r1", source="cli", base_instructions={"text": "You write code."}),
    says("developer", "<permissions instructions>Read only.</permissions instructions>"),
    says("user", "# AGENTS.md instructions for /app\n\nPLANTED"),
    says("user", "<environment_context>PLANTED /app</environment_context>"),
    event("turn_context", model="gpt-5"),
    says("user", "# Context from my IDE setup:\nPLANTED\n## My request for Codex:\nTYPED 고쳐줘"),
    event("event_msg", type="user_message", message="TYPED 고쳐줘"),
    event("event_msg", type="token_count", info=None),
    item("reasoning", summary=[], content=None, encrypted_content="c2VhbA=="),
    item("function_call", name="shell", arguments='{"cmd": "ls"}', call_id="c1"),
    item("custom_tool_call", status="completed", name="apply_patch", input="+a", call_id="c2"),
    counted((100, 20), (100, 20)),
    item("function_call_output", call_id="c1", output={"content": "PLANTED", "success": True}),
    item("custom_tool_call_output", call_id="c2", output="PLANTED done"),
    counted((100, 20), (100, 20)),
    item("ghost_snapshot", ghost_commit={"id": "abc"}),
    item("web_search_call", status="completed", action={"type": "search", "query": "a"}),
    says("assistant", "Fixed."),
    counted((300, 25), (200, 5)),
    says("user", "TYPED delete it"),
    counted((600, 28), (300, 3)),
    says("assistant", "Deleted."),
    event("event_msg", type="thread_rolled_back", num_turns=1),
    counted((1_000, 78), (400, 50)),
    event("compacted", message="PLANTED summary"),
    says("user", "TYPED commit it"),
    says("assistant", "Committed."),
    counted((1_050, 80), (50, 2)),
]


def node(parent, role, content, recipient="all", **metadata):
    content = {"content_type": "text", "parts": [content]} if type(content) is str else content
    message = {"author": {"role": role}, "create_time": UNIX, "content": content}
    return {"parent": parent, "message": {**message, "recipient": recipient, "metadata": metadata}}


PICTURE = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_00ab"}
CHATGPT = {
    "title": "제주 여행",
    "create_time": UNIX,
    "conversation_id": "g1",
    "current_node": "a3",
    "mapping": {
        "a3": node("u3", "assistant", "Friday, then."),
        "root": {"parent": None, "message": None},
        "s": node("root", "system", "", is_visually_hidden_from_conversation=True),
        "u1": node(
            "s",
            "user",
            {"content_type": "multimodal_text", "parts": [PICTURE, "TYPED 여기 어디야?"]},
            attachments=[{"id": "file_00ab", "name": "a.png"}, {"id": "file-X", "name": "b.pdf"}],
        ),
        "f": node("u1", "tool", {"content_type": "tether_quote", "text": "PLANTED page"}),
        "t": node("f", "assistant", {"content_type": "thoughts", "thoughts": [{"content": "Hm."}]}),
        "c": node("t", "assistant", {"content_type": "code", "text": "search('a')"}, "web.run"),
        "o": node("c", "tool", {"content_type": "execution_output", "text": "PLANTED hit"}),
        "a1": node("o", "assistant", "Jeju."),
        "u3": node("a1", "user", "TYPED Friday"),
        "u2": node("a1", "user", "TYPED Monday"),
        "a2": node("u2", "assistant", "Monday, then."),
    },
}


def chat(uuid, parent, sender, *content, **more):
    named = {"uuid": uuid, "parent_message_uuid": parent or "00000000-0000-4000-8000-000000000000"}
    return {**named, "sender": sender, "created_at": WHEN, "text": "", "content": content, **more}


FOUND = [{"type": "knowledge", "title": "PLANTED page", "url": "https://example.com"}]
CLAUDE_AI = [
    {"uuid": "empty", "name": "", "chat_messages": []},
    {
        "uuid": "c1",
        "name": "제주 여행",
        "chat_messages": [
            chat(
                "1",
                None,
                "human",
                text("TYPED 요약해줘"),
                attachments=[{"file_name": "a.txt", "extracted_content": "PLANTED file"}],
                files=[{"file_name": "a.txt"}, {"file_name": "b.jpg"}],
            ),
            chat("2", "1", "assistant", text("A first try.")),
            chat(
                "3",
                "1",
                "assistant",
                {"type": "thinking", "thinking": "Hm."},
                text("Looking."),
                {"type": "tool_use", "id": None, "name": "web:search", "input": {"q": "a"}},
                {"type": "tool_result", "name": "web:search", "content": FOUND, "is_error": False},
                {"type": "token_budget"},
                text("It is about Jeju."),
            ),
        ],
    },
]

INVOCATION = {"state": "result", "toolCallId": "t1", "toolName": "find", "args": {"q": "a"}}
VERCEL_4 = [
    {
        "id": "1",
        "role": "user",
        "content": "TYPED 찾아줘",
        "createdAt": WHEN,
        "experimental_attachments": [{"name": "a.png", "contentType": "image/png", "url": PNG_URL}],
    },
    {
        "id": "2",
        "role": "assistant",
        "content": "Found.",
        "toolInvocations": [
            {**INVOCATION, "step": 0, "result": {"seat": "PLANTED"}},
            {**INVOCATION, "step": 1, "toolCallId": "t2", "result": "PLANTED"},
        ],
    },
]
TOOL_PART = {"type": "tool-find", "toolCallId": "t1", "input": {"q": "a"}}
VERCEL_5 = {
    "id": "v5",
    "title": "Seats",
    "messages": [
        {
            "role": "user",
            "metadata": {"createdAt": UNIX * 1_000},
            "parts": [{"type": "file", "mediaType": "image/png", "url": PNG_URL}, text("TYPED")],
        },
        {
            "role": "assistant",
            "metadata": {"model": "gpt-5", "usage": {"inputTokens": 90, "outputTokens": 9}},
            "parts": [
                {"type": "step-start"},
                text("Hm.", "reasoning"),
                {**TOOL_PART, "state": "output-available", "output": ["PLANTED"]},
                {**TOOL_PART, "toolCallId": "t2", "state": "output-error", "errorText": "PLANTED"},
                {"type": "step-start"},
                {"type": "source-url", "url": "https://example.com"},
                text("Found."),
            ],
        },
    ],
}
NAMED = {"toolCallId": "t1", "toolName": "find"}
VERCEL_MODEL = [
    {"role": "user", "content": "TYPED"},
    {"role": "assistant", "content": [{"type": "tool-call", **NAMED, "input": {}}]},
    {
        "role": "tool",
        "content": [
            {"type": "tool-result", **NAMED, "output": {"type": "json", "value": "PLANTED"}}
        ],
    },
    {"role": "assistant", "content": [text("Found.")]},
]

SHAREGPT = [
    {"id": "empty", "conversations": []},
    {
        "id": "sg",
        "system": "Be brief.",
        "tools": json.dumps([{"name": "find", "parameters": {"type": "object", "properties": {}}}]),
        "conversations": [
            {"from": "human", "value": "TYPED 찾아줘"},
            {"from": "function_call", "value": '{"name": "find", "arguments": {"q": "a"}}'},
            {"from": "observation", "value": "PLANTED"},
            {"from": "gpt", "value": '<tool_call>{"name": "find", "arguments": {}}</tool_call>'},
            {"from": "human", "value": "<tool_response>PLANTED</tool_response>"},
            {"from": "gpt", "value": "Found."},
        ],
    },
    {
        "id": "sg",
        "conversations": [{"from": "human", "value": "TYPED"}, {"from": "gpt", "value": "Hi"}],
    },
]

GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        {
            "role": "user",
            "parts": [{"text": "This is the Gemini CLI. We are setting up the context PLANTED"}],
        },
        {"role": "model", "parts": ["Got it."]},
        {
            "role": "user",
            "parts": ["TYPED @a.py", "\n--- Content from referenced files ---", "PLANTED code"],
        },
        {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {}}}]},
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "find", "response": {"a": "PLANTED"}}}],
        },
        {"role": "model", "parts": [{"text": "Found."}]},
    ],
}


def function(id, name="bash"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": '{"a": 1}'}}


SWE_AGENT = {
    "trajectory": [
        {"action": "ls"},
        {"action": "cat"},
        {"action": "submit", "observation": "diff"},
    ],
    "history": [
        {"role": "system", "content": "You fix bugs.", "agent": "main"},
        {"role": "user", "content": "PLANTED demonstration", "agent": "main", "is_demo": True},
        {"role": "user", "content": "ISSUE: TYPED", "agent": "main"},
        {"role": "assistant", "content": "Look.\n```\nls\n```", "thought": "Look.", "action": "ls"},
        {"role": "user", "content": [text("PLANTED a.py")], "agent": "main"},
        {"role": "assistant", "content": "Read.", "action": "cat", "tool_calls": [function("c1")]},
        {"role": "tool", "content": "PLANTED code", "tool_call_ids": ["c1"]},
        {
            "role": "assistant",
            "content": "Done.",
            "action": "submit",
            "tool_calls": [function("c1")],
        },
    ],
    "info": {"model_stats": {"tokens_sent": 900, "tokens_received": 30, "instance_cost": 0.25}},
}
SPENT = {"model": "gpt-5", "usage": {"prompt_tokens": 70, "completion_tokens": 7}}
MINI_SWE_AGENT = {
    "trajectory_format": "mini-swe-agent-1",
    "messages": [
        {"role": "user", "content": "TYPED"},
        {"role": "assistant", "content": "Look.\n```bash\nls\n```", "extra": {"response": SPENT}},
        {"role": "user", "content": "<returncode>0</returncode> PLANTED"},
    ],
}


def happened(id, source, **more):
    return {"id": id, "timestamp": WHEN[:-1], "source": source, **more}


def tool(id):
    message = {
        "role": "assistant",
        "content": "Look.",
        "tool_calls": [function("c1"), function("c2")],
    }
    response = {"id": "r1", "choices": [{"message": message}], **SPENT}
    return {
        "tool_call_metadata": {
            "function_name": "bash",
            "tool_call_id": id,
            "model_response": response,
        }
    }


def so_far(sent, received):
    used = {"prompt_tokens": sent, "completion_tokens": received}
    return {"llm_metrics": {"accumulated_token_usage": used}}


OPENHANDS = [
    happened(0, "environment", observation="agent_state_changed", content=""),
    happened(1, "agent", action="system", args={"content": "You write code."}),
    happened(2, "user", action="message", args={"content": "TYPED 고쳐줘", "image_urls": None}),
    happened(3, "user", action="recall", args={"query": "TYPED"}),
    happened(4, "environment", observation="recall", content="PLANTED", cause=3),
    happened(5, "agent", action="run", args={"command": "ls"}, **tool("c1"), **so_far(70, 7)),
    happened(6, "agent", observation="run", content="PLANTED", cause=5, **tool("c1")),
    happened(7, "agent", action="run", args={"command": "pwd"}, **tool("c2"), **so_far(70, 7)),
    happened(8, "agent", observation="run", content="", cause=7, **tool("c2")),
    happened(9, "user", observation="run", content="PLANTED in the terminal"),
    happened(10, "agent", action="message", args={"content": "Fixed."}, **so_far(170, 10)),
]
OPENHANDS_SDK = [
    happened(
        "a",
        "user",
        kind="MessageEvent",
        llm_message={"content": [text("TYPED")]},
        extended_content=[text("PLANTED")],
    ),
    happened(
        "b",
        "agent",
        kind="ActionEvent",
        thought=[],
        tool_name="terminal",
        tool_call_id="c1",
        tool_call={"arguments": "{}"},
        llm_response_id="r",
    ),
    happened(
        "c",
        "environment",
        kind="ObservationEvent",
        tool_call_id="c1",
        observation={"content": [text("PLANTED")]},
    ),
    happened("d", "environment", kind="ConversationStateUpdateEvent"),
    happened("e", "agent", kind="MessageEvent", llm_message={"content": [text("Fixed.")]}),
]


def stored(type, content, **more):
    return {
        "type": type,
        "data": {"content": content, "type": type, "additional_kwargs": {}, **more},
    }


LANGCHAIN = [
    stored("system", "Be brief."),
    stored("human", "PLANTED summary", additional_kwargs={"lc_source": "summarization"}),
    stored("human", [text("TYPED"), {"type": "image_url", "image_url": {"url": PNG_URL}}]),
    stored(
        "ai",
        [text("Looking."), {"type": "tool_use", "id": "c1", "name": "find", "input": {}}],
        tool_calls=[{"id": "c1", "name": "find", "args": {}}],
        usage_metadata={"input_tokens": 80, "output_tokens": 8, "total_tokens": 88},
    ),
    stored("tool", "PLANTED", tool_call_id="c1", status="error"),
    stored("AIMessageChunk", "", additional_kwargs={"function_call": function("")["function"]}),
    stored("function", "PLANTED", name="bash"),
    stored("ai", "Found.", response_metadata={"token_usage": SPENT["usage"]}),
]

MEM0 = {
    "results": [
        {"id": "1", "memory": "Is allergic to peanuts", "user_id": "mina", "created_at": WHEN},
        {"id": "2", "memory": "부산에 산다", "user_id": "joon", "updated_at": None},
        {"id": "4", "memory": "Is away", "user_id": "mina", "expiration_date": "2020-01-01"},
        {"id": "3", "memory": "Answer briefly", "agent_id": "bot"},
    ]
}

SAMPLES = {
    "claude-code": Sample("Claude Code", CLAUDE_CODE, 17, 2, (500, 61), 4, 3, "빌드 고치기", True),
    "codex": Sample("Codex", CODEX, 15, 2, (1_050, 80), 3, 2, is_lines=True),
    "chatgpt": Sample("ChatGPT", [CHATGPT], 9, 1, typed=3, sessions=2, title="제주 여행"),
    "claude-ai": Sample("claude.ai", CLAUDE_AI, 5, 1, sessions=2, title="제주 여행"),
    "vercel-4": Sample("Vercel AI SDK", VERCEL_4, 6, 2),
    "vercel-5": Sample("Vercel AI SDK", VERCEL_5, 5, 2, (90, 9), title="Seats"),
    "vercel-model": Sample("Vercel AI SDK", VERCEL_MODEL, 4, 1, is_timed=False),
    "sharegpt": Sample("ShareGPT", SHAREGPT, 9, 2, typed=2, sessions=2, is_timed=False),
    "langchain": Sample("LangChain", LANGCHAIN, 8, 2, (150, 15), is_timed=False),
    "gemini": Sample("Gemini contents", GEMINI, 8, 1, is_timed=False),
    "swe-agent": Sample("SWE-agent", SWE_AGENT, 9, 3, (900, 30), is_timed=False),
    "mini-swe-agent": Sample("SWE-agent", MINI_SWE_AGENT, 3, 1, (70, 7), is_timed=False),
    "openhands": Sample("OpenHands", OPENHANDS, 7, 2, (170, 10)),
    "openhands-eval": Sample(
        "OpenHands",
        [{"instance_id": "a-1", "history": OPENHANDS}],
        7,
        2,
        (170, 10),
        title="a-1",
        is_lines=True,
    ),
    "openhands-sdk": Sample("OpenHands", OPENHANDS_SDK, 5, 1, is_lines=True),
}
