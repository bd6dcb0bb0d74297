"""The rules of the source tree that import-linter cannot express. docs/architecture.md has why."""

import ast
import re
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import threadkeep as tk

ROOT = Path(tk.__file__).parent
TREES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): ast.parse(file.read_text("utf-8"))
    for file in ROOT.rglob("*.py")
}
MOST_SIDE_BY_SIDE = 17
PROVIDER_NAME = re.compile(
    r"(?:anthropic|bedrock|converse|openai|openai-chat|openai-responses|gemini|google):?"
)
MAY_NAME_A_PROVIDER = ("_providers", "_rules", "testing", "integrations", "_cli.tour")
NAMED_ON_PURPOSE = {
    ("_agent.tools.schemas", "google"),  # a style of docstring
    # For Memory.anthropic_tool().
    ("_api.aio", "_providers.anthropic.memory_tool"),
    ("_api.memory.memory", "_providers.anthropic.memory_tool"),
}


def layer_of(module):
    return module.split(".")[0]


def at_run_time(node):
    """Every node below this one, but for those that only a type checker reads."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and "TYPE_CHECKING" in ast.unparse(child.test)):
            yield child
            yield from at_run_time(child)


def imports(nodes):
    """Each import of our own, as the module and the name in it, if one is taken."""
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and layer_of(node.module or "") == "threadkeep":
            package = node.module.split(".")[1:]
            for alias in node.names:
                inner = ".".join([*package, alias.name])
                is_module = inner in TREES or f"{inner}.__init__" in TREES
                yield (inner, None) if is_module else (".".join(package), alias.name)


def test_no_package_has_an_import_circle():
    """Among the modules and sub-packages of each, imports inside functions included."""
    graphs = defaultdict(lambda: defaultdict(set))
    for module, tree in TREES.items():
        for target, _ in imports(at_run_time(tree)):
            for depth, pair in enumerate(zip(module.split("."), target.split("."), strict=False)):
                if pair[0] != pair[1]:
                    if "__init__" not in pair and "" not in pair:
                        graphs[".".join(module.split(".")[:depth])][pair[0]].add(pair[1])
                    break
    circles = {}
    for package, graph in graphs.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            circles[package] = error.args[1]
    assert "_log" in graphs
    assert circles == {}


def test_no_package_is_a_heap():
    sizes = Counter(name.rpartition(".")[0] for name in TREES if not name.endswith("__init__"))
    assert {name: size for name, size in sizes.items() if size > MOST_SIDE_BY_SIDE} == {}


def test_every_module_says_what_it_is_for():
    assert [name for name, tree in TREES.items() if not ast.get_docstring(tree)] == []


def test_the_core_names_no_provider():
    found = set()
    for module, tree in TREES.items():
        if module.startswith(MAY_NAME_A_PROVIDER):
            continue
        for target, _ in imports(ast.walk(tree)):
            package = target.split(".")[:2]
            if package[0] == "_providers" and ".".join([*package, "__init__"]) in TREES:
                found.add((module, target))
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and PROVIDER_NAME.fullmatch(str(node.value)):
                found.add((module, node.value))
    assert found == NAMED_ON_PURPOSE


def test_no_layer_reaches_into_the_private_names_of_another():
    """A private attribute may be used only in a layer that defines one of that name."""
    defined = defaultdict(set)
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(getattr(node, "ctx", None), ast.Store):
                owner = getattr(getattr(node, "value", None), "id", "self")
                name = getattr(node, "attr", None) or getattr(node, "id", None)
            else:
                owner, name = "self", getattr(node, "name", None)
            if owner == "self" and name not in ("_replace", "_body"):  # NamedTuple's; Starlette's
                defined[name].add(layer_of(module))
    found = set()
    for module, tree in TREES.items():
        for target, name in imports(ast.walk(tree)):
            if name and re.match("_[^_]", name) and layer_of(target) != layer_of(module):
                found.add((module, name))
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
                is_own = ast.unparse(node.value) in ("self", "cls", "super()")
                layers = defined[node.attr]
                is_door = node.attr in ("_log", "_resources", "_db") and layer_of(module) != "_api"
                if not is_own and layers and (is_door or layer_of(module) not in layers):
                    found.add((module, ast.unparse(node)))
    assert sorted(found) == []


def test_the_adapters_stand_on_public_names_alone():
    found = {
        (module, target)
        for module, tree in TREES.items()
        if layer_of(module) == "integrations" and not module.startswith("integrations.adapter.")
        if module != "integrations._langgraph_rows.borrowed"  # the codec, and checks of arguments
        for target, _ in imports(ast.walk(tree))
        if target.startswith(("_", "integrations.adapter._"))
    }
    assert sorted(found) == []
