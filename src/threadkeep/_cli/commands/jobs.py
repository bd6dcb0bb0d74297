"""`threadkeep worker` and `threadkeep jobs`."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from threadkeep import InputError, Store
from threadkeep._cli.loading import load_object, open_existing
from threadkeep._cli.options import DEFAULT_STORE, AsJson, Embedder, StoreModel, StoreUrl
from threadkeep._cli.output import print_result, warn

commands = typer.Typer()


@commands.command()
def worker(
    target: Annotated[
        str | None,
        typer.Argument(metavar="MODULE:NAME", help="The application's own Store, as it is set up."),
    ] = None,
    model: StoreModel = None,
    embedder: Embedder = None,
    once: Annotated[
        bool, typer.Option("--once", help="Run the queued jobs, then exit: 1 if any failed.")
    ] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Run the store's background jobs. Any number of workers may run at once."""
    if target is None:
        opened = open_existing(store, set_up=True, model=model, embedder=embedder)
    elif model or embedder:
        raise InputError(f"{target} has its own model and embedder. Leave those options out.")
    else:
        loaded = load_object(target)
        if not isinstance(loaded, Store):
            raise InputError(f"{target} is not a Store. Name what threadkeep.open() returned.")
        opened = loaded
    with opened:
        if opened.job_kinds() == ["index", "rewind"]:
            warn(
                "This worker only indexes. Other jobs need a model or an embedder: give --model, "
                "--embedder, or the application's store as MODULE:NAME."
            )
        if once:
            _drain(opened, as_json)
            return
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        # Off the main thread, whose signal handler would otherwise wait for its own lock.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(opened.work, stop).result()


def _drain(store: Store, as_json: bool) -> None:
    done, failed = store.drain(), sum(job.error is not None for job in store.jobs())
    told = f"Jobs done: {done}." + f" Failed: {failed}. See `threadkeep jobs`." * bool(failed)
    print_result({"done": done, "failed": failed}, [told], as_json)
    if failed:
        raise typer.Exit(1)


@commands.command()
def jobs(
    retry: Annotated[bool, typer.Option("--retry", help="Queue the failed jobs again.")] = False,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Most jobs to list.")] = 1_000,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the jobs that wait, run or have failed."""
    with open_existing(store) as opened:
        if retry:
            opened.retry_jobs()
        listed = opened.jobs(limit=limit + 1)
    lines = [
        f"{job.kind}  {job.state}  tries: {job.attempts}  {job.session or '-'}  {job.error or ''}"
        for job in listed[:limit]
    ]
    print_result(listed[:limit], [line.rstrip() for line in lines] or ["No jobs."], as_json)
    if len(listed) > limit:
        warn("There are more. Raise --limit to see them.")
