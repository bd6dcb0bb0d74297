"""What a model call gives back."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from threadkeep._errors import ModelError
from threadkeep._messages.record import Record
from threadkeep._providers.errors import DamagedReplyError
from threadkeep._providers.parts import Stop, Usage


@dataclass(frozen=True, slots=True)
class Completion:
    """A whole reply. `record` is the verbatim response, ready to be appended to a log.

    If the server reported no usage, `usage` has no tokens and says so in `unreported`.
    """

    record: Record
    stop: Stop
    usage: Usage

    @property
    def text(self) -> str:
        return self.record.message.text


def total_usage(usages: Iterable[Usage]) -> Usage:
    every = list(usages)
    hours = [one.cache_write_1h for one in every if one.cache_write_1h is not None]
    return Usage(
        sum(one.input for one in every),
        sum(one.output for one in every),
        sum(one.cache_read for one in every),
        sum(one.cache_write for one in every),
        cache_write_1h=sum(hours) if hours else None,
        extras=dict(sum((Counter(one.extras) for one in every if one.extras), Counter[str]())),
        unreported=sum(one.unreported for one in every),
    )


class BrokenStreamError(DamagedReplyError):
    """A stream failed, or just ended, after it had begun and before the reply was whole.

    `record` is what had arrived, marked incomplete. It may hold no parts. Its calls must not run.
    """

    def __init__(self, message: str, *, record: Record, status: int | None = None) -> None:
        super().__init__(message, status=status)
        self.record = record


class BadOutputError(ModelError):
    """The model answered, but not with the structure asked for. `usage` is what that cost."""

    def __init__(
        self,
        message: str,
        *,
        cause: Literal["cut off", "refused", "empty", "not the schema"],
        usage: Usage,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.usage = usage
