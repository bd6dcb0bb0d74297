"""Artifacts and resume conditions. A packet only names a checker: it cannot bring one."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from threadkeep._errors import InputError
from threadkeep._handover.schema.parts import Artifact, Condition
from threadkeep._parsing.times import to_moment
from threadkeep._plain import Refusal
from threadkeep._providers.parts import to_json

if TYPE_CHECKING:
    from threadkeep._handover.schema.packet import Packet

Location = str | os.PathLike[str]
Checker = Callable[..., object]
"""Takes a condition's arguments by name. True if it holds; else False, or a text that says why."""


def artifact_at(path: Location, root: Location) -> Artifact:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"An artifact is a file's path, not {type(path).__name__}.")
    file = _inside(root, path)
    digest = _digest(file, path)
    return Artifact(path=file.relative_to(Path(root).resolve()).as_posix(), sha256=digest)


def unmet(packet: Packet, root: Location, checkers: Mapping[str, Checker]) -> Iterator[str]:
    """Each artifact and condition that does not hold, in words."""
    for artifact in packet.artifacts:
        try:
            if _digest(_inside(root, artifact.path), artifact.path) != artifact.sha256:
                yield f"The artifact {artifact.path!r:.200} has changed."
        except InputError as error:
            yield str(error)
    known: dict[str, Checker] = {
        "exists": partial(_exists, root),
        "env": _is_set,
        "before": lambda time: datetime.now(UTC) < _time(time),
        "after": lambda time: datetime.now(UTC) >= _time(time),
        **checkers,
    }
    for condition in packet.conditions:
        if fault := _fault(condition, known.get(condition.check)):
            yield f"The condition {describe(condition):.300} {fault}."


def describe(condition: Condition) -> str:
    return f"{condition.check} {to_json(condition.arguments)}"


def _fault(condition: Condition, checker: Checker | None) -> str | None:
    if checker is None:
        return "has no checker. Pass one in checkers="
    try:
        verdict = checker(**condition.arguments)
    except Exception as error:  # noqa: BLE001 - reported, since what cannot be checked does not hold
        cause = str(error).removesuffix(".") if isinstance(error, InputError) else repr(error)
        return f"could not be checked: {cause:.200}"
    if verdict is True:
        return None
    return f"does not hold: {verdict:.300}" if isinstance(verdict, str) else "does not hold"


def _inside(root: Location, path: Location) -> Path:
    """A packet must not be a way to probe files outside the work's folder."""
    try:
        folder = Path(root).resolve()
        file = (folder / path).resolve()
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"The path {path!r:.200} cannot be followed: {error}.") from None
    if not file.is_relative_to(folder):
        raise InputError(
            f"The path {os.fspath(path)!r:.200} leads out of the root folder {folder}."
        )
    return file


def _digest(file: Path, name: Location) -> str:
    try:
        if file.is_file():
            with file.open("rb") as opened:
                return hashlib.file_digest(opened, "sha256").hexdigest()
        cause = "is not a file" if file.exists() else "is missing"
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    raise InputError(f"The artifact {os.fspath(name)!r:.200} {cause}.")


def _exists(root: Location, /, path: str) -> bool:
    return _inside(root, path).exists()


def _is_set(name: str) -> bool:
    return bool(os.environ.get(name))


def _time(given: object) -> datetime:
    try:
        return to_moment(given)
    except Refusal as refusal:
        raise refusal.as_error("time") from None
