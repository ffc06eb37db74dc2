"""The rules of the source's layout that import-linter does not cover."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import raes_gym

ROOT = Path(raes_gym.__file__).parent
TREES = {path.relative_to(ROOT.parent): ast.parse(path.read_text()) for path in sorted(ROOT.rglob("*.py"))}


def repeated(names_and_places):
    places = defaultdict(list)
    for name, place in names_and_places:
        places[name].append(str(place))
    return {name: found for name, found in places.items() if len(found) > 1}


def test_no_two_files_share_a_name():
    assert repeated((path.name, path) for path in TREES if path.name != "__init__.py") == {}


def test_no_two_public_classes_share_a_name():
    classes = ((node, path) for path, tree in TREES.items() for node in tree.body)
    public = (
        (node.name, path) for node, path in classes if isinstance(node, ast.ClassDef) and node.name[0] != "_"
    )
    assert repeated(public) == {}


def test_no_import_closes_a_cycle_however_late_it_comes():
    imports = {}
    for path, tree in TREES.items():
        if path.name != "__init__.py":
            found = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
            modules = {node.module for node in found}
            modules |= {f"{node.module}.{alias.name}" for node in found for alias in node.names}
            imports[".".join(path.with_suffix("").parts)] = modules
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(imports)
