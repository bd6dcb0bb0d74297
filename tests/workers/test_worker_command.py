"""`threadkeep worker` processes, with real summary jobs and a scripted model."""

import subprocess
import sys

import threadkeep as tk
from tests.histories import assistant, user
from tests.waiting import WAIT, until

MODEL = "anthropic:claude-opus-5"
SESSIONS = 6


def test_several_workers_share_the_jobs_and_stop_on_a_signal(serve, store_url):
    server = serve(lambda request: {"claims": [], "outdated": []})
    with tk.open(store_url, model=MODEL, background=False) as store:
        for n in range(SESSIONS):
            session = store.session(str(n))
            session.append([user(f"topic-{n} " + "word " * 300), assistant("Noted.")] * 8)
            session.append(user("Go on."))
            session.context("anthropic", policy=tk.Policy(budget=3000))
        assert [job.state for job in store.jobs()] == ["waiting"] * SESSIONS

        command = [sys.executable, "-m", "threadkeep", "worker", "--store", store_url]
        workers = [subprocess.Popen([*command, "--model", MODEL]) for _ in range(3)]
        try:
            until(lambda: not store.jobs())
        finally:
            for worker in workers:
                worker.terminate()
            codes = [worker.wait(WAIT) for worker in workers]
    # One that was still starting dies of the signal, but one that ran a job ends cleanly.
    assert 0 in codes
    assert set(codes) <= {0, -15}
    asked = [sum(f"topic-{n}" in str(r.body) for r in server.requests) for n in range(SESSIONS)]
    assert asked == [1] * SESSIONS
