"""Writes a file of users' data: whole or not at all, for its owner alone, and over no other."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from threadkeep._errors import InputError
from threadkeep._storage.port import Backend
from threadkeep._storage.sqlite.backend import OWNER_ONLY, create_file, files_of

_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)


def require_free(target: Path, source: Backend, *, force: bool) -> None:
    """Refuses a path that is taken. `force` allows any but a store's that is in use."""
    real = os.path.realpath(target)
    for own in files_of(source):
        if real == own or _is_same_file(real, own):
            raise InputError(
                f"{target} is the store itself, and was left untouched. Write to another file."
            )
    # SQLite would replay that log into the new file.
    if os.path.lexists(log := f"{real}-wal"):
        raise InputError(
            f"{log} exists, so {target} is a database that is in use or was not closed. "
            "Both were left untouched. Choose a new path."
        )
    if os.path.lexists(target) and not force:
        raise _taken(target)


@contextmanager
def new_file(target: Path, source: Backend, *, force: bool = False) -> Iterator[Path]:
    """Yields a draft to fill, which then takes the name. The disk's faults raise OSError."""
    require_free(target, source, force=force)
    if force:
        target = Path(os.path.realpath(target))
        if target.exists() and not target.is_file():
            raise InputError(f"{target} is not a plain file. Choose a new path.")
    handle, name = tempfile.mkstemp(dir=target.parent, prefix=".threadkeep-", suffix=".partial")
    draft = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            with suppress(OSError):  # not every file system has modes
                draft.chmod(OWNER_ONLY)
            yield draft
            os.fsync(file.fileno())
        if force:
            draft.replace(target)
        else:
            _name_once(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _name_once(draft: Path, target: Path) -> None:
    """Unlike a rename, a link fails if another program has taken the name meanwhile."""
    try:
        os.link(draft, target)
    except FileExistsError:
        raise _taken(target) from None
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        if not create_file(str(target)):
            raise _taken(target) from None
        draft.replace(target)


def _is_same_file(one: str, other: str) -> bool:
    try:
        return Path(one).samefile(other)
    except OSError:
        return False


def _taken(target: Path) -> InputError:
    return InputError(
        f"{target} exists, and was left untouched. Choose a new path, "
        "or give the command --force to replace it."
    )
