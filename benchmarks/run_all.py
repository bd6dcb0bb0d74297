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
# These measure no time, so two can run at once. The longest come first.
UNTIMED = ("recall_quality", "replay_cost", "stress", "handover", "recall_in_request")


def succeeds(options: argparse.Namespace, folder: Path, script: str) -> bool:
    file, started = folder / f"{script}.json", time.monotonic()
    file.unlink(missing_ok=True)  # or a crash would leave older figures standing
    command = [sys.executable, Path(__file__).with_name(f"{script}.py"), "--results", file]
    command += [options.data] * bool(options.data) + ["--quick"] * options.quick
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
    print(f"## {script}, {time.monotonic() - started:.0f} s\n\n{done.stdout}", flush=True)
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
    options = parser.parse_args()
    complete = True
    for one in SETS if options.only else ():
        try:
            one.path(options.data)
        except NotRunError as error:
            complete = False
            print(f"Some benchmarks will not run. {error}\n", flush=True)
    folder = options.results or ROOT / (".bench/quick" if options.quick else ".bench")
    attempt = partial(succeeds, options, folder)
    with ThreadPoolExecutor(2) as pool:
        met = list(pool.map(attempt, (script for script in UNTIMED if script in options.only)))
    met += [attempt(script) for script in options.only if script not in UNTIMED]
    found = page.load(folder)
    # The manual's page is not replaced by a trial, or by one with most of its figures gone.
    is_whole = complete and not options.quick and sum(not r.parts for r in found.values()) < 3
    file = options.page or (ROOT / "docs" if is_whole else folder) / "benchmarks.md"
    page.write(found, file)
    print(f"Wrote {file}.")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
