"""The rival packages, each run in a process and an environment apart from threadkeep's."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness import ROOT
from harness.data import Message
from harness.places import scratch
from harness.results import NotRunError

RIVALS = {
    "Pydantic AI Harness": "clear_then_slide",
    "Pydantic AI Harness, tuned for cost": "clear_then_slide_tuned",
    "Headroom, then trim to half": "compress_then_trim",
    "Headroom's agent mode, then trim to half": "densify_then_trim",
}
"""By row, the functions of rival_policies.py."""

_PINS = Path(__file__).with_name("rivals.txt")
_OFFLINE = {
    **dict.fromkeys(("DO_NOT_TRACK", "HEADROOM_OFFLINE", "HF_HUB_OFFLINE"), "1"),
    **dict.fromkeys(("HEADROOM_TELEMETRY", "HEADROOM_BEACON", "HEADROOM_UPDATE_CHECK"), "off"),
    "HEADROOM_CCR_BACKEND": "memory",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MEM0_TELEMETRY": "False",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def versions() -> str:
    pins = (line.replace("==", " ") for line in _PINS.read_text("utf-8").splitlines())
    return " and ".join(pin for pin in pins if pin.startswith(("headroom", "pydantic-ai-harness")))


def python_with(pins: Path) -> Path:
    """Installs the pinned packages, unless they are there."""
    folder = ROOT / f".venv-{pins.stem}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    installed, uv = folder / pins.name, [sys.executable, "-m", "uv", "--quiet"]
    if not installed.exists() or installed.read_bytes() != pins.read_bytes():
        for command in (
            ["venv", "--clear", "--python", sys.executable, folder],
            ["pip", "install", "--python", python, "--requirement", pins],
        ):
            if subprocess.run([*uv, *command], check=False).returncode:
                raise NotRunError(f"uv could not install `{pins.name}`. Its output says why.")
        installed.write_bytes(pins.read_bytes())
    return python


def environment(home: Path) -> dict[str, str]:
    """A rival inherits no keys or settings, and what it keeps goes with the temporary folder."""
    env = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    return env | _OFFLINE | dict.fromkeys(("HOME", "USERPROFILE"), str(home))


def rival_requests(
    row: str, sessions: Sequence[tuple[Sequence[Message], Sequence[int]]], budget: int
) -> Iterator[list[Message]]:
    """The rival's requests. A session is its messages, and the indexes of the replies."""
    return _run(_PINS, ["harness.rival_policies", RIVALS[row], str(budget)], sessions)


def mem0_hits(job: dict[str, Any]) -> Iterator[list[list[int]]]:
    """What mem0 finds for each user of a job, which mem0_recall.py describes."""
    return _run(_PINS.with_name("mem0.txt"), ["harness.mem0_recall"], job)


def _run(pins: Path, arguments: list[str], given: object) -> Iterator[Any]:
    """Run a module with a JSON file as its last argument, and read the JSON lines it prints."""
    with scratch() as home:
        (job := home / "job.json").write_text(json.dumps(given), "utf-8")
        command = [python_with(pins), "-m", *arguments, job]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, cwd=ROOT / "benchmarks", env=environment(home)
        ) as process:
            assert process.stdout
            yield from map(json.loads, process.stdout)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, " ".join(arguments))
