"""What a model call gives back."""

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

    `usage` is all zeros if the server reported none.
    """

    record: Record
    stop: Stop
    usage: Usage

    @property
    def text(self) -> str:
        return self.record.message.text


def total_usage(usages: Iterable[Usage]) -> Usage:
    counts = ((one.input, one.output, one.cache_read, one.cache_write) for one in usages)
    return Usage(*map(sum, zip((0, 0, 0, 0), *counts, strict=True)))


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
