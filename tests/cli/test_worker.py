"""worker and jobs."""

import json
import subprocess
import sys
import time

import pytest

import threadkeep as tk
from tests.cli.transcripts import COMMAND, spawn
from tests.histories import user

APPLICATION = """
import os
import threadkeep

def embed(texts):
    if os.environ.get("BROKEN"):
        raise RuntimeError("out of order\\x1b[2J")
    return [[1.0, len(text)] for text in texts]

store = threadkeep.open("threadkeep.db", embedder=embed, background=False)
"""
ONCE = ("worker", "application:store", "--once", "--json")


@pytest.fixture
def queued(write):
    write(APPLICATION, "application.py")
    code = f"from application import store; store.session('a', user='u').append({user('hello')})"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_worker_finishes_the_jobs_of_the_applications_store(run, queued):
    assert "waiting" in run("jobs").out
    done = spawn(*ONCE)
    assert (done.returncode, json.loads(done.stdout)["failed"]) == (0, 0)
    assert run("jobs", "--json").json["items"] == []


def test_a_failed_job_is_reported_and_listed(run, queued):
    done = spawn(*ONCE, BROKEN="1")
    assert (done.returncode, json.loads(done.stdout)["failed"]) == (1, 1)
    assert "out of order\\u001b" in run("jobs").out


def test_a_worker_runs_until_it_is_told_to_stop(run, queued):
    with subprocess.Popen([*COMMAND, "worker", "application:store"]) as child:
        deadline = time.monotonic() + 60
        try:
            while run("jobs", "--json").json["items"]:
                assert child.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            child.terminate()
    assert child.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nonsense"], "module:name"),
        (["json:missing"], "cannot be loaded"),
        (["json:dumps"], "not a Store"),
        (["app:store", "--model", "openai:m"], "its own model"),
    ],
)
def test_a_worker_with_nothing_to_run_says_why(run, monkeypatch, arguments, cause):
    monkeypatch.setattr(sys, "path", list(sys.path))
    tk.open("threadkeep.db").close()
    assert cause in run("worker", "--once", *arguments, code=1).err


def test_a_worker_with_no_model_says_that_it_only_indexes(run):
    tk.open("threadkeep.db").close()
    assert "--model" in run("worker", "--once").err
