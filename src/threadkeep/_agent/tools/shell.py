"""Reads a shell's line, if it is one plain command."""

import re
import shlex

from threadkeep._errors import PermissionsError

# All that a shell takes literally. It stops at whatever may run, join or redirect a command.
_LITERAL = re.compile(
    r"""(?: '[^']*'
          | "(?: [^"\\$`] | \\[^\n] )*"
          | \\[^\n]
          | [ \t]+(?!\#)
          | [^'"\\$`;&|<>()\x00-\x20]
        )*+""",
    re.VERBOSE,
)


def words_of(line: str) -> list[str]:
    """Raises PermissionsError for a line whose first words do not tell all that it runs."""
    line = line.lstrip(" \t\n").rstrip("\n")
    literal = _LITERAL.match(line)
    if literal and (rest := line[literal.end() :]):
        raise PermissionsError(
            f"the command has an operator, substitution, redirection, comment or open quote at "
            f"{rest[:30]!r}. Give one plain command, with special characters in single quotes"
        )
    return shlex.split(line)
