"""What depends on the Claude model, whichever API reaches it."""

import re
from collections.abc import Callable, Iterator, Sequence

from .common import Turn

_FAMILY_FIRST = re.compile(r"claude-([a-z]+)-(\d{1,2})(?:[-.](\d)(?!\d))?")
_VERSION_FIRST = re.compile(r"claude-(\d)(?:[-.](\d))?-([a-z]+)")


def release(model: str | None) -> tuple[str, tuple[int, int]] | None:
    """The family and version in a Claude model's name or Bedrock id, if it has them."""
    if match := _FAMILY_FIRST.search(model or ""):
        return match[1], (int(match[2]), int(match[3] or 0))
    if match := _VERSION_FIRST.search(model or ""):
        return match[3], (int(match[1]), int(match[2] or 0))
    return None


def takes_prefill(model: str | None) -> bool:
    found = release(model)
    return found is not None and found[1] < (4, 6)


def takes_sampling(model: str | None) -> bool:
    found = release(model)
    return found is not None and found[1] < (4, 7)


def binds_thinking(model: str | None) -> bool:
    found = release(model)
    return found is not None and found[1] >= (5, 1)


def _reads_system_messages(model: str | None) -> bool:
    if model is None:
        return True
    found = release(model)
    if found is None:
        return False
    family, version = found
    # Sonnet 5 accepts them and then ignores them, which is worse than a refusal.
    return version >= {"opus": (4, 8), "sonnet": (5, 5), "haiku": (5, 5)}.get(family, (5, 0))


def system_turns(
    turns: Sequence[Turn], model: str | None, ends_in_server_result: Callable[[Turn], bool]
) -> Iterator[str]:
    """Check the position of system messages in mid-conversation, and that the model reads them."""
    for index, turn in enumerate(turns):
        if turn.role != "system":
            continue
        if not _reads_system_messages(model):
            yield f"{turn.place}: {model} does not take system messages in mid-conversation"
        before = turns[index - 1] if index else None
        if before is None or not (before.role == "user" or ends_in_server_result(before)):
            yield f"{turn.place}: a system message must follow a user turn or a server tool result"
        if index + 1 < len(turns) and turns[index + 1].role != "assistant":
            yield f"{turn.place}: a system message must precede an assistant turn or the end"
