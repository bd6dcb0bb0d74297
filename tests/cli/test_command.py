"""What holds for every subcommand."""

import json
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from pkgutil import iter_modules

import pytest
import typer

from tests.cli.transcripts import CHAT, COMMAND, spawn
from tests.histories import user
from threadkeep._cli import app, commands, loading

HEAVY = {"anthropic", "openai", "boto3", "botocore", "numpy", "psycopg", "pydantic", "httpx"}
HEAVY |= {"fastapi", "uvicorn", "mcp", "onnxruntime", "langgraph", "strands", "agents", "rich"}


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from leaves(inner, (*path, name))


COMMANDS = dict(leaves(typer.main.get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_subcommand_has_store_json_and_help(run, name):
    options = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
    assert {"--store", "--json"} <= options
    assert COMMANDS[name].help
    assert f"threadkeep {name}" in run(*name.split(), "--help").out


def test_the_list_of_commands_misses_none():
    modules = (
        import_module(found.name)
        for found in iter_modules(commands.__path__, f"{commands.__name__}.")
    )
    groups = [typer.main.get_group(one.commands) for one in modules]
    assert {name for group in groups for name in group.commands} == {
        name.split()[0] for name in COMMANDS
    }


def test_every_command_that_a_page_or_a_message_names_exists():
    root = Path(__file__).parents[2]
    files = [*root.glob("*.md"), *root.glob("docs/*.md"), *root.glob("src/**/*.[pj][ys]")]
    mention = re.compile(
        r"""(?:^\$ |^(?=threadkeep .* --)|`|"code", ")threadkeep ([a-z][^`"#|\n]*)""", re.M
    )
    found = [
        (f.name, said.split()) for f in files for said in mention.findall(f.read_text("utf-8"))
    ]
    assert len(found) > 50
    for file, words in found:
        command = COMMANDS.get(" ".join(words[:2])) or COMMANDS.get(words[0])
        if command is None:
            is_group = any(name.startswith(f"{words[0]} ") for name in COMMANDS)
            assert is_group and words[1:] in ([], ["…"]), (file, words)
            continue
        flags = {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
        named = {word for word in words if word.startswith("--")}
        assert named <= {*flags, "--help"}, (file, words)


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("serve", "server"),
        ("ui", "server"),
        ("mcp --user mina", "mcp"),
    ],
)
def test_a_missing_extra_is_named_before_anything_is_done(run, monkeypatch, command, extra):
    monkeypatch.setattr(loading, "find_spec", lambda module: None)
    assert f"needs the '{extra}' extra: " in run(*command.split(), code=1).err
    assert list(Path().iterdir()) == []


def test_the_version(run):
    assert run("--version").out == f"{version('threadkeep')}\n"


def test_help_loads_no_sdk():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & HEAVY


def test_the_option_names_the_store_before_the_environment_does(run, write, monkeypatch):
    monkeypatch.setenv("THREADKEEP_STORE", "from-env.db")
    run("import", write(CHAT))
    run("import", write(CHAT, "other.json"), "--store", "from-option.db")
    assert [info["id"] for info in run("sessions", "--json").json["items"]] == ["chat"]
    assert {path.name for path in Path().glob("*.db")} == {"from-env.db", "from-option.db"}


@pytest.mark.parametrize(
    "url",
    ["typo.db", "x" * 5_000, "~no-such-user/a.db", "host=db password=hunter2", "pg:/u:hunter2@db"],
    ids=["typo", "long", "no home", "settings", "one slash"],
)
def test_reading_a_mistyped_store_makes_no_file_and_shows_no_password(run, url):
    done = run("sessions", "--store", url, code=1)
    assert ("postgresql://" if "hunter2" in url else "There is no store") in done.err
    assert "hunter2" not in done.err
    assert list(Path().iterdir()) == []


def test_a_file_that_is_no_store_is_left_as_it_was(run, write):
    before = Path(write(CHAT)).read_bytes()
    done = run("import", "chat.json", "--store", "chat.json", code=1)
    assert "not a threadkeep store" in done.err
    assert Path("chat.json").read_bytes() == before


@pytest.mark.parametrize("encoding", ["ascii", "cp949"])
def test_json_is_utf8_and_text_is_printed_in_any_encoding(run, write, encoding):
    run("import", write([user("제주 🙂")]))
    for command in (["export"], ["show", "chat", "--json"]):
        done = spawn(*command, PYTHONIOENCODING=encoding)
        assert json.loads(done.stdout.decode())["messages"] == [user("제주 🙂")]
    done = spawn("show", "chat", PYTHONIOENCODING=encoding)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("command", [["export"], ["show", "chat", "--full"]])
def test_a_pipe_that_closes_early_gives_no_traceback(run, write, command):
    run("import", write([user("long " * 100_000)]))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *command], **pipes) as child:
        child.stdout.close()
        assert child.stderr.read() == b""
