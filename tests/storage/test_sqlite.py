"""What the SQLite backend asks of SQLite, where no crash of a process could show it."""

from contextlib import closing

import pytest

from threadkeep.backends import SQLiteBackend


@pytest.mark.parametrize(("options", "level"), [({}, 2), ({"durability": "process"}, 1)])
def test_a_commit_waits_for_the_disk_unless_told_otherwise(tmp_path, options, level):
    with closing(SQLiteBackend(tmp_path / "a.db", **options)) as backend:
        assert backend._run(lambda cursor: cursor.execute("PRAGMA synchronous").get) == level
