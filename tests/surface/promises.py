"""Lists what programs may rely on, one promise a line, so that a break is a missing line."""

import inspect
import json
import re
import tomllib
from pathlib import Path

import typer

import threadkeep as tk
from tests.surface import python
from threadkeep._cli import app
from threadkeep._server.app import create_app
from threadkeep._server.http import errors
from threadkeep._server.mcp import server, tools
from threadkeep._server.settings import Settings
from threadkeep.testing import ScriptedModel

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("promises.txt")


def current():
    lines = [*_python(), *_command("threadkeep", typer.main.get_command(app))]
    return sorted({*lines, *_routes(), *_error_codes(), *_tools(), *_installation()})


def recorded():
    return SNAPSHOT.read_text(encoding="utf-8").splitlines()


def broken():
    return sorted(set(recorded()) - set(current()))


def of_function(name, function):
    """The line that lists the required arguments goes if one is added."""
    awaited = inspect.iscoroutinefunction(function) and not inspect.isclass(function)
    given = python.parameters(function)
    named = [one for one in given if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    required = ", ".join(one.name for one in named if one.default is one.empty)
    yield f"{name}({required}){' awaited' if awaited else ''}"
    for place, one in enumerate(given):
        if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {one.name} at {place}"
        if one not in named:
            yield f"{name} takes {'*' if one.kind is one.VAR_POSITIONAL else '**'}{one.name}"
        elif one.kind is not one.POSITIONAL_ONLY:
            default = "" if one.default is one.empty else python.default_of(one)
            yield f"{name} takes {one.name}={default}"


def _python():
    for module in python.MODULES:
        for name, thing in python.exported(module).items():
            path = f"py {module}.{name}".replace("py threadkeep.", "py ")
            if inspect.isclass(thing):
                yield from _class(path, thing)
            elif inspect.isfunction(thing):
                yield from of_function(path, thing)
            else:
                yield path


def _class(path, cls):
    yield path
    for base in cls.__mro__[1:-1]:
        if base.__module__ in ("builtins", "collections.abc") or base.__name__ in tk.__all__:
            yield f"{path} is a {base.__name__}"
    if python.is_made_by_callers(cls):
        yield from of_function(path, cls)
    yield from (f"{path}.{name}" for name in python.fields(cls))
    for way, record in python.records_in(cls):
        yield from (f"{path}.{way}.{name}" for name in python.fields(record))
    for name, member in python.members(cls).items():
        if callable(member) and name not in python.PROTOCOLS:
            yield from of_function(f"{path}.{name}", member)
        else:
            yield f"{path}.{name}"


def _command(path, command):
    yield f"cli {path}({', '.join(one.name for one in command.params if one.required)})"
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    yield from (f"cli {path} takes {one.name} at {place}" for place, one in enumerate(arguments))
    for option in (one for one in command.params if one not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"cli {path} takes {flag}{'' if option.is_flag else ' VALUE'}"
        if not option.is_flag and option.default is not None:
            default = getattr(option.default, "value", option.default)
            yield f"cli {path} takes {option.opts[0]} as {default} by default"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", inner)


def _routes():
    with tk.open(":memory:") as store:
        document = create_app(store, Settings(token="t"), tk.Agent(ScriptedModel([]))).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"http {method.upper()} {path}"
            body = _json_schema(operation.get("requestBody", {}), document)
            given = [one for one in operation.get("parameters", ()) if one["in"] != "path"]
            required = [one["name"] for one in given if one.get("required")]
            yield f"{route}({', '.join(sorted([*required, *body.get('required', ())]))})"
            yield from (f"{route} takes {one['in']} {one['name']}" for one in given)
            schemas = {one["name"]: one["schema"] for one in given} | body.get("properties", {})
            for name, schema in schemas.items():
                if schema.get("default") is not None:
                    yield f"{route} takes {name} as {json.dumps(schema['default'])} by default"
            yield from (f"{route} takes {field}" for field in _fields(body, document))
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    yield f"{route} answers {status}"
                    answer = _json_schema(response, document)
                    yield from (f"{route} gives {field}" for field in _fields(answer, document))


def _error_codes():
    for kind, (status, code) in errors._ANSWERS.items():
        yield f"http error {status} {code} for {kind.__name__}"
    for source in Path(errors.__file__).parents[1].rglob("*.py"):
        raised = re.findall(r'HttpError\(\s*(\d+),\s*"(\w+)"', source.read_text(encoding="utf-8"))
        yield from (f"http error {status} {code}" for status, code in raised)


def _json_schema(holder, document):
    schema = holder.get("content", {}).get("application/json", {}).get("schema", {})
    choices = [one for one in schema.get("anyOf", ()) if one.get("type") != "null"]
    return _resolved(choices[0] if len(choices) == 1 else schema, document)


def _resolved(schema, document):
    name = schema.get("$ref", "").rpartition("/")[2]
    return document["components"]["schemas"][name] if name else schema


def _fields(schema, document, depth=2):
    """Deeper fields are those of the Python records, which are listed already."""
    schema = _resolved(schema, document)
    for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from _fields(inner, document, depth)
    for name, inner in schema.get("properties", {}).items() if depth else ():
        yield name
        yield from (f"{name}.{field}" for field in _fields(inner, document, depth - 1))


def _tools():
    for name in (*tools.READING, *tools.WRITING):
        schema = server._signature(name).schema
        yield f"mcp {name}({', '.join(schema.get('required', ()))})"
        yield from (f"mcp {name} takes {argument}" for argument in schema.get("properties", ()))


def _installation():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    for source in Path(tk.__file__).parent.rglob("*.py"):
        names = re.findall(r'"(THREADKEEP_[A-Z_]+)"', source.read_text(encoding="utf-8"))
        yield from (f"env {name}" for name in names)
