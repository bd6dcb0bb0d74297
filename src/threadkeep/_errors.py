"""Every error that threadkeep raises. Each message gives the cause and the remedy."""

from collections.abc import Mapping, Sequence

from threadkeep._install import extra_command


class ThreadkeepError(Exception):
    """The root of all threadkeep errors."""


class InputError(ThreadkeepError, ValueError):
    """A message, value, argument or file is malformed or past a limit. Nothing was written."""


class NotFoundError(ThreadkeepError, LookupError):
    """The session or entry does not exist, or no longer does."""


class OwnershipError(ThreadkeepError):
    """The session belongs to another user."""


class ConflictError(ThreadkeepError):
    """Another writer got there first. Nothing was written.

    `head` is the session's last entry at the time, where there is one.
    """

    head: int | None

    def __init__(self, message: str, *, head: int | None = None) -> None:
        super().__init__(message)
        self.head = head


class LeaseError(ConflictError):
    """Another worker holds the session's lease, or took it over. Nothing was written."""


class BudgetError(ThreadkeepError):
    """The request cannot fit its budget. `parts` gives the tokens of what has to be sent."""

    budget: int
    parts: dict[str, int]

    def __init__(
        self, message: str, *, budget: int = 0, parts: Mapping[str, int] | None = None
    ) -> None:
        super().__init__(message)
        self.budget = budget
        self.parts = dict(parts or {})


class PermissionsError(ThreadkeepError):
    """The call, or a grant, goes beyond the session's permissions."""


class ResumeError(ThreadkeepError):
    """A packet's conditions or artifacts do not hold. Nothing was created."""

    problems: list[str]

    def __init__(self, message: str, *, problems: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


class ModelError(ThreadkeepError):
    """A call to a model or an embedder failed. `status` is the HTTP status, where there was one."""

    status: int | None

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ContextOverflowError(ModelError):
    """The provider refused the prompt as too long for the model's window."""


class SummaryError(ModelError):
    """The model's summary was cut off, empty or not borne out by the log, and was not kept."""


class StorageError(ThreadkeepError):
    """The store cannot be opened, read or written."""


class UnavailableError(StorageError):
    """The store did not answer. A write that raises this may or may not have been applied."""


class CorruptionError(StorageError):
    """Stored data is damaged."""


class VersionError(StorageError):
    """The data was written by a newer threadkeep. It was left untouched."""


class MissingExtraError(ThreadkeepError, ImportError):
    """An optional part is not installed."""


def missing_extra(extra: str, purpose: str) -> MissingExtraError:
    return MissingExtraError(f"{purpose} needs the '{extra}' extra: {extra_command(extra)}")


def log_warning(area: str, message: str, *values: object) -> None:
    """For the modules that opening a store loads, which should not wait for logging's import."""
    import logging

    logging.getLogger(f"threadkeep.{area}").warning(message, *values, stacklevel=2)
