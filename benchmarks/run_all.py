"""Runs the benchmarks, and writes docs/benchmarks.md from their results.

Exits with 1 if a target was missed, or if something failed or could not run.
"""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import ROOT, page
from harness.data import SETS
from harness.results import NotRunError
from harness.script import add_shared_options
from harness.targets import TARGETS

SCRIPTS = [script for script in TARGETS if script != page.APART]
# A script, and which of its parts if not all. These measure no time, so two can run at once; the
# longest come first.
UNTIMED = (
    *("langgraph_turns sqlite_disk postgres_disk conformance", "recall_quality", "carry_on"),
    *("stress", "production_storage dynamodb", "recall_in_request", "storage disk"),
    "recorded_calls",
    "memory_judged",
    "gateway joined interleaved recorded",
)
TIMED = (
    "web_turns",
    "stalls",
    *("storage append", "production_storage postgres", "startup", "growth", "recall_speed"),
    *("langgraph_turns sqlite_time postgres_time", "framework_turns", "server_load"),
    "importing",
    "gateway overhead streams",
    "many_sessions",
)


def succeeds(options: argparse.Namespace, folder: Path, job: str) -> bool:
    script, *parts = job.split()
    if script not in options.only:
        return True
    command = [sys.executable, Path(__file__).with_name(f"{script}.py")]
    command += [options.data] * bool(options.data) + ["--results", folder / f"{script}.json"]
    command += ["--quick"] * options.quick + ["--only", *parts] * bool(parts)
    command += ["--usual"] * options.usual + ["--full"] * (script == "carry_on")
    started = time.monotonic()
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
    print(f"## {job}: {time.monotonic() - started:.0f} s\n\n{done.stdout}", flush=True)
    return not done.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_shared_options(parser)
    parser.add_argument(
        "--only",
        nargs="*",
        choices=SCRIPTS,
        default=SCRIPTS,
        metavar="SCRIPT",
        help=f"keep the others' results; name none to only write the page ({', '.join(SCRIPTS)})",
    )
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="by default .bench")
    parser.add_argument("--page", type=Path, metavar="FILE")
    parser.add_argument(
        "--update",
        action="store_true",
        help="where a script has no results, keep what the page now says",
    )
    options = parser.parse_args()
    manual = options.page or ROOT / "docs" / "benchmarks.md"
    if options.update and (options.quick or not manual.is_file()):
        parser.error("--update needs a page that exists, and a run without --quick.")
    complete = True
    for one in SETS if options.only else ():
        try:
            one.path(options.data)
        except NotRunError as error:
            complete = False
            print(f"Some benchmarks will not run. {error}\n", flush=True)
    folder = options.results or ROOT / (".bench/quick" if options.quick else ".bench")
    for script in options.only:
        # Or a crash would leave older figures standing.
        (folder / f"{script}.json").unlink(missing_ok=True)
    attempt = partial(succeeds, options, folder)
    with ThreadPoolExecutor(2) as pool:
        met = list(pool.map(attempt, UNTIMED))
    met += map(attempt, TIMED)
    found = page.load(folder)
    # The manual's page is not replaced by a trial, or by one that lacks scripts never yet run.
    has_all = all(found[script].parts or script in options.only for script in SCRIPTS)
    is_whole = complete and has_all and not options.quick and not options.results
    file = manual if is_whole or options.page or options.update else folder / "benchmarks.md"
    if options.update and not complete:
        sys.exit("The page was left as it is, since data is missing.")
    try:
        page.write(found, file, manual.read_text("utf-8") if options.update else "")
    except NotRunError as error:
        sys.exit(f"The page was left as it is. {error}")
    print(f"Wrote {file}.")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
