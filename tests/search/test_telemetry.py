"""A local embedder's libraries report nothing. Each test has a process and a home of its own."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("onnxruntime"), reason="needs the onnx extra")

# The hook stops the process before a failing test could start the uploader.
LOAD = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            os._exit(3)

sys.addaudithook(watch)
import threadkeep as tk

with tk.open(":memory:", embedder="onnx:./no-model", background=False) as store:
    store.session("a", user="mina").append({"role": "user", "content": "We adopted a puppy"})
    store.drain()
runtime = sys.modules["onnxruntime"]
from onnxruntime.datasets import get_example
runtime.InferenceSession(get_example("sigmoid.onnx"), providers=["CPUExecutionProvider"])
"""
HUB = """
import os, threadkeep as tk
{first}
tk.open(":memory:", embedder="onnx:any/model", background=False).close()
from huggingface_hub import constants
assert constants.HF_HUB_DISABLE_TELEMETRY
assert os.environ["HF_XET_TELEMETRY_ENABLED"] == "false"
"""


def run(script, home):
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    env = {**kept, "HOME": str(home), "TMPDIR": str(home), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=env, cwd=home, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_onnxruntime_makes_no_device_id(tmp_path):
    run(LOAD, tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("first", ["", "import huggingface_hub.constants"])
def test_the_hub_is_told_not_to_report(tmp_path, first):
    run(HUB.format(first=first), tmp_path)
