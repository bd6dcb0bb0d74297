"""What a session's agent may do. A session's permissions can be narrowed and never widened."""

import posixpath
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Final

from threadkeep._errors import InputError, PermissionsError
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._plain import Json, require_count, require_text
from threadkeep._storage.codec import pack

ANY: Final = "*"


@dataclass(frozen=True, slots=True, kw_only=True)
class Permissions:
    """A boundary for an agent. What it does not name is refused; "*" in a list allows anything."""

    tools: Collection[str] = ()
    """The tools that may be called, by name."""
    read: Collection[str] = ()
    """Files, and folders with all that is under them."""
    write: Collection[str] = ()
    """The same, for writing. It does not imply reading."""
    commands: Collection[str] = ()
    """The words that a command may start with, such as "pytest" or "git diff"."""
    network: bool = False
    budget: int | None = None
    """Most tokens for the model calls of the session and its subagents. None adds no limit."""

    def __post_init__(self) -> None:
        for name, (normal, _) in _LISTS.items():
            given, place = getattr(self, name), f"Permissions' {name}"
            if not isinstance(given, list | tuple | set | frozenset):
                raise InputError(f"{place} must be a list of strings. Write {name}=[…].")
            texts = (require_text(one, f"Each of {place}", limit=4096) for one in given)
            grants = {text if text == ANY else normal(text) for text in texts}
            object.__setattr__(self, name, (ANY,) if ANY in grants else tuple(sorted(grants)))
        if not isinstance(self.network, bool):
            raise InputError("Permissions' network must be True or False.")
        if self.budget is not None:
            require_count(self.budget, "Permissions' budget")

    def _narrow(self, to: "Permissions | Mapping[str, Any]") -> "Permissions":
        """`to`, with this budget if it sets none. Raises PermissionsError if it allows more.

        Paths are compared as written, after `..` is worked out. No file is looked at.
        """
        wanted = to_permissions(to)
        if excess := list(self._excess(wanted)):
            raise PermissionsError(
                f"Permissions can only be narrowed, and these add {'; '.join(excess)}. "
                "Leave that out, or start a new session with wider ones."
            )
        return replace(wanted, budget=self.budget) if wanted.budget is None else wanted

    def to_dict(self) -> Json:
        """Plain JSON, which `from_dict` reads."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: list(value) if name in _LISTS else value for name, value in values}

    @classmethod
    def from_dict(cls, value: Mapping[str, Any]) -> "Permissions":
        """Raises InputError for a name or a value that permissions do not have."""
        names = [field.name for field in fields(cls)]
        if not isinstance(value, Mapping):
            raise InputError(f"Permissions must be a Permissions or a dict, not {value!r:.40}.")
        if unknown := [name for name in value if name not in names]:
            raise InputError(f"Permissions have no {unknown[0]!r:.40}. Use {', '.join(names)}.")
        return cls(**value)

    def __str__(self) -> str:
        lists = (f"{name}: {', '.join(getattr(self, name)) or 'none'}" for name in _LISTS)
        budget = [] if self.budget is None else [f"budget: {self.budget} tokens"]
        return "; ".join([*lists, f"network: {'yes' if self.network else 'no'}", *budget])

    def _excess(self, wanted: "Permissions") -> Iterator[str]:
        for name in _LISTS:
            for one in getattr(wanted, name):
                if not granted(self, name, one):
                    yield f"{one!r:.80} to {name}"
        if wanted.network and not self.network:
            yield "the network"
        if self.budget is not None and (wanted.budget or 0) > self.budget:
            yield f"a budget of {wanted.budget:,} over {self.budget:,}"


def granted(permissions: Permissions, name: str, wanted: str) -> bool:
    """Whether the list `name` covers a tool, path or command, going by its text alone."""
    normal, covers = _LISTS[name]
    grants = getattr(permissions, name)
    return ANY in grants or (wanted != ANY and any(covers(g, normal(wanted)) for g in grants))


def to_permissions(given: Permissions | Mapping[str, Any]) -> Permissions:
    return given if isinstance(given, Permissions) else Permissions.from_dict(given)


def narrowed(
    held: Permissions | None, wanted: Permissions | Mapping[str, Any] | None
) -> Permissions | None:
    """Narrow `held` to `wanted`. None for `held` is no restriction, and for `wanted` no change."""
    if wanted is None:
        return held
    return to_permissions(wanted) if held is None else held._narrow(wanted)


def read_permissions(reader: Reader) -> Permissions | None:
    entry = reader.latest(EntryIndex.PERMISSIONS)
    return None if entry is None else Permissions.from_dict(reader.body(entry))


def draft_permissions(permissions: Permissions) -> Draft:
    return Draft(Kind.PERMISSIONS, pack(permissions.to_dict()), EntryIndex.PERMISSIONS)


def restrict(log: Log, wanted: Permissions) -> Permissions:
    def decide(reader: Reader) -> tuple[list[Draft], Permissions]:
        held = read_permissions(reader)
        new = wanted if held is None else held._narrow(wanted)
        return [] if new == held else [draft_permissions(new)], new

    return log.decide(decide)


def _path(text: str) -> str:
    path = posixpath.normpath(text.replace("\\", "/"))
    if "*" in path or "\0" in path:
        raise InputError(
            f"The path {text!r:.80} is not a file's or folder's name. Patterns are not read: "
            "a folder covers all that is under it."
        )
    return path


def _covers_path(grant: str, path: str) -> bool:
    if posixpath.isabs(grant) != posixpath.isabs(path):
        return False
    folder, inner = (_steps(one) for one in (grant, path))
    # "." must not cover "~", "C:" or "..", which only look like names inside it.
    first = inner[len(folder)] if len(inner) > len(folder) else ""
    leaves = first == ".." or (not folder and (first.startswith("~") or first.endswith(":")))
    return inner[: len(folder)] == folder and not leaves


def _steps(path: str) -> list[str]:
    return [step for step in path.split("/") if step not in ("", ".")]


def _command(text: str) -> str:
    try:
        # Written back quoted, so that a shell's operator is only ever an argument.
        return shlex.join(shlex.split(text))
    except ValueError as error:
        raise InputError(f"The command {text!r:.80} cannot be read: {error}.") from None


def _covers_command(grant: str, command: str) -> bool:
    words = shlex.split(grant)
    return shlex.split(command)[: len(words)] == words


_LISTS: Final[dict[str, tuple[Callable[[str], str], Callable[[str, str], bool]]]] = {
    "tools": (str.strip, str.__eq__),
    "read": (_path, _covers_path),
    "write": (_path, _covers_path),
    "commands": (_command, _covers_command),
}
