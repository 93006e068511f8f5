"""The packages' imports run one way, only a program's own folder knows its family, and names are unique."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import augfeed
import augfeed_augment
import augfeed_server

ROOT = Path(augfeed_server.__file__).parent


def imported_by(file):
    package = ["augfeed_server", *file.relative_to(ROOT).parts[:-1]]
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join([*base, *filter(None, [node.module]), each.name]) for each in node.names)


def test_no_two_packages_import_each_other():
    needs = defaultdict(set)
    for file in ROOT.rglob("*.py"):
        own = file.relative_to(ROOT).parts[0].removesuffix(".py")
        needs[own] |= {name.split(".")[1] for name in imported_by(file) if "augfeed_server." in name} - {own}
    assert {"engine", "feeds", "sources"} <= set(graphlib.TopologicalSorter(needs).static_order())


def test_the_server_imports_no_family():
    names = [name for file in ROOT.rglob("*.py") for name in imported_by(file)]
    assert not [name for name in names if re.match(r"augfeed_augment\.(ssd|dispnet)\b", name)]


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for package in (augfeed, augfeed_augment, augfeed_server):
        for file in Path(package.__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ClassDef):
                    places[node.name].append(str(file))
    assert {"Loader", "Program", "Feed"} <= places.keys()
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
