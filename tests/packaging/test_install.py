"""Installs the package as users do, each time alone in a new environment outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.request import url2pathname

import httpx
import pytest
from uv import find_uv_bin

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SESSION = "session = tk.open('a.db').session('a')\n"
USES = {
    "postgres": "tk.open('{postgres}').session('a').append({{'role': 'user', 'content': 'Hi'}})",
    "dynamodb": "tk.open('{dynamodb}').session('a').append({{'role': 'user', 'content': 'Hi'}})",
    "anthropic": SESSION + "tk.Agent('anthropic:claude-opus-5').run(session, 'Hi')",
    "openai": SESSION + "tk.Agent('openai:gpt-5').run(session, 'Hi')",
    "bedrock": SESSION
    + "tk.Agent('converse:anthropic.claude-opus-5').run(session, 'Hi')\n"
    + "tk.Agent('bedrock:anthropic.claude-opus-5').run(session, 'Hi')",
    "google": SESSION + "tk.Agent('google:gemini-2.5-pro').run(session, 'Hi')",
    "parquet": "tk.open('a.db').export_tables('tables')",
    "onnx": "store = tk.open('a.db', embedder='onnx:Xenova/all-MiniLM-L6-v2', background=False)\n"
    "store.memory('mina').remember('I keep two cats.')\n"
    "assert store.drain() and store.memory('mina').recall('Which pets do I have?')",
    "langgraph": "from threadkeep.integrations.langgraph import *",
    "strands": "from threadkeep.integrations.strands import *",
    "openai-agents": "from threadkeep.integrations.openai_agents import *",
    "pydantic-ai": "from threadkeep.integrations.pydantic_ai import *",
}
COMMANDS = {"server": ["ui", "--no-browser"], "mcp": ["mcp", "--user", "mina"]}
WITH_PYTORCH = "sentence-transformers"  # gigabytes, so it is not installed here


def run(*command, cwd, check=True):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "encoding": "utf-8"}
    done = subprocess.run(command, cwd=cwd, env=environment(), timeout=1200, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def environment():
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    pinned = dict.fromkeys(["PIP_CONSTRAINT", "UV_CONSTRAINT"], (ROOT / "constraints.txt").as_uri())
    path = f"{Path(find_uv_bin()).parent}{os.pathsep}{os.environ['PATH']}"
    return inherited | pinned | {"PATH": path}


class Installed:
    def __init__(self, folder, *requirement, pip=False):
        self.folder, self.bin = folder, folder / "env" / "bin"
        run("uv", "venv", *["--seed"] * pip, "--python", sys.executable, "env", cwd=folder)
        if pip:
            run(self.bin / "pip", "install", *requirement, cwd=folder)
        else:
            run("uv", "pip", "install", "--python", self.bin / "python", *requirement, cwd=folder)

    def python(self, script, **options):
        script = f"import threadkeep as tk\n{script}"
        return run(self.bin / "python", "-c", script, cwd=self.folder, **options)

    def threadkeep(self, *arguments, **options):
        return run(self.bin / "threadkeep", *arguments, cwd=self.folder, **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, cwd=ROOT)
    [built] = folder.glob("*.whl")
    return built.as_uri()


@pytest.fixture(scope="module")
def bare(wheel, tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("bare"), f"threadkeep @ {wheel}")


@pytest.fixture
def databases(postgres_url, dynamodb_url):
    return {"postgres": postgres_url, "dynamodb": dynamodb_url}


def assert_demo_and_replay_run(installed):
    assert "threadkeep replay" in installed.threadkeep("demo").stdout
    chat = [{"role": "user", "content": "안녕하세요"}, {"role": "assistant", "content": "Hello."}]
    (installed.folder / "chat.json").write_text(json.dumps(chat))
    assert json.loads(installed.threadkeep("replay", "chat.json", "--json").stdout)


def assert_the_inspector_is_served(installed):
    installed.python("tk.open('threadkeep.db').session('trip-42')")
    command = [installed.bin / "threadkeep", *COMMANDS["server"], "--json"]
    with subprocess.Popen(command, cwd=installed.folder, stdout=subprocess.PIPE) as server:
        try:
            url, token = json.loads(server.stdout.readline())["url"].split("#token=")
            with httpx.Client(base_url=url, timeout=300, follow_redirects=True) as client:
                assert "<script" in client.get("/").text
                for file in (ROOT / "src/threadkeep/_server/inspector/static").iterdir():
                    if file.suffix in (".js", ".css"):
                        assert client.get(f"/static/{file.name}").content == file.read_bytes()
                listed = client.get("/v1/sessions", headers={"Authorization": f"Bearer {token}"})
                assert "trip-42" in listed.text
        finally:
            server.terminate()


def assert_the_gateway_keeps_a_chat(installed, provider):
    options = ["--upstream", f"openai={provider.url}", "--port", "0", "--json"]
    command = [installed.bin / "threadkeep", "gateway", *options]
    with subprocess.Popen(
        command, cwd=installed.folder, env=environment(), stdout=subprocess.PIPE
    ) as gateway:
        try:
            url = json.loads(gateway.stdout.readline())["url"]
            body = {"model": "gpt-5.6", "messages": [{"role": "user", "content": "Hi."}]}
            answer = httpx.post(f"{url}/openai/v1/chat/completions", json=body, timeout=300)
        finally:
            gateway.terminate()
    assert "Hello." in installed.threadkeep("show", answer.headers["x-threadkeep-session"]).stdout


def test_the_bare_wheel_runs_the_demo_and_replay(bare):
    assert_demo_and_replay_run(bare)
    assert str(bare.folder) in bare.python("from threadkeep import *; print(tk.__file__)").stdout


@pytest.mark.parametrize("source", ["wheel", "git", "editable clone", "deleted wheel"])
def test_each_source_runs_the_demo_and_then_the_gateway(source, wheel, serve, tmp_path):
    """The first two are the README's lines, without extras: the error has to add those."""
    lines = re.findall(r'^pip install "(.+?)"', (ROOT / "README.md").read_text("utf-8"), re.M)
    from_git, from_wheel = (re.sub(r"\[.*]", "", line) for line in lines)
    copy = Path(shutil.copy(url2pathname(wheel.removeprefix("file://")), tmp_path))
    if source == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("This is not a clone.")
        url = ROOT.as_uri().replace("file://", "file://localhost")
        installed = Installed(tmp_path, from_git.replace("REPOSITORY", url), pip=True)
    elif source == "editable clone":
        installed = Installed(tmp_path, "--editable", ROOT)
    else:
        installed = Installed(tmp_path, from_wheel, pip=source == "wheel")
    if source == "deleted wheel":
        copy.unlink()
    assert_demo_and_replay_run(installed)
    advice = installed.threadkeep("gateway", check=False).stderr.partition("'server' extra: ")[2]
    run(*shlex.split(advice), cwd=tmp_path)
    assert_the_gateway_keeps_a_chat(installed, serve(["Hello."]))


def test_every_extra_is_tried_here():
    assert {*USES, *COMMANDS, WITH_PYTORCH, "all"} == set(PROJECT["optional-dependencies"])


def test_a_missing_extra_is_named_with_its_install_command(bare, wheel, databases):
    bare.python("tk.open('threadkeep.db')")
    uses = USES | {WITH_PYTORCH: "tk.open('a.db', embedder='sentence-transformers:any')"}
    failures = {
        extra: bare.python(script.format(**databases), check=False)
        for extra, script in uses.items()
    }
    failures |= {extra: bare.threadkeep(*line, check=False) for extra, line in COMMANDS.items()}
    for extra, failure in failures.items():
        assert failure.returncode == 1
        assert f"'threadkeep[{extra}] @ {wheel}'" in failure.stderr.splitlines()[-1], extra


@pytest.mark.parametrize("extra", USES)
def test_an_extra_works_alone(extra, wheel, databases, serve, tmp_path):
    installed = Installed(tmp_path, f"threadkeep[{extra}] @ {wheel}")
    serve()
    assert installed.python(USES[extra].format(**databases), check=False).stderr == ""


def test_the_mcp_extra_works_alone(wheel, tmp_path):
    installed = Installed(tmp_path, f"threadkeep[mcp] @ {wheel}")
    assert installed.threadkeep(*COMMANDS["mcp"]).stderr == ""


@pytest.mark.parametrize("extra", ["server", "all"])
def test_the_inspector_is_served(extra, wheel, tmp_path):
    assert_the_inspector_is_served(Installed(tmp_path, f"threadkeep[{extra}] @ {wheel}"))
