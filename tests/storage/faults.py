"""What the tests of both server backends check in the same way."""

import os
import signal
import sys
import traceback
import warnings


def everything_shown(error: BaseException | None) -> str:
    """The text of an error and of all that is chained to it, even where that is suppressed."""
    shown = []
    while error is not None:
        shown += [str(error), repr(error)]
        error = error.__cause__ or error.__context__
    return "\n".join(shown)


def passes_in_a_fork(check) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of forking with threads.
        pid = os.fork()
    if pid == 0:
        signal.alarm(30)
        try:
            check()
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
        os._exit(0)
    return os.waitpid(pid, 0)[1] == 0
