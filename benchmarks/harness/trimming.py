"""The plain policies: trimming to half when full, which suits a cache, and at every turn."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from harness.data import Message
from harness.metrics import size_of


def trim(messages: list[Message], budget: int) -> list[Message]:
    """Over the budget, the oldest messages go until half of it is used.

    The system prompt, the current user message and the newest step always stay, and a result goes
    with its call.
    """
    sizes = [size_of(message) for message in messages]
    if (total := sum(sizes)) <= budget:
        return messages
    starts = [index for index, message in enumerate(messages) if message["role"] != "tool"][1:]
    current = max((index for index in starts if messages[index]["role"] == "user"), default=0)
    dropped: set[int] = set()
    for start, end in pairwise(starts):
        if total > budget // 2 and start != current:
            dropped.update(range(start, end))
            total -= sum(sizes[start:end])
    return [message for index, message in enumerate(messages) if index not in dropped]


def to_half(
    messages: Sequence[Message], ends: Sequence[int], budget: int
) -> Iterator[list[Message]]:
    """The request before each of the messages at `ends`. What was dropped stays dropped."""
    kept: list[Message] = []
    for start, end in zip([0, *ends], ends, strict=False):
        kept = trim([*kept, *messages[start:end]], budget)
        yield kept


def each_turn(
    messages: Sequence[Message], ends: Sequence[int], budget: int
) -> Iterator[list[Message]]:
    """LangChain's `trim_messages` before every reply: the newest whole turns that fit."""
    from langchain_core.messages import convert_to_messages, trim_messages

    sizes = [size_of(message) for message in messages]
    before, room = [0, *accumulate(sizes)], budget - sizes[0]
    converted = convert_to_messages(messages)
    by_id = {id(message): size for message, size in zip(converted, sizes, strict=True)}
    for end in ends:
        # Older messages cannot be kept, and would only take trim_messages longer.
        oldest = max(bisect_left(before, before[end] - room) - 1, 1)
        kept = trim_messages(
            converted[oldest:end],
            max_tokens=room,
            token_counter=lambda some: sum(by_id[id(message)] for message in some),
            strategy="last",
            start_on="human",
        )
        yield [messages[0], *messages[end - len(kept) : end]]
