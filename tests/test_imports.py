"""Imports point one way. Those inside functions and those for type checking count too."""

import ast
import functools
import importlib
import itertools
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from launching import ROOT

#: Packages that the public modules are made of, or that stand beside them.
PUBLIC_PACKAGES = ("hws.batches", "hws.keys", "hws.sql")
#: From the bottom. "*" stands for the public modules, such as hws.keys, and "hws" for hws/__init__.py alone.
LAYERS = [
    "hws.messages",
    "hws.errors",
    "hws.support",
    "hws.objects",
    "*",
    "hws.channels",
    "hws.streams",
    "hws.io",
    "hws.topology",
    "hws",
    "hws.scheduler",
    "hws.translator",
    "hws.filters",
    "hws.migrations",
    "hws.workflow",
    "hws.report",
    "hws.shipping",
    "hws.launching",
    "hws.pools",
    "hws.testing",
    "hws.commands",
    "hws.cli",
    "hws.__main__",
]

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "hws").rglob("*.py"))
}


@functools.cache
def imports():
    """Each importer with a module that it imports, and the name that it takes from there, if any."""
    found = []
    for importer, path in FILES.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found += [(importer, alias.name, None) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path}:{node.lineno}: imports are absolute"
                for alias in node.names:
                    inner = f"{node.module}.{alias.name}"
                    found.append((importer, inner, None) if inner in FILES else (importer, node.module, alias.name))
    return found


def own_imports():
    return [(importer, module, name) for importer, module, name in imports() if module.split(".")[0] == "hws"]


def start_of(module, depth):
    return ".".join(module.split(".")[:depth])


def layer_of(module):
    top = start_of(module, 2)
    assert top in (*LAYERS, *PUBLIC_PACKAGES) or FILES[top].name != "__init__.py", (
        f"give the package {top} its place in LAYERS"
    )
    return top if top in LAYERS else "*"


def find_circles(edges):
    """`edges` has, for each pair of nodes, an import that joins them. Gives each circle as a text of those."""
    circles, edges = [], dict(edges)
    while True:
        graph = defaultdict(list)
        for source, target in edges:
            graph[target].append(source)
        try:
            TopologicalSorter(graph).prepare()
            return circles
        except CycleError as error:
            nodes = error.args[1]
        steps = [edges.pop(pair) for pair in itertools.pairwise(nodes)]
        circles.append("\n    ".join([" -> ".join(nodes), *steps]))


def is_public(module, name):
    if layer_of(module) == "*":
        return not any(word.startswith("_") for word in (*module.split("."), name or ""))
    if module != start_of(module, 2):
        return False
    offered = getattr(importlib.import_module(module), "__all__", ())
    return name in offered if name else bool(offered)


def test_no_layer_imports_a_higher_one():
    upward = {
        f"{importer} imports {module}"
        for importer, module, _ in own_imports()
        if LAYERS.index(layer_of(module)) > LAYERS.index(layer_of(importer))
    }
    assert not upward, "\n".join(sorted(upward))


def test_modules_form_no_circle():
    edges = {(importer, module): f"{importer} imports {module}" for importer, module, _ in own_imports()}
    circles = find_circles(edges)
    assert not circles, "\n".join(circles)


def test_sibling_packages_form_no_circle():
    edges = {}
    for importer, module, _ in own_imports():
        for depth in range(2, importer.count(".") + 2):
            source, target = start_of(importer, depth), start_of(module, depth)
            if source != target:
                if depth <= module.count(".") + 1 and FILES[source].name == FILES[target].name == "__init__.py":
                    edges[source, target] = f"{importer} imports {module}"
                break
    circles = find_circles(edges)
    assert not circles, "\n".join(circles)


def test_a_circle_is_found_and_named():
    edges = {("a", "b"): "a imports b", ("b", "a"): "b imports a", ("b", "c"): "b imports c"}
    (circle,) = find_circles(edges)
    assert sorted(circle.split("\n    ")[1:]) == ["a imports b", "b imports a"]


def test_the_standard_filters_use_public_names_alone():
    private = {
        f"{importer} imports {name or 'all'} of {module}"
        for importer, module, name in own_imports()
        if layer_of(importer) == "hws.filters" and layer_of(module) != "hws.filters" and not is_public(module, name)
    }
    assert not private, "\n".join(sorted(private))


def test_only_the_links_import_mpi():
    users = {start_of(importer, 3) for importer, module, _ in imports() if start_of(module, 1) == "mpi4py"}
    assert users == {"hws.channels.mpi", "hws.channels.shm"}
