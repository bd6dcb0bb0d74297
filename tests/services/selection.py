"""Chooses the tests of a quick run. With `--all`, nothing is left out.

A test that takes `store_url` or `any_store` runs on SQLite alone, unless it is marked
`every_backend` or its name says that it is about a race, erasure or every backend.
A test marked `slow` does not run.
"""

import re

import pytest

EVERY_BACKEND = re.compile(r"_(races?|racing|eras(e|es|ed|ing|ure)|every_backend)(_|$)")


def pytest_addoption(parser):
    parser.addoption(
        "--all", action="store_true", help="run every test on every backend, and the slow tests"
    )


def slow_after(count, cases):
    """Cases for `parametrize`, of which a quick run takes only the first `count`."""
    rows = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [
        pytest.param(*row, marks=pytest.mark.slow if number >= count else ())
        for number, row in enumerate(rows)
    ]


def is_quick(item) -> bool:
    if item.get_closest_marker("slow"):
        return False
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return bool(
        parameters.get("store_url", "sqlite") == "sqlite"
        or item.get_closest_marker("every_backend")
        or EVERY_BACKEND.search(item.originalname)
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--all"):
        terminalreporter.line("A quick run: --all adds the slow tests and the other backends.")
