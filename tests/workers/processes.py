"""Runs a test's own functions in other processes, and waits for what they do."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

WAIT = 600  # only bounds a failure, so it allows for a very busy machine
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["threadkeep", "pytest", "boto3", "psycopg"])
_barriers = []


def in_processes(count, work, *arguments):
    """The results of `work(number, meet, *arguments)`. `meet()` waits for all the others."""
    barrier = CONTEXT.Barrier(count)
    with ProcessPoolExecutor(count, CONTEXT, _keep, (barrier,)) as pool:
        running = [pool.submit(_run, work, number, arguments) for number in range(count)]
        return [future.result() for future in running]


def _keep(barrier):
    _barriers.append(barrier)


def _run(work, number, arguments):
    return work(number, lambda: _barriers[0].wait(WAIT), *arguments)


def until(condition):
    deadline = time.monotonic() + WAIT
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return outcome
