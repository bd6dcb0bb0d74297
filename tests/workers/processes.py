"""Runs a test's own functions in other processes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from tests.waiting import WAIT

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
