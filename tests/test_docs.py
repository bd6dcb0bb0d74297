"""Runs the manual's Python examples, a page at a time, and follows its links."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^```python([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def script_of(page):
    """The page with everything but its examples blanked, so that line numbers match."""
    text = page.read_text(encoding="utf-8")
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        if 'test="skip"' not in block[1]:
            first, code = text.count("\n", 0, block.start(2)), block[2].splitlines()
            lines[first : first + len(code)] = code
    return "\n".join(lines)


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page).strip()], ids=name_of)
def test_examples_run_and_print_what_they_say(page, serve, tmp_path):
    serve()
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(source := script_of(page), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-X", "utf8", script],
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    printed = iter(line.rstrip() for line in done.stdout.splitlines())
    for expected in re.findall(r"^\s*#> ?(.*)$", source, re.MULTILINE):
        assert expected.rstrip() in printed, f"{expected!r} is not, in order, in:\n{done.stdout}"


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{path} does not exist"
        assert not anchor or anchor in anchors(target), f"{path} has no heading #{anchor}"


def test_each_promise_names_tests_that_exist():
    page = ROOT / "docs" / "promises.md"
    promises = page.read_text(encoding="utf-8").split("\n## ")[1:]
    assert promises
    for promise in promises:
        named = re.findall(r"\[`(test_\w+)`\]\((.+)\)", promise)
        assert named, promise
        for test, path in named:
            assert f"def {test}(" in (page.parent / path).read_text(encoding="utf-8"), test
