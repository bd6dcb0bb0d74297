"""`threadkeep worker` and `threadkeep jobs`."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from threadkeep._api.store import Store
from threadkeep._cli.common import (
    DEFAULT_STORE,
    AsJson,
    StoreUrl,
    load_object,
    open_existing,
    print_json,
)
from threadkeep._cli.terminal import one_line
from threadkeep._errors import InputError

commands = typer.Typer()


@commands.command()
def worker(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODULE:NAME]", help="The application's own Store, as it is set up."
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model for summaries and memories.")] = None,
    embedder: Annotated[str | None, typer.Option(help="The embedder for recall.")] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Run the queued jobs, then exit: 1 if any failed.")
    ] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Run the store's background jobs. Any number of workers may run at once."""
    if target is None:
        opened = open_existing(store, model=model, embedder=embedder, background=False)
    elif model or embedder:
        raise InputError(f"{target} has its own model and embedder. Leave those options out.")
    else:
        loaded = load_object(target)
        if not isinstance(loaded, Store):
            raise InputError(f"{target} is not a Store. Name what threadkeep.open() returned.")
        opened = loaded
    with opened:
        if not opened._resources.worker.handlers:
            raise InputError(
                "Every job needs a model or an embedder. Give --model, --embedder, or the "
                "application's store as MODULE:NAME."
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
    if as_json:
        print_json({"done": done, "failed": failed})
    else:
        print(f"Jobs done: {done}." + f" Failed: {failed}. See `threadkeep jobs`." * bool(failed))
    if failed:
        raise typer.Exit(1)


@commands.command()
def jobs(
    retry: Annotated[bool, typer.Option("--retry", help="Queue the failed jobs again.")] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the jobs that wait, run or have failed."""
    with open_existing(store, background=False) as opened:
        if retry:
            opened.retry_jobs()
        listed = opened.jobs()
    if as_json:
        print_json(listed)
        return
    for job in listed:
        error = f"  {job.error}" if job.error else ""
        print(
            one_line(f"{job.kind}  {job.state}  tries: {job.attempts}  {job.session or '-'}{error}")
        )
    if not listed:
        print("No jobs.")
