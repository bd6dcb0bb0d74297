"""What a tool says that one call of it touches."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from threadkeep._errors import InputError

PathName = str | os.PathLike[str]
Command = str | Sequence[PathName]


@dataclass(frozen=True, slots=True, kw_only=True)
class Touches:
    """`Touches()` declares that a tool uses no file, no command and no network."""

    read: Collection[PathName] = ()
    """Files and folders, as the tool will open them. Relative ones start at the working folder."""
    write: Collection[PathName] = ()
    commands: Collection[Command] = ()
    """Each is a line for a POSIX shell, or a list of words that no shell will read."""
    network: bool = False

    def __post_init__(self) -> None:
        for name in ("read", "write"):
            object.__setattr__(self, name, tuple(_texts(getattr(self, name), name)))
        commands = (
            one if isinstance(one, str) else tuple(_texts(one, "commands"))
            for one in _listed(self.commands, "commands")
        )
        object.__setattr__(self, "commands", tuple(commands))
        if not isinstance(self.network, bool):
            raise InputError("Touches' network must be True or False.")


def _listed(given: object, name: str) -> Collection[object]:
    if not isinstance(given, list | tuple | set | frozenset):
        raise InputError(f"Touches' {name} must be a list. Write {name}=[…].")
    return given


def _texts(given: object, name: str) -> Iterator[str]:
    for one in _listed(given, name):
        if not isinstance(one, str | os.PathLike):
            raise InputError(f"Touches' {name} holds {one!r:.40}. Give strings or paths.")
        yield os.fsdecode(one)
