import ast
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import threadkeep as tk
from tests.surface import promises, python


def test_every_released_name_argument_flag_and_route_is_still_there():
    assert promises.broken() == []


def test_nothing_became_public_by_accident():
    added = sorted(set(promises.current()) - set(promises.recorded()))
    assert added == [], "Make these private, or promise them for good with `make surface`."


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1, *, c=None, d=2: None, False),
        (lambda a, b=1, c=None: None, False),
        (lambda a, b=1: None, True),
        (lambda a, b=2, *, c=None: None, True),
        (lambda a, *, b=1, c=None: None, True),
        (lambda first, b=1, *, c=None: None, True),
        (lambda a, b=1, *, c=None, d: None, True),
        (lambda a, d=2, b=1, *, c=None: None, True),
    ],
)
def test_a_change_loses_a_line_just_when_it_would_break_a_caller(changed, breaks):
    before = set(promises.of_function("f", lambda a, b=1, *, c=None: None))
    assert bool(before - set(promises.of_function("f", changed))) == breaks


def test_every_module_without_an_underscore_is_listed():
    def public(path, package):
        for found in pkgutil.iter_modules([path]):
            if not found.name.startswith("_"):
                yield f"{package}.{found.name}"
                yield from public(path / found.name, f"{package}.{found.name}")

    found = {"threadkeep", *public(Path(tk.__file__).parent, "threadkeep")}
    assert found - {"threadkeep.integrations"} == set(python.MODULES)


def test_type_checkers_see_the_names_that_programs_get():
    imports = [n for n in ast.walk(ast.parse(inspect.getsource(tk))) if type(n) is ast.ImportFrom]
    typed = {name.asname: one.module for one in imports for name in one.names}
    assert typed == {name: f"threadkeep.{tk._MODULE_OF[name]}" for name in tk.__all__}
    assert set(tk.__all__) <= set(dir(tk))
    with pytest.raises(AttributeError, match="no attribute 'Sesion'"):
        tk.Sesion  # noqa: B018


def test_opening_a_store_loads_no_feature_and_no_heavy_library(tmp_path):
    script = "import sys, threadkeep; threadkeep.open(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.db"], text=True)
    layers = "_agent _context _handover _memory _messages _models _privacy _providers _search"
    features = {f"threadkeep.{name}" for name in layers.split()}
    libraries = {"asyncio", "genai_prices", "numpy", "opentelemetry", "pydantic", "rich"}
    sdks = {"anthropic", "boto3", "botocore", "fastapi", "langgraph", "openai", "psycopg"}
    assert (features | libraries | sdks) & set(loaded.split()) == set()


def test_the_demo_needs_no_extra(tmp_path):
    extras = "anthropic boto3 fastapi google jwt langgraph mcp openai psycopg starlette uvicorn"
    absent = f"import sys; sys.modules.update(dict.fromkeys({extras.split()}))"
    script = f"{absent}; from threadkeep._cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "demo"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
