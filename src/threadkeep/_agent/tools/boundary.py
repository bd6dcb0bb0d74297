"""Holds each call to the session's permissions. It believes tools, and is no sandbox."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadkeep._agent.tools.builtin import READ_BACK
from threadkeep._agent.tools.functions import PreparedTool
from threadkeep._agent.tools.shell import words_of
from threadkeep._agent.tools.touches import Command, Touches
from threadkeep._errors import PermissionsError
from threadkeep._log import delegations
from threadkeep._log.entries import EntryIndex
from threadkeep._log.permissions import ANY, Permissions, granted, narrowed
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._plain import Json


@dataclass(frozen=True, slots=True)
class Boundary:
    """The permissions and token budgets that bind a session, its parents' included."""

    grants: Sequence[Permissions]
    """All that this session and those above it were ever given, the narrowest first.

    A call has to pass each: a grant that reads as narrower may name a symlink that leads out.
    """
    budgets: Sequence[tuple[Log, int]]

    @classmethod
    def of(cls, log: Log) -> "Boundary":
        grants, budgets = [], []
        holder: Log | None = log
        while holder:
            held, parent = holder.read(lambda r: (_ever_held(r), delegations.parent_of(log.db, r)))
            grants += held
            if held and held[0].budget is not None:
                budgets.append((holder, held[0].budget))
            holder = parent
        return cls(grants, budgets)

    def names(self, tool: str) -> bool:
        return tool == READ_BACK or all(granted(one, "tools", tool) for one in self.grants)

    def admits(self, definition: Json) -> bool:
        """Whether a provider's own tool may be offered. It cannot be checked, so needs network."""
        name = definition.get("name") or definition.get("type") or ANY
        return self.names(str(name)) and all(one.network for one in self.grants)

    def require_named(self, tool: str) -> None:
        if not self.names(tool):
            raise PermissionsError(f"the tool {tool} is not among those allowed")

    def require(self, tool: PreparedTool, bound: dict[str, Any]) -> None:
        """Raises PermissionsError, with a reason for the model, unless the call may run."""
        self.require_named(tool.name)
        if tool.subagent:
            self.for_child(tool.subagent.permissions)
        elif limiting := [one for one in self.grants if _limits_touches(one)]:
            touches = tool.touches(bound)
            for permissions in limiting:
                for fault in _faults(touches, permissions):
                    raise PermissionsError(fault)

    def for_child(self, wanted: Permissions | None) -> Permissions | None:
        return narrowed(self.grants[0] if self.grants else None, wanted)


def _ever_held(reader: Reader) -> list[Permissions]:
    entries = reader.indexed(EntryIndex.PERMISSIONS, reverse=True)
    return [Permissions.from_dict(reader.body(entry)) for entry in entries]


def _limits_touches(permissions: Permissions) -> bool:
    lists = (permissions.read, permissions.write, permissions.commands)
    return not (permissions.network and all(ANY in grants for grants in lists))


def _faults(touches: Touches, permissions: Permissions) -> Iterator[str]:
    for name in ("read", "write"):
        grants = getattr(permissions, name)
        for path in getattr(touches, name):
            if ANY not in grants and not _is_inside(path, grants):
                yield f"{path!r:.200} leads outside the paths to {name} ({_shown(grants)})"
    for command in () if ANY in permissions.commands else touches.commands:
        line = _line(command)
        if not granted(permissions, "commands", line):
            allowed = _shown(permissions.commands)
            yield f"the command {line!r:.200} starts with none of those allowed ({allowed})"
    if touches.network and not permissions.network:
        yield "it uses the network"


def _line(command: Command) -> str:
    words = words_of(command) if isinstance(command, str) else command
    return shlex.join(os.fspath(word) for word in words)


def _is_inside(path: str, grants: Iterable[str]) -> bool:
    """Whether a path stays in the grants, even if the tool resolves `~` or `..` by itself."""
    try:
        folders = [_real(os.path.expanduser(grant)) for grant in grants]  # noqa: PTH111
        written = {path, os.path.expanduser(path)}  # noqa: PTH111
        places = map(_real, written | set(map(os.path.normpath, written)))
        return all(any(map(place.is_relative_to, folders)) for place in places)
    except (OSError, ValueError):  # such as a name with U+0000
        return False


def _real(path: str) -> Path:
    """Resolve a path fully, or raise OSError: at a loop of symlinks, realpath() just stops."""
    real = os.path.realpath(path)
    if os.path.realpath(real) != real:
        raise OSError(f"{path} does not resolve.")
    return Path(real)


def _shown(grants: Iterable[str]) -> str:
    return ", ".join(grants) or "there are none"
