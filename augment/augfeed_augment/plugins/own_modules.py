"""The modules that a plug-in imports and that belong to no installed package, so have no version.

They are found by reading `import` statements. That also finds those inside functions, and gives the same
answer whatever else a process has imported.
"""

import ast
import contextlib
import hashlib
import pkgutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.metadata import distributions
from importlib.util import find_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import NamedTuple

_AUGFEED = ("augfeed", "augfeed_augment", "augfeed_protos", "augfeed_server")  # even in a checkout


class File(NamedTuple):
    """As it was first read, so that a later edit reaches no process of this feeder."""

    path: str
    source: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()


def own_modules(source: bytes, package: str = "") -> dict[str, File]:
    """By name: those that this source imports, those that they import, and so on."""
    found, seen, waiting = dict[str, File](), set[str](), list(_imports(source, package))
    specs: dict[str, ModuleSpec | None] = {}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        waiting += name.rpartition(".")[:1] if "." in name else ()
        if (spec := _own_spec(name, specs)) and spec.has_location and spec.origin:
            with contextlib.suppress(OSError):  # the import will fail, and say why
                found[name] = File(spec.origin, Path(spec.origin).read_bytes())
                waiting += _imports(found[name].source, spec.parent or "")
    return dict(sorted(found.items()))


def _imports(source: bytes, package: str) -> Iterator[str]:
    """With names that may turn out to be a module's attributes. A compiled module has none."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # a relative import outside any package
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{each.name}" for each in node.names)


def _own_spec(name: str, specs: dict[str, ModuleSpec | None]) -> ModuleSpec | None:
    """Imports nothing, which `find_spec` would do for a module inside a package."""
    if name not in specs:
        parent, spec = name.rpartition(".")[0], None
        if parent:
            if (outer := _own_spec(parent, specs)) and outer.submodule_search_locations:
                spec = _spec_in(name, outer.submodule_search_locations)
        elif name not in sys.stdlib_module_names and name not in _AUGFEED:
            with contextlib.suppress(ImportError, ValueError):
                spec = find_spec(name)
        specs[name] = None if spec and _is_installed(spec) else spec
    return specs[name]


def _spec_in(name: str, folders: Iterable[str]) -> ModuleSpec | None:
    for finder in filter(None, map(pkgutil.get_importer, folders)):
        if spec := finder.find_spec(name):
            return spec
    return None


def _is_installed(spec: ModuleSpec) -> bool:
    if not spec.origin or not spec.has_location:
        return False
    path = Path(spec.origin)
    root = path.parents[spec.name.count(".") + bool(spec.submodule_search_locations)]
    if root.name in ("site-packages", "dist-packages"):
        return True
    records = (each.read_text("RECORD") or "" for each in distributions(path=[str(root)]))
    return any(f"\n{path.relative_to(root)}," in f"\n{record}" for record in records)


class KeptModules:
    """On `sys.meta_path`, it has these modules imported as the feeder first read them."""

    def __init__(self, modules: Mapping[str, File]) -> None:
        self._modules = modules

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if (file := self._modules.get(name)) is None or not file.path.endswith(".py"):
            return None
        return spec_from_file_location(name, file.path, loader=_KeptLoader(name, file))


class _KeptLoader(SourceFileLoader):
    def __init__(self, name: str, file: File) -> None:
        super().__init__(name, file.path)
        self._source = file.source

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)
