"""Reads Claude Code's session files, and what its `stream-json` output prints.

Each block of a reply has a line of its own, which repeats the reply's id and usage. Lines name
their parents, and a prompt under an earlier parent is a rewind.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at
from threadkeep._providers.registry import ANTHROPIC
from threadkeep._transcripts.building import Step, Turn, checked_record, lines_of
from threadkeep._transcripts.conversation import Conversation, TimedMessage
from threadkeep._transcripts.readers.fields import USER_KEYS, time_of, tokens, with_whole_numbers
from threadkeep._transcripts.source import Source

NAME = "Claude Code"

# The weakest first.
_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
_SETTINGS = ("queue-operation", "permission-mode", "last-prompt", "agent-name", "agent-setting")
_OWN_KEYS = {"parentUuid", "leafUuid", "isSidechain", "parent_tool_use_id", "isSnapshotUpdate"}
_BY_PROGRAM = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isSynthetic")


def recognises(value: Json) -> bool:
    if type(value.get("type")) is not str or "role" in value:
        return False
    is_said = value["type"] in ("user", "assistant") and bool(value.keys() & {"uuid", "cwd"})
    is_own = is_said or value["type"] in (*_TITLES, *_SETTINGS)
    is_own = is_own and "sessionId" in value and value.keys().isdisjoint(USER_KEYS)
    return is_own or not _OWN_KEYS.isdisjoint(value)


def read(nodes: Iterable[Node], source: Source) -> Iterator[Conversation]:
    session = _Lines(source)
    for node in nodes:
        session.add(node)
    yield from session.conversations()


@dataclass(eq=False, slots=True)
class _Exchange(Step):
    """A prompt, or a reply with its results. Either takes in what the program then adds."""

    thread: str = ""
    replies: list[Node] = field(default_factory=list)
    is_followed: bool = False


class _Lines:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._threads: dict[str, tuple[Node, list[_Exchange]]] = {}
        self._by_line: dict[str | None, _Exchange | None] = {}
        self._by_id: dict[str, _Exchange] = {}  # of a reply or a call
        self._titles: list[Json] = []
        self._is_linked = False

    def add(self, node: Node) -> None:
        line = node.value
        kind, uuid = line["type"], line.get("uuid")
        if uuid and uuid in self._by_line:
            return self._source.skip("repeated lines")
        thread, step = self._place(line)
        if kind == "assistant" and line["message"].get("model") != "<synthetic>":
            step = self._reply(node, thread, step)
        elif kind == "user":
            step = self._said(node, line["message"]["content"], line, thread, step)
        elif kind == "attachment" and line["attachment"].get("type") == "queued_command":
            queued = line["attachment"]
            step = self._said(node, queued["prompt"], queued, thread, step)
        elif kind in _TITLES:
            self._titles.append(line)
        elif kind != "assistant" and text_at(line.get("message"), "role"):
            raise node.error(f"is a message of the type {kind!r:.40}, which {NAME} does not write.")
        else:
            self._source.skip("error notices" if kind == "assistant" else f"{kind!r} lines")
        if uuid:
            self._by_line[uuid] = step
        return None

    def _place(self, line: Json) -> tuple[str, _Exchange | None]:
        """Find the session or subagent that a line belongs to, and the exchange that it follows."""
        parent = line.get("parentUuid") or line.get("logicalParentUuid")
        step, thread = self._by_line.get(parent), _session_of(line)
        if _is_subagents(line):
            own = step.thread if step and "~" in step.thread else None
            agent = line.get("agentId") or line.get("parent_tool_use_id")
            thread = own if own and not agent else f"{thread}~agent-{agent or line.get('uuid')}"
            step = step if own else None
        self._is_linked |= step is not None
        starts_over = self._is_linked and line.get("parentUuid", "") is None and not parent
        if parent in self._by_line or (starts_over and line.get("subtype") != "compact_boundary"):
            return thread, step
        return thread, self._threads[thread][1][-1] if thread in self._threads else None

    def _start(self, node: Node, thread: str, parent: _Exchange | None) -> _Exchange:
        step = _Exchange(parent, thread=thread)
        self._threads.setdefault(thread, (node, []))[1].append(step)
        if parent:
            parent.is_followed = True
        return step

    def _reply(self, node: Node, thread: str, parent: _Exchange | None) -> _Exchange:
        message = node.value["message"]
        step = self._by_id.get(message.get("id"))
        if step is None or step.thread != thread:
            step = self._start(node, thread, parent)
        step.replies.append(node)
        ids = (block.get("id") for block in [message, *_blocks(message["content"])])
        self._by_id |= dict.fromkeys(filter(None, ids), step)
        return step

    def _said(
        self, node: Node, content: Any, flags: Json, thread: str, step: _Exchange | None
    ) -> _Exchange | None:
        if not content:
            self._source.skip("empty messages")
            return step
        record = checked_record(node, {"role": "user", "content": content}, ANTHROPIC)
        by_program = _is_subagents(node.value) or not _is_typed(flags)
        turn = Turn(self._source, node, time_of(node, "timestamp"))
        turns = turn.timed(record, by_program=by_program, any_tag=True)
        # A result names its own call as its parent, so parallel calls only look like branches.
        if (results := record.message.results) and (caller := self._by_id.get(results[0].id)):
            answered = sum(bool(turn.record.message.results) for turn in caller.turns)
            caller.turns[answered:answered] = turns
            return caller
        is_aside = all(turn.record.by_framework for turn in turns)
        if not (is_aside and step and step.thread == thread and not step.is_followed):
            step = self._start(node, thread, step)
        step.turns += turns
        return step

    def conversations(self) -> Iterator[Conversation]:
        for _, steps in self._threads.values():
            for step in steps:
                step.turns[:0] = [_joined(step.replies)] if step.replies else []
        titles = self._titles_by_thread()
        for thread, (node, steps) in self._threads.items():
            turns, *branches = lines_of(steps, _current(steps))
            first = turns[0].node.value if turns and turns[0].node else node.value
            origin = (first.get("forkedFrom") or {}).get("sessionId") or _session_of(first)
            replies = (turn.record.value.get("id") for turn in turns if turn.record.is_reply)
            yield Conversation(
                node,
                turns,
                ANTHROPIC,
                thread,
                private=_is_subagents(node.value),
                title=titles.get(thread),
                archived=_is_subagents(node.value),
                branches=branches,
                may_branch=bool(thread),
                copied_from=None if _is_subagents(first) or origin == thread else origin,
                first_reply=next(replies, None),
            )

    def _titles_by_thread(self) -> dict[str, str]:
        titles = {}
        for line in sorted(self._titles, key=lambda line: list(_TITLES).index(line["type"])):
            leaf = self._by_line.get(line.get("leafUuid"))
            if (thread := leaf.thread if leaf else _session_of(line) or None) in self._threads:
                titles[thread] = line[_TITLES[line["type"]]]
            else:
                self._source.skip("titles of other sessions")
        return titles


def _current(steps: list[_Exchange]) -> Step | None:
    """Find the end of the line on which something was last said. A stray notice is not that."""
    current = None
    for step in steps:
        if step.parent is current or not all(turn.record.by_framework for turn in step.turns):
            current = step
    return current


def _joined(lines: list[Node]) -> TimedMessage:
    """Put a reply together. The line with the most output tokens has its final usage."""
    messages = [line.value["message"] for line in lines]
    blocks: list[Json] = []
    for block in (block for message in messages for block in _blocks(message["content"])):
        if block not in blocks:
            blocks.append(block)
    final = max(
        reversed(messages), key=lambda message: tokens(message.get("usage"), "output_tokens")
    )
    # The reason is mostly null, since a line is written before its stream ends.
    reasons = (message.get("stop_reason") for message in reversed(messages))
    reason = next(filter(None, reasons), None) or "end_turn"
    value = {**final, "role": "assistant", "content": blocks, "stop_reason": reason}
    value["usage"] = with_whole_numbers(final.get("usage"))
    record = checked_record(lines[0], value, ANTHROPIC)
    return TimedMessage(record, time_of(lines[-1], "timestamp"), node=lines[0])


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _session_of(line: Json) -> str:
    return str(line.get("sessionId") or line.get("session_id") or "")


def _is_subagents(line: Json) -> bool:
    return bool(line.get("isSidechain") or line.get("parent_tool_use_id"))


def _is_typed(flags: Json) -> bool:
    """Whether nothing on a line says that a hook, a task or another agent wrote it."""
    origin = flags.get("origin") or flags.get("turnOrigin") or "human"
    is_human = (origin.get("kind") if isinstance(origin, dict) else origin) in ("human", "user")
    is_prompt = flags.get("commandMode", "prompt") == "prompt" and "sourceToolUseID" not in flags
    return is_human and is_prompt and not any(map(flags.get, _BY_PROGRAM))
