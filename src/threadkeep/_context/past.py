"""Compares a rebuilt past request with what its reply recorded of the one that was sent."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal

from threadkeep._context.explain import Context, facts_of
from threadkeep._log.calls.answers import digest_of, head_of, messages_from
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record

_REPLIES_SEARCHED = 8  # others may be logged while a slow one is written


def compared(reader: Reader, context: Context) -> Context:
    """The context, with an explanation that says whether it is the request that was sent."""
    replies = list(islice(_replies(reader, context.head + 1), _REPLIES_SEARCHED))
    own = [(seq, id) for seq, id in replies if id and head_of(id) == context.head]
    as_sent, warning = _verdict(context, own or replies[:1])
    facts = facts_of(context)
    facts = replace(facts, as_sent=as_sent, warnings=[*facts.warnings, *filter(None, [warning])])
    return replace(context, _facts=facts)


def head_behind(reader: Reader, reply: int) -> int:
    """The head that a reply recorded, or else the entry before it. `reader` ends at the reply."""
    _, id = next(_replies(reader, reply), (0, None))
    return head_of(id) if id and reader.head.watermark <= head_of(id) < reply else reply - 1


def _replies(reader: Reader, start: int) -> Iterator[tuple[int, str | None]]:
    for seq, body, id in messages_from(reader, start):
        if id or Record.from_body(body).message.role == "assistant":
            yield seq, id


def _verdict(
    context: Context, replies: Sequence[tuple[int, str | None]]
) -> tuple[Literal["same", "differs", "unknown"], str | None]:
    if any(id and digest_of(id) == digest_of(context.id) for _, id in replies):
        return "same", None
    seq, id = replies[0] if replies else (0, None)
    if id is None:
        why = f"the reply at entry {seq} does not record its request" if seq else "no reply follows"
        return "unknown", f"Whether this is the request that was sent cannot be known: {why}."
    if head_of(id) != context.head:
        why = f"That one was built as of entry {head_of(id)}."
    else:
        why = (
            "It was rebuilt with other arguments or another version of threadkeep, or something "
            "that it recalled is gone."
        )
    return "differs", f"This differs from the request that entry {seq} answered. {why}"
