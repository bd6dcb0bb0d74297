"""What a missing extra's error says to run. test_install.py runs it."""

import json
import shlex
import sys

import pytest

from threadkeep._errors import missing_extra

GIT = {"vcs_info": {"vcs": "git", "commit_id": "5f3a09c"}}
WHEEL = {"archive_info": {}}
AS_INSTALLED = ["threadkeep[mcp]==0.1.0"]


@pytest.fixture
def advised(tmp_path, monkeypatch):
    def arguments(origin):
        (record := tmp_path / "threadkeep-0.1.0.dist-info").mkdir()
        (record / "METADATA").write_text("Name: threadkeep\nVersion: 0.1.0\n")
        if origin:
            (record / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(tmp_path)
        words = shlex.split(str(missing_extra("mcp", "It")).partition("extra: ")[2])
        assert sys.executable in words
        return words[max(words.index("install"), words.index(sys.executable)) + 1 :]

    return arguments


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://git.example/a/tk.git", "https://git.example/a/tk.git"),
        ("https://SECRET@git.example/tk", "https://git.example/tk"),
        ("https://mina:SEC@RET@git.example:8443/tk?key=SECRET", "https://git.example:8443/tk"),
        ("ssh://git@git.example/tk", "ssh://git@git.example/tk"),
        ("ssh://git:SECRET@git.example/tk", "ssh://git@git.example/tk"),
    ],
)
def test_a_git_url_keeps_its_commit_and_loses_its_credential(advised, url, shown):
    assert advised({"url": url, **GIT}) == [f"threadkeep[mcp] @ git+{shown}@5f3a09c"]


def test_a_local_repository_is_given_a_host_since_an_older_pip_needs_one(advised, tmp_path):
    assert advised({"url": tmp_path.as_uri(), **GIT}) == [
        f"threadkeep[mcp] @ git+file://localhost{tmp_path}@5f3a09c"
    ]


@pytest.mark.parametrize(
    "origin",
    [
        None,
        {"url": "https://files.example/SECRET/threadkeep.whl?signature=SECRET", **WHEEL},
        {"url": "file:///since/deleted/threadkeep.whl", **WHEEL},
        {"url": "file:///since/deleted", **GIT},
    ],
)
def test_a_source_that_is_gone_or_may_be_secret_is_not_named(advised, origin):
    assert advised(origin) == AS_INSTALLED


@pytest.mark.parametrize("editable", [True, False])
def test_a_clone_stays_as_editable_as_it_was(advised, tmp_path, editable):
    (clone := tmp_path / "민아's clone").mkdir()
    assert advised({"url": clone.as_uri(), "dir_info": {"editable": editable}}) == (
        ["--editable", f"{clone}[mcp]"] if editable else [f"threadkeep[mcp] @ {clone.as_uri()}"]
    )
