"""Records additions to the public surface. Run by `make surface`."""

import sys

from tests.surface import promises

if lost := promises.broken():
    sys.exit("Programs may rely on these, so they have to stay:\n" + "\n".join(lost))
promises.SNAPSHOT.write_text("\n".join(promises.current()) + "\n", encoding="utf-8")
