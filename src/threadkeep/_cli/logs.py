"""Formats log records, so that stored text in them cannot steer the terminal."""

import logging
import traceback
from typing import Any

from threadkeep._plain import printable


class PrintableLog(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class ServerLog(PrintableLog):
    """Shows where an exception arose, and leaves out its text, which may quote a message."""

    def formatException(self, ei: Any) -> str:
        frames = "".join(traceback.format_tb(ei[2])).rstrip()
        return f"{type(ei[1]).__name__} at\n{frames}"


def guard_logs() -> None:
    """A warning may quote a session's id or a provider's error."""
    if logging.lastResort:
        logging.lastResort.setFormatter(PrintableLog())
