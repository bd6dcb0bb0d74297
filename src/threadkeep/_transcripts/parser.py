"""Finds the conversations in a transcript, whatever they are wrapped in."""

import hashlib
import json
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from threadkeep._errors import InputError
from threadkeep._log.catalog import MAX_ID_LENGTH
from threadkeep._messages.convert import convert_tools
from threadkeep._parsing.files import STDIN, name_of, read_json
from threadkeep._parsing.json_text import MOST_WRAPPERS, Node
from threadkeep._plain import plain
from threadkeep._providers.base import Format
from threadkeep._providers.fields import describe, without
from threadkeep._providers.parts import to_base64
from threadkeep._providers.registry import FORMATS, PLAIN
from threadkeep._transcripts.conversation import (
    DETAILS,
    SESSION_KEYS,
    UNFINISHED,
    USER_KEYS,
    Turn,
    check,
    first_of,
    is_envelope,
    main_format,
    read_exported,
    read_moment,
    read_turn,
)

_ID_KEYS = (*SESSION_KEYS, "id")
_REPLY_KEYS = ("response", "output", "choices", "completion")
_REQUEST_SETTINGS = ("system", "instructions", "system_prompt", "tools", "toolConfig")
# Beside a whole conversation, "time" and the like are as often how long it took.
_STARTED_KEYS = ("created_at", "createdAt", "created", "timestamp", "date")
_SHAPES = (
    "Give messages such as {'role': 'user', 'content': 'Hello'}: one a line, in an array, "
    "or under 'messages'."
)


@dataclass(slots=True)
class Conversation:
    node: Node
    turns: list[Turn]
    format: Format
    id: str = ""
    user: str | None = None
    tools: Any = None
    model: str | None = None
    is_group: bool = False
    """Its messages name several users."""
    app: str | None = None
    private: bool = False
    has_unfinished_calls: bool = False


def read_conversations(path: str, format: Format | None = None) -> list[Conversation]:
    """Every conversation of a file, checked. InputError names the file, line and place."""
    nodes = list(read_json(path))
    found = list(_among(nodes, (), format))
    if not found:
        raise InputError(f"{name_of(path)} is empty. {_SHAPES}")
    for number, conversation in enumerate(found, 1):
        conversation.id = conversation.id or _default_id(path, number, conversation)
    return found


def fingerprint(turn: Turn) -> bytes:
    """Equal for the same message, whatever its time, key order or spelling of bytes."""
    text = json.dumps(turn.record.items, sort_keys=True, default=to_base64)
    return hashlib.sha256(text.encode()).digest()


def _default_id(path: str, number: int, conversation: Conversation) -> str:
    if path == STDIN:
        digest = hashlib.sha256(b"".join(map(fingerprint, conversation.turns)))
        return f"import-{digest.hexdigest()[:12]}"
    # The first has no number, so that it keeps its id when the file grows.
    # macOS may spell a Korean file name letter by letter, which no keyboard types.
    return unicodedata.normalize("NFC", Path(path).stem) + (f"-{number}" if number > 1 else "")


def _among(
    nodes: Sequence[Node], around: tuple[Node, ...], format: Format | None
) -> Iterator[Conversation]:
    """`nodes` are all messages or all hold conversations. `around` is the objects outside them."""
    if nodes and _is_message(nodes[0].value):
        yield from _from_messages(nodes, around, format)
        return
    if len(nodes) > 1:
        # An id outside several conversations is not theirs. A user or a system prompt is.
        around = tuple(map(_without_ids, around))
    for node in nodes:
        if _is_message(node.value):
            raise node.error(
                "is a single message, after whole conversations. Put it in one of them."
            )
        yield from _inside(node, around, format)


def _without_ids(node: Node) -> Node:
    return replace(node, value={k: v for k, v in node.value.items() if k not in _ID_KEYS})


def _inside(node: Node, around: tuple[Node, ...], format: Format | None) -> Iterator[Conversation]:
    value = node.value
    if type(value) not in (list, dict) or len(node.path) > MOST_WRAPPERS:
        raise node.error(f"is {describe(value)}, not a message or a conversation. {_SHAPES}")
    if type(value) is list:
        yield from _among(node.children(), around, format)
        return
    replies = [key for key in _REPLY_KEYS if value.get(key)]
    keys = _asking_keys(value) or [key for key in replies if _holds_messages(value[key])]
    if not keys:
        raise node.error(f"has neither a 'role' nor 'messages'. {_SHAPES}")
    if len(keys) > 1:
        raise _under_both(node, *keys[:2])
    inner, around = node.child(keys[0]), (node, *around)
    if keys[0] == _messages_key(value):
        found = [_from_body(inner, around, format)]
    else:
        found = list(_among([inner], around, format))
    answered = False
    for key in (key for key in replies if key != keys[0]):
        can_follow = len(found) == 1 and not answered
        turns = _reply(node, key, found[0], format) if can_follow else []
        if turns:
            found[0].turns += turns
            _fill_times(found[0].turns)
            answered = True
        elif _holds_messages(value[key]):
            raise _under_both(node, keys[0], key)
    yield from found


def _under_both(node: Node, one: str, other: str) -> InputError:
    return node.error(
        f"has messages under both {one!r:.40} and {other!r:.40}. Keep one, "
        "or give each conversation as {'id': …, 'messages': […]}."
    )


def _reply(call: Node, key: str, asked: Conversation, format: Format | None) -> list[Turn]:
    """What a logged call got back, if that is what it holds under this key."""
    node = call.child(key)
    value = node.value
    if type(value) is str:
        if not asked.turns or asked.turns[-1].record.message.role == "assistant":
            return []  # then it is a status, such as "ok"
        return [Turn(check(node, {"role": "assistant", "content": value}, None), node=node)]
    if type(value) is dict and ("role" in value or _is_response(value)):
        return [read_turn(node, format)]
    if _is_response({key: value}) and (type(value) is list or is_envelope(value)):
        request = (*_asking_keys(call.value), *_REQUEST_SETTINGS)
        turn = read_turn(replace(call, value=without(call.value, *request)), format)
        return [turn] if turn.record.message.role == "assistant" else []
    if type(value) is list and _is_message(value[0]):
        return [read_turn(member, format) for member in node.children()]
    return []


def _asking_keys(value: dict[str, Any]) -> list[str]:
    """The members that hold messages, other than a reply."""
    own, skipped = _messages_key(value), (*_REPLY_KEYS, *_REQUEST_SETTINGS, DETAILS)
    others = [k for k in value if k != own and k not in skipped and _holds_messages(value[k])]
    # Some APIs wrap every result beside an empty list of notices, called "messages".
    return [own, *others] if own and (value[own] or not others) else others


def _messages_key(value: dict[str, Any]) -> str | None:
    if "messages" in value:
        return "messages"
    return "input" if type(value.get("input")) in (str, list) and "call_id" not in value else None


def _is_message(value: Any) -> bool:
    if type(value) is not dict or "messages" in value:
        return False
    if "role" in value or is_envelope(value):
        return True
    if _is_response(value):
        return not _asking_keys(value)
    return _is_item(value) and not _messages_key(value) and not _has_role_inside(value)


def _is_response(value: dict[str, Any]) -> bool:
    return any(format.is_response(value) for format in FORMATS)


def _is_item(value: dict[str, Any]) -> bool:
    """An item of the Responses API, or a message whose role is missing."""
    return "type" in value or "content" in value


def _has_role_inside(value: dict[str, Any]) -> bool:
    return any(_holds_messages(member) for member in value.values())


def _holds_messages(value: Any, depth: int = 0) -> bool:
    if type(value) is dict:
        speaks = type(value.get("role")) is str and ("content" in value or "tool_calls" in value)
        if speaks or type(value.get("messages")) is list or ("model" in value and "input" in value):
            return True
        value = list(value.values())
    if type(value) is not list or depth >= MOST_WRAPPERS:
        return False
    return any(_holds_messages(member, depth + 1) for member in value)


def _from_messages(
    nodes: Sequence[Node], around: tuple[Node, ...], format: Format | None
) -> Iterator[Conversation]:
    """One conversation, or one for each session that the messages name."""
    groups: dict[str, list[Node]] = {}
    session = ""
    for node in nodes:
        value = node.value
        if type(value) is dict and "role" not in value and _is_call_or_conversation(value):
            raise node.error("is a conversation, after single messages. Give it a file of its own.")
        session = _name(first_of(node, SESSION_KEYS)) or session
        groups.setdefault(session, []).append(node)
    for session, members in groups.items():
        turns = [read_turn(node, format) for node in members]
        conversation = _conversation(members[0], turns, around, format)
        conversation.id = session or conversation.id
        apps = {_name(first_of(line, ["app"])) for line in members} - {""}
        if len(apps) > 1:
            raise members[0].error("begins a session whose lines name several apps. Give it one.")
        conversation.app = conversation.app or next(iter(apps), None)
        conversation.private |= any(_is_true(first_of(line, ["private"])) for line in members)
        users = _users(members, turns)
        conversation.is_group = len(users) > 1
        if len(users) == 1:  # a group's chat is no one member's
            conversation.user = conversation.user or users.pop()
        yield conversation


def _is_call_or_conversation(value: dict[str, Any]) -> bool:
    return "messages" in value or (_is_response(value) and bool(_asking_keys(value)))


def _users(lines: Sequence[Node], turns: Sequence[Turn]) -> set[str]:
    """Whom the lines name. A reply's line may name the bot, so it counts only if no other does."""
    asking, replying = set[str](), set[str]()
    for line, turn in zip(lines, turns, strict=True):
        if name := _name(first_of(line, USER_KEYS)):
            (replying if turn.record.message.role == "assistant" else asking).add(name)
    return asking or replying


def _from_body(messages: Node, around: tuple[Node, ...], format: Format | None) -> Conversation:
    body = around[0]
    if type(messages.value) is str and messages.path[-1] == "input":
        said = {"role": "user", "content": messages.value}
        turns = [Turn(check(messages, said, None), node=messages)]
    elif type(messages.value) is not list:
        raise messages.error(f"is {describe(messages.value)}. It must be a list of messages.")
    elif DETAILS in body.value:
        details = body.child(DETAILS)
        if type(details.value) is not list or len(details.value) != len(messages.value):
            raise details.error("must have one item for each message. Remove it to go on.")
        turns = list(map(read_exported, messages.children(), details.children()))
    else:
        turns = [read_turn(node, format) for node in messages.children()]
    return _conversation(body, turns, around, format)


def _conversation(
    node: Node, turns: list[Turn], around: tuple[Node, ...], format: Format | None
) -> Conversation:
    def member(*keys: str) -> Node | None:
        return next(filter(None, (first_of(holder, keys) for holder in around)), None)

    if (system := member("system", "instructions", "system_prompt")) and system.value:
        record = check(system, {"role": "system", "content": system.value}, None)
        if not turns or turns[0].record.value != record.value:
            turns.insert(0, Turn(record, node=system))
    if not any(turn.at for turn in turns) and turns and (time := member(*_STARTED_KEYS)):
        turns[0].at = read_moment(time)
    _fill_times(turns)

    detected, format = format is None, format or main_format(turns)
    if detected and format is PLAIN:
        # Plain text alone does not tell the format, but a request's own keys do.
        format = next((f for f in FORMATS if f.telling_key and member(f.telling_key)), PLAIN)
    user, model = member(*USER_KEYS), member("model", "modelId")
    return Conversation(
        node,
        turns,
        format,
        _name(member(*_ID_KEYS)),
        _name(user) or None,
        _tools(member("tools", "toolConfig"), format),
        model.value if model and type(model.value) is str else None,
        app=_name(member("app")) or None,
        private=_is_true(member("private")),
        has_unfinished_calls=_is_true(member(UNFINISHED)),
    )


def _is_true(node: Node | None) -> bool:
    if node is not None and type(node.value) is not bool:
        raise node.error("must be true or false.")
    return node is not None and node.value is True


def _fill_times(turns: Sequence[Turn]) -> None:
    """A message with no time takes its neighbour's, rather than the time of the import."""
    last = next((turn.at for turn in turns if turn.at), None)
    for turn in turns:
        turn.at = last = turn.at or last


def _name(node: Node | None) -> str:
    if node is None:
        return ""
    node = first_of(node, ["id"]) or node
    if type(node.value) not in (str, int) or len(str(node.value)) > MAX_ID_LENGTH:
        raise node.error(f"must be a string of at most {MAX_ID_LENGTH:,} characters, or a number.")
    return str(node.value)


def _tools(node: Node | None, format: Format) -> Any:
    if node is None:
        return None
    try:
        return convert_tools(plain(node.value, "tools"), format)
    except InputError as error:
        raise InputError(f"{node.where()}: {error}") from None
