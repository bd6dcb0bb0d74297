"""The stress command's short form, and that its audit can fail."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import threadkeep as tk
from tests.services.selection import slow_after

STRESS = Path(__file__).parents[2] / "benchmarks" / "stress.py"


@pytest.mark.parametrize("backend", slow_after(1, ["sqlite", "postgres"]))
def test_kills_and_restarts_lose_nothing(backend, request):
    if backend == "postgres":
        request.getfixturevalue("postgres_server")  # skips, or fails in CI, where there is none
    options = ["--only", backend, "--kills", "10", "--restarts", "2", "--seed", "1"]
    done = subprocess.run([sys.executable, STRESS, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "lost 0, doubled 0, partial 0, damage 0" in done.stdout


def test_the_audit_sees_each_fault(sqlite_url):
    stress = runpy.run_path(str(STRESS))
    batches = (stress["batch"](f"w/{seed}", random.Random(seed)) for seed in range(100))
    twice, half, *_ = (batch for batch in batches if len(batch) == 2)
    with tk.open(sqlite_url) as store:
        store.session("a", user="mina").append([*twice, *twice, half[0]])
    faults = stress["audit"](sqlite_url, ["never stored"])
    assert faults == {"lost": 1, "doubled": 1, "partial": 2, "damage": 0}
