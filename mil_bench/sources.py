"""Users' model code: where an error in it lies, and a hash that changes when it is edited."""

import ast
import inspect
import re
import sys
import sysconfig
import traceback
import uuid
from pathlib import Path

from mil_bench.text import digest

_LIBRARY_FOLDERS = [Path(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib", "platlib")]
_FOLDERS = re.compile(r"(?<![\w.])/(?:[^/\s'\"]+/)+")


def _is_library(file: str) -> bool:
    folders = [*_LIBRARY_FOLDERS, Path(__file__).parent]
    return file.startswith("<") or any(Path(file).is_relative_to(folder) for folder in folders)


def explain(error: BaseException) -> str:
    """An exception in one line, with the deepest line of code that is no library's. Paths lose their folders."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({Path(error.filename or '?').name}, line {error.lineno})"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_library(frame.filename)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    detail = str(error)
    if isinstance(error, OSError) and isinstance(error.filename, str):
        detail = f"{error.strerror}: {Path(error.filename).name}"
    detail = _FOLDERS.sub("", " ".join(detail.split()))[:400]
    return f"{type(error).__name__}: {detail}".removesuffix(": ") + place


def _own_part(tree: ast.Module, class_name: str) -> ast.Module:
    """A file without the other registered models in it, unless this model uses them."""
    others = {
        node.name: node
        for node in tree.body
        if isinstance(node, ast.ClassDef)
        and node.name != class_name
        and any("register" in ast.unparse(decorator) for decorator in node.decorator_list)
    }
    while True:
        kept = ast.Module([node for node in tree.body if node not in others.values()], [])
        used = others.keys() & {node.id for node in ast.walk(kept) if isinstance(node, ast.Name)}
        if not used:
            return kept
        others = {name: node for name, node in others.items() if name not in used}


def _imported_files(tree: ast.Module, file: Path, root: Path) -> list[Path]:
    """The files under `root` that a file imports."""
    stems = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            stems += [root.joinpath(*alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = (file.parents[node.level - 1] if node.level else root).joinpath(*(node.module or "").split("."))
            stems += [module, *(module / alias.name for alias in node.names)]
    return [path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()]


def _code_of(module_name: str, class_name: str) -> list[str]:
    """A module's code, and that of the user's own files that it imports."""
    module = sys.modules[module_name]
    file = Path(inspect.getfile(module)).absolute()
    root = file.parents[module_name.count(".") + (file.name == "__init__.py")]
    scope = root / module_name.split(".")[0] if root in _LIBRARY_FOLDERS else root
    trees = {file: _own_part(ast.parse(getattr(module, "__plugin_source__", None) or file.read_bytes()), class_name)}
    waiting = [file]
    while waiting:
        current = waiting.pop()
        for path in _imported_files(trees[current], current, root):
            if path not in trees and path.is_relative_to(scope) and not path.is_relative_to(Path(__file__).parent):
                trees[path] = ast.parse(path.read_bytes())
                waiting.append(path)
    return [ast.unparse(tree) for tree in trees.values()]


def source_hash(model: type, registered_in: str) -> str:
    """A hash of a model's code and of the code that registers it. Comments and layout do not count.

    Code with no file, as in a notebook, gets a fresh hash each time that it is defined, so it is never served stale
    results.
    """
    try:
        modules = dict.fromkeys([model.__module__, registered_in])
        return digest([model.__name__, *(_code_of(module, model.__name__) for module in modules)])
    except (OSError, TypeError, KeyError):
        return uuid.uuid4().hex[:16]
