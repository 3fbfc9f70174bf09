"""Imports point one way."""

import ast

from launching import ROOT

LAYERS = ["channels", "topology", "scheduler", "filters", "workflow", "report", "testing", "commands"]
#: Finding "file.py:name" needs nothing else of a topology, and parts take such options.
ANYWHERE = "hws.support.references"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_package_imports_a_later_one():
    for position, layer in enumerate(LAYERS):
        later = tuple(f"hws.{name}." for name in LAYERS[position + 1 :])
        for path in (ROOT / "hws" / layer).rglob("*.py"):
            assert not [name for name in imports(path) if f"{name}.".startswith(later) and ANYWHERE not in name], path


def test_only_the_links_import_mpi():
    users = {path.parent.name for path in (ROOT / "hws").rglob("*.py") if any("mpi4py" in it for it in imports(path))}
    assert users == {"mpi", "shm"}
