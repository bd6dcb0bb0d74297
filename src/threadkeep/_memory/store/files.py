"""The files of Anthropic's memory tool, kept as rows of a scope. No file system is involved."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from threadkeep._errors import InputError, NotFoundError
from threadkeep._memory.store.records import decode, encode
from threadkeep._memory.store.repository import FILE, OLD_FILE, Edit, Repository, Scope, Services
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._plain import require_count
from threadkeep._storage import clock, keys

ROOT = "/memories"

_MOST_CHARS = 100_000
_MOST_PATH_CHARS = 500
_MOST_FILES = 1_000
_KEPT_DAYS = 30
_DIGEST_BYTES = 16
_MOST_AT_ONCE = 45  # so that renaming or deleting a folder is one commit


class File(msgspec.Struct, frozen=True):
    path: str
    text: str
    updated: int


def all_files(repo: Repository) -> list[File]:
    return sorted((decode(value, File) for _, value in repo.rows(FILE)), key=lambda f: f.path)


def run(scope: Scope, command: Mapping[str, Any]) -> str:
    """Run one command of the memory tool, atomically. Errors are worded for the model."""
    name = command.get("command") if isinstance(command, Mapping) else None
    if name == "view":
        return _view(scope.read(), _path(command, "path"), command.get("view_range"))
    if not isinstance(name, str) or name not in _WRITES:
        raise InputError(f"The command must be one of view, {', '.join(_WRITES)}.")
    return scope.change(lambda edit: _WRITES[name](_Files(edit, scope.services.mask), command))


def remove(edit: Edit, path: str) -> None:
    edit.put_row(_key(path), None)


def old_versions(repo: Repository) -> list[File]:
    return sorted(
        (decode(value, File) for _, value in repo.rows(OLD_FILE)), key=lambda f: f.updated
    )


def restore(edit: Edit, path: str) -> str:
    """Undo the last deletion or overwrite of a file. Returns its text."""
    path = _path({"path": path}, "path")
    prefix = OLD_FILE + _digest(path)
    for time, stored in edit.rows(prefix, reverse=True):
        if _read(edit, path) is None:
            _require_free(path, all_files(edit))
        edit.put_row(prefix + time, None)
        edit.put_row(_key(path), stored)
        return decode(stored, File).text
    raise NotFoundError(f"{path} has no earlier version. One is kept for {_KEPT_DAYS} days.")


def remove_old_versions(services: Services, namespace: Namespace, everything: bool = False) -> None:
    before = clock.now() - _KEPT_DAYS * clock.DAY
    for key, _ in list(Repository(namespace).rows(OLD_FILE)):
        if everything or keys.read_number(key[_DIGEST_BYTES:]) < before:
            services.change(namespace, partial(Edit.put_row, key=OLD_FILE + key, value=None))


class _Files:
    def __init__(self, edit: Edit, mask: Callable[[str], str]) -> None:
        self._edit = edit
        self._mask = mask

    def create(self, command: Mapping[str, Any]) -> str:
        path = _path(command, "path")
        if old := _read(self._edit, path):
            self._keep_version(old)
        else:
            existing = all_files(self._edit)
            if len(existing) >= _MOST_FILES:
                raise InputError(f"There are {_MOST_FILES:,} files already. Delete some first.")
            _require_free(path, existing)
        self._write(path, _text(command, "file_text"))
        return f"File created successfully at: {path}"

    def str_replace(self, command: Mapping[str, Any]) -> str:
        file, old = self._get(_path(command, "path")), _text(command, "old_str")
        first = file.text.find(old)
        if not old or first < 0 or first != file.text.rfind(old):
            found = "does not appear" if first < 0 else "is not unique"
            raise InputError(f"No replacement was made: old_str {found} in {file.path}.")
        new = "" if command.get("new_str") is None else _text(command, "new_str")
        self._keep_version(file)
        self._write(file.path, file.text.replace(old, new))
        return f"The file {file.path} has been edited."

    def insert(self, command: Mapping[str, Any]) -> str:
        file = self._get(_path(command, "path"))
        lines, at = _lines(file.text), require_count(command.get("insert_line"), "insert_line")
        if at > len(lines):
            raise InputError(f"insert_line must be from 0 to {len(lines)}.")
        lines.insert(at, _text(command, "insert_text").removesuffix("\n"))
        self._write(file.path, "\n".join(lines) + "\n")
        return f"The file {file.path} has been edited."

    def delete(self, command: Mapping[str, Any]) -> str:
        path = _path(command, "path")
        for file in self._movable(path):
            self._keep_version(file)
            remove(self._edit, file.path)
        return f"Successfully deleted {path}"

    def rename(self, command: Mapping[str, Any]) -> str:
        old, new = _path(command, "old_path"), _path(command, "new_path")
        moved = self._movable(old)
        _require_free(new, all_files(self._edit))
        if _within(new, old):
            raise InputError(f"{old} cannot be moved into itself.")
        for file in moved:
            remove(self._edit, file.path)
            self._write(new + file.path.removeprefix(old), file.text)
        return f"Successfully renamed {old} to {new}"

    def _get(self, path: str) -> File:
        if (file := _read(self._edit, path)) is None:
            raise _missing(path)
        return file

    def _movable(self, path: str) -> list[File]:
        if path == ROOT:
            raise InputError(f"{ROOT} itself cannot be deleted or renamed.")
        if not (found := [file for file in all_files(self._edit) if _within(file.path, path)]):
            raise _missing(path)
        if len(found) > _MOST_AT_ONCE:
            raise InputError(f"{path} holds over {_MOST_AT_ONCE} files. Take a few at a time.")
        return found

    def _keep_version(self, file: File) -> None:
        """A model that has read a hostile page may be the one that destroys it."""
        self._edit.put_row(OLD_FILE + _digest(file.path) + keys.number(clock.now()), encode(file))

    def _write(self, path: str, text: str) -> None:
        if len(text) > _MOST_CHARS:
            raise InputError(f"A file holds at most {_MOST_CHARS:,} characters. Split it.")
        if self._mask(path) != path:
            raise InputError("The path looks like a secret or a contact detail. Choose another.")
        self._edit.put_row(_key(path), encode(File(path, self._mask(text), clock.now())))


_WRITES: dict[str, Callable[[_Files, Mapping[str, Any]], str]] = {
    method.__name__: method
    for method in (_Files.create, _Files.str_replace, _Files.insert, _Files.delete, _Files.rename)
}


def _view(repo: Repository, path: str, span: object) -> str:
    if (file := _read(repo, path)) is None:
        inside = [file for file in all_files(repo) if _within(file.path, path)]
        if not inside and path != ROOT:
            raise _missing(path)
        listed = (f"{len(file.text.encode())}B\t{file.path}" for file in inside)
        return "\n".join([f"Here are the files in {path}:", *listed])
    lines = list(enumerate(_lines(file.text), 1))
    if span is not None:
        if not isinstance(span, list | tuple) or list(map(type, span)) != [int, int]:
            raise InputError("view_range takes the first and the last line, or -1 for the end.")
        lines = lines[max(span[0], 1) - 1 : None if span[1] < 0 else span[1]]
    numbered = (f"{number:6}\t{line}" for number, line in lines)
    return "\n".join([f"Here's the content of {path} with line numbers:", *numbered])


def _path(command: Mapping[str, Any], field: str) -> str:
    given = _text(command, field)
    path = "/" + "/".join(step for step in given.split("/") if step not in ("", "."))
    is_plain = path.isprintable() and "\\" not in path and ".." not in path.split("/")
    if not (given.startswith("/") and is_plain and _within(path, ROOT)):
        raise InputError(f"{field} must be a path inside {ROOT}, with no '..' in it.")
    if len(path) > _MOST_PATH_CHARS:
        raise InputError(f"{field} is over {_MOST_PATH_CHARS} characters. Choose a shorter one.")
    return path


def _text(command: Mapping[str, Any], field: str) -> str:
    if not isinstance(value := command.get(field), str):
        raise InputError(f"The command needs {field}, as a string.")
    return value.encode("utf-8", "replace").decode()


def _require_free(path: str, files: list[File]) -> None:
    if path == ROOT or any(_within(f.path, path) or _within(path, f.path) for f in files):
        raise InputError(f"{path} already exists, or lies under a file. Choose another path.")


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _read(repo: Repository, path: str) -> File | None:
    stored = repo.row(_key(path))
    return decode(stored, File) if stored else None


def _key(path: str) -> bytes:
    return FILE + _digest(path)


def _digest(path: str) -> bytes:
    return keys.digest(path)[:_DIGEST_BYTES]


def _missing(path: str) -> NotFoundError:
    return NotFoundError(f"The path {path} does not exist. View {ROOT} to see what does.")
