"""Finds the content of a message that its format does not read, and that no request would carry.

Only new messages are refused. The formats' readers stay lenient, so that all that is stored opens.
A reply that is handed back without its response looks like any assistant message, so there a block
of an unknown type passes, unless something shows that no provider wrote it.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from threadkeep._messages.foreign import library_of
from threadkeep._plain import Json, Refusal
from threadkeep._providers.base import Format
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Call, Message, Opaque, Part, Result, Text, leaves
from threadkeep._providers.registry import FORMATS

# Keys are matched in lower case, without their separators.
_HOLDS_CONTENT = re.compile(
    r"parts|text|contents?|(?:content)?blocks|contentparts"
    r"|(?:image|audio|video|file|document|(?:experimental)?attachment)(?:url)?s?"
    r"|(?:invalid)?(?:tool|function)(?:call|use|invocation|result|response)s?"
    r"|refusal|thinking|reasoning(?:content|details)?"
)
_OTHER_WORDS = re.compile(
    r"messages?|msg|body|value|data|outputs?|outputtext|results?|response|reply|answer|completion"
)
_DESCRIBES = re.compile(
    r"at|ts|session|user|agent|author|sender|phase|object|usage|channel|lang(?:uage)?"
    r"|(?:created|updated|meta|provider|extra|cache).*"
    r"|.*(?:ids?|time|stamp|date|reason|model|status|name|type|role|metadata|signature|version)"
)
_ARGUMENT_KEYS = ("input", "arguments", "args", "parameters", "params")
_TEXT_KEYS = ("text", "content", "value")
_PROVIDERS_TYPE = re.compile(r"[a-z][a-z0-9_]*")
# What other libraries call the blocks that providers have under other names or in other places.
_NO_REPLYS_TYPE = frozenset(
    (
        *("reasoning", "message", "function", "function_call", "function_call_output", "tool"),
        *("function_result", "toolcall", "tooluse", "audio", "video", "media", "source", "txt"),
    )
)


def refuse_unread(format: Format, item: Json, message: Message) -> None:
    """Raises Refusal if a message that came without a response holds content that would be lost."""
    if format.is_message(item):
        for key in unread_keys(format, item, message):
            if not _is_made_by_provider(item, key):
                raise _under_another_key(format, key)
        parts = format.content_of(item, message)
        may_be_new = message.role == "assistant" and format.may_be_reply(item)
    else:
        parts, may_be_new = message.parts, False
        if isinstance(parts[0], Opaque):
            return _check_item(format, item)
    is_alone = _is_blank([part for part in parts if not isinstance(part, Opaque)])
    for part in parts:
        if isinstance(part, Opaque) and part.raw:
            if not (_is_known(format, part) or (may_be_new and _is_new(part, is_alone))):
                raise _unknown_block(format, item, part)
        elif isinstance(part, Call) and part.raw and part.given is None:
            _check_arguments(item, part.raw)
        elif isinstance(part, Result):
            _check_result(format, item, part)
    return None


def unread_keys(format: Format, item: Json, message: Message) -> Iterator[str]:
    """The keys of a message that hold content, and not just facts about the message."""
    read = format.keys_read(item)
    for key, value in item.items():
        if key in read or not value:
            continue
        name = _bare(key)
        if (
            _HOLDS_CONTENT.fullmatch(name)
            or (not _said(message).strip() and _may_hold_text(name))
            or (_is_blank(message.parts) and not _DESCRIBES.fullmatch(name))
        ):
            # Some libraries keep a second copy of the text, which loses nothing.
            said = _said(message)
            if any(isinstance(text, bytes) or text not in said for text in _texts(value)):
                yield key


def _is_made_by_provider(item: Json, key: str) -> bool:
    """Some compatible servers put the images that a model drew beside a reply's content."""
    is_drawn = key == "images" and item["role"] == "assistant" and type(item[key]) is list
    return is_drawn and all(text_at(image, "type") == "image_url" for image in item[key])


def _check_item(format: Format, item: Json) -> None:
    """An item that stands in the place of a message. Those that a provider makes have ids."""
    kind = item["type"]
    if kind in format.opaque_items:
        return
    has_id = "id" in item or "call_id" in item
    if not _is_new(Opaque(kind, item), is_alone=True) or (not has_id and any(_texts(item))):
        raise Refusal(
            f"has the type {kind!r:.60} and no role, so it is no provider's message or item. "
            "Give an SDK response, or a message with a role and content."
        )


def _check_arguments(item: Json, call: Json) -> None:
    for holder in (call, *(value for value in call.values() if type(value) is dict)):
        if key := next((key for key in _ARGUMENT_KEYS if holder.get(key)), None):
            raise Refusal(
                "is not where this format keeps a call's arguments, so they would be lost. "
                "OpenAI's go under a function's 'arguments', and the others' under 'input'.",
                *_path(item, holder),
                key,
            )


def _check_result(format: Format, item: Json, result: Result) -> None:
    for part in result.parts:
        if isinstance(part, Opaque) and part.type not in format.opaque_in_results:
            raise _unknown_block(format, item, part)
    if result.raw and result.raw is not item and _is_blank(result.parts):
        for key, value in result.raw.items():
            is_output = _HOLDS_CONTENT.fullmatch(_bare(key)) or _may_hold_text(_bare(key))
            if value and key not in ("content", "toolResult") and (is_output or key == "error"):
                raise _under_another_key(format, key).within(*_path(item, result.raw))


def _is_known(format: Format, part: Opaque) -> bool:
    return part.type in format.opaque_blocks or part.opens is not None or part.closes is not None


def _is_new(part: Opaque, is_alone: bool) -> bool:
    """Whether it may be of a type that a provider has added since these readers were written."""
    block = part.raw or {}
    if library_of(block) or part.type in _NO_REPLYS_TYPE or _owners(part.type):
        return False
    if "type" not in block:
        return type(block[part.type]) is dict
    holds_the_text = is_alone and any(text_at(block, key) for key in _TEXT_KEYS)
    return bool(_PROVIDERS_TYPE.fullmatch(part.type)) and not holds_the_text


def _owners(kind: str) -> list[str]:
    return [f.name for f in FORMATS if kind in f.read_blocks or kind in f.opaque_blocks]


def _unknown_block(format: Format, item: Json, part: Opaque) -> Refusal:
    what = f"is a {part.type!r:.60} block, which"
    if owners := _owners(part.type):
        cause = (
            f"{what} has no place here in {format.name}. Keep a message to one format, and put "
            f"the block where {' or '.join(owners)} takes it."
        )
    else:
        cause = (
            f"{what} no format reads. Give text, media, calls and results as a provider takes "
            "them. If a provider's reply held this block, append the whole response."
        )
    return Refusal(cause, *_path(item, part.raw))


def _under_another_key(format: Format, key: str) -> Refusal:
    return Refusal(
        f"holds content that {format.name} does not read there, so no request would carry it. "
        "Put it in 'content' as the provider takes it, or under 'metadata' if it is not for "
        "the model.",
        key,
    )


def _bare(key: str) -> str:
    return re.sub(r"[\W_]", "", key[:100].lower())


def _may_hold_text(name: str) -> bool:
    """Whether a key may stand for 'content', as another word for it or as a slip."""
    is_slip = name != "context" and get_close_matches(name, ["content"], cutoff=0.8)
    return bool(is_slip or _OTHER_WORDS.fullmatch(name))


def _said(message: Message) -> str:
    return "\n".join(part.text for part in leaves(message.parts) if isinstance(part, Text))


def _is_blank(parts: Sequence[Part]) -> bool:
    return all(isinstance(part, Text) and not part.text.strip() for part in leaves(parts))


def _texts(value: Any) -> Iterator[str | bytes]:
    """The strings and bytes inside a value, without the tags that say what they are."""
    if type(value) is dict:
        value = [member for key, member in value.items() if key not in ("type", "state")]
    if type(value) is list:
        for member in value:
            yield from _texts(member)
    elif type(value) in (str, bytes) and value.strip():
        yield value


def _path(holder: Any, wanted: object) -> list[str | int]:
    """Where `wanted` stands inside `holder`. It is empty if that is the holder, or nowhere."""
    members = holder.items() if type(holder) is dict else enumerate(holder)
    for step, member in members:
        if member is wanted:
            return [step]
        if type(member) in (dict, list) and (rest := _path(member, wanted)):
            return [step, *rest]
    return []
