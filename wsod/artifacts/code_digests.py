"""Digests of the code that computes an artifact: its modules and their transitive imports.

Installed libraries, comments, docstrings and `TYPE_CHECKING` imports are excluded. So are the declarations of
settings, whose values are hashed separately.
"""

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from wsod.artifacts.digests import FileCache, compute_digest
from wsod.runtime.package import PACKAGE_DIRECTORY, SOURCE_DIRECTORY

# These do not affect the content of any artifact.
EXCLUDED_MODULES = (
    *("wsod.graph.presets", "wsod.graph.topology", "wsod.graph.wiring", "wsod.stages.registry"),
    *("wsod.config", "wsod.errors", "wsod.runtime.progress", "wsod.runtime.devices"),
    *("wsod.engine.plan", "wsod.artifacts.digests", "wsod.artifacts.migrations"),
)
SETTINGS_MODULES = ("wsod.stages.base", "wsod.config.settings")
LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


def open_code_cache(cache_directory: Path) -> FileCache:
    """Open the cache of parsed modules in `cache_directory`."""
    return FileCache(cache_directory / "code.json", source_glob="artifacts/code_digests.py")


def compute_code_digest(file_cache: FileCache, *modules: str) -> str:
    """Return one digest of `modules` and their imports. `file_cache` stores the parsed files."""
    return compute_digest(compute_module_digests(file_cache, *modules))


def compute_module_digests(file_cache: FileCache, *modules: str) -> dict[str, str]:
    """Return the digest of each of `modules` and their imports. `file_cache` stores the parsed files."""
    root_packages = {module.partition(".")[0] for module in modules}
    digests = {}
    pending = list(modules)
    while pending:
        module = pending.pop()
        if module in digests or module == "wsod" or module.startswith(EXCLUDED_MODULES):
            continue
        package = module.partition(".")[0]
        if package not in root_packages and not is_local_package(package):
            continue
        path = _find_source_file(module)
        if path is None:
            continue
        digests[module], imports = file_cache.get_or_compute(path, _read_module)
        parent = module if path.stem == "__init__" else module.rpartition(".")[0]
        pending += [_resolve_relative_import(name, parent) for name in imports]
        if package != "wsod" and parent:  # importing a module also runs its packages' __init__.py
            pending.append(module.rpartition(".")[0] or parent)
    return digests


@cache
def find_import_root(package: str) -> Path | None:
    """Return the directory from which the top-level `package` is imported, or None if there is none."""
    if package == "wsod":
        return PACKAGE_DIRECTORY.parent
    spec = find_spec(package) if package and package not in sys.stdlib_module_names else None
    if spec is None:
        return None
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return next((Path(location).absolute().parent for location in locations if location), None)


def is_local_package(package: str) -> bool:
    """Return whether `package` is source code that the user may edit, and not an installed library."""
    root = find_import_root(package)
    return root is not None and not LIBRARY_DIRECTORIES & set(root.parts)


@cache
def _find_source_file(module: str) -> Path | None:
    parts = module.split(".")
    root = find_import_root(parts[0])
    if root is None:
        return None
    stems = [root.joinpath(*parts)]
    if parts[0] == "wsod":
        stems.append(SOURCE_DIRECTORY.joinpath(*parts[1:]))
    paths = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))
    return next(filter(Path.is_file, paths), None)


def _resolve_relative_import(name: str, package: str) -> str:
    module = name.lstrip(".")
    level = len(name) - len(module)
    if not level:
        return name
    return ".".join(filter(None, [package.rsplit(".", level - 1)[0], module]))


def _read_module(path: Path) -> tuple[str, list[str]]:
    """Return the digest of the module at `path`, and the names that it imports."""
    tree = ast.parse(path.read_bytes())
    # A module with lazy attributes lists its real imports under TYPE_CHECKING.
    if not any(isinstance(node, ast.FunctionDef) and node.name == "__getattr__" for node in tree.body):
        tree.body = [node for node in tree.body if not _is_type_checking_block(node)]
    _remove_setting_declarations(tree)
    return compute_digest(_serialize_ast(tree)), sorted(set(_iter_imports(ast.walk(tree))))


def _iter_imports(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield every name in `nodes` that may refer to a module."""
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                source = "." * level + (module or "")
                yield source
                yield from (f"{source}{'.' if module else ''}{alias.name}" for alias in aliases)
            case ast.Attribute(value=ast.Name(id="wsod"), attr=name):
                yield f"wsod.{name}"


def _is_type_checking_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not node.orelse


def _remove_setting_declarations(tree: ast.Module) -> None:
    imports = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
    bases = {alias.name for node in imports if node.module in SETTINGS_MODULES for alias in node.names}
    bases.discard("Head")
    for node in tree.body:
        if not isinstance(node, ast.ClassDef):
            continue
        if bases & {ast.unparse(base).partition("[")[0] for base in node.bases}:
            node.body = [statement for statement in node.body if not _is_setting_declaration(statement)]


def _is_setting_declaration(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.AnnAssign):
        return False
    is_class_variable = "ClassVar" in ast.unparse(statement.annotation)
    return not is_class_variable and not ast.unparse(statement.target).startswith("_")


def _serialize_ast(node: object) -> object:
    """Serialize `node` like `ast.dump`, but without the empty fields in which Python versions differ."""
    if isinstance(node, list):
        return [_serialize_ast(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: _serialize_ast(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
    return [type(node).__name__, fields]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
