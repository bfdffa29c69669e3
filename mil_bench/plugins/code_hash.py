"""The files that a user's model is made of, and a hash that changes when one is edited."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from mil_bench.catalogue.models import HOME
from mil_bench.common.sources import is_library
from mil_bench.common.text import digest
from mil_bench.model import MILModel
from mil_bench.plugins.imports import file_of, is_built_in, is_own
from mil_bench.plugins.sharing import shares_state

_IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "SourceFileLoader", "run_path", "run_module"}
_MODULE_NAME = re.compile(r"\.*\w[\w.]{0,200}")


def file_digests(files: Iterable[str | Path]) -> dict[str, str | None]:
    """None for a file that is gone."""
    found: dict[str, str | None] = dict.fromkeys(map(str, files))
    for file in found:
        with suppress(OSError):
            found[file] = hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return found


def own_folders() -> list[Path]:
    """The places on `sys.path` that may hold the user's code."""
    folders = [Path(entry).absolute() for entry in sys.path if isinstance(entry, str)]
    return [folder for folder in folders if not is_library(str(folder))]


def _own_part(tree: ast.Module, class_name: str) -> ast.Module:
    """A file without the other registered models and the metrics in it, unless this model uses them."""
    others = {
        node.name: node
        for node in tree.body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and node.name != class_name
        and any(
            ("register" if isinstance(node, ast.ClassDef) else "register_metric") in ast.unparse(decorator)
            for decorator in node.decorator_list
        )
    }
    while True:
        kept = ast.Module([node for node in tree.body if node not in others.values()], [])
        used = others.keys() & {node.id for node in ast.walk(kept) if isinstance(node, ast.Name)}
        if not used:
            return kept
        others = {name: node for name, node in others.items() if name not in used}


def _module_files(name: str, file: Path, folders: list[Path]) -> Iterator[Path]:
    """The files that `import name` in `file` runs: each package's `__init__.py`, and then the module."""
    level = len(name) - len(name.lstrip("."))
    parts = name.strip(".").split(".")
    for folder in file.parents[level - 1 : level] if level else folders:
        stems = [folder.joinpath(*parts[:depth]) for depth in range(0 if level else 1, len(parts) + 1)]
        paths = [path for stem in stems for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()]
        yield from paths
        if paths:
            return


def _imported_files(tree: ast.Module, file: Path, folders: list[Path]) -> Iterator[Path]:
    """Where a module's name is worked out as the code runs, every file that it may well mean counts."""
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            names = [package + alias.name for alias in node.names]
        else:
            continue
        yield from (path for name in names for path in _module_files(name, file, folders))
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func).rpartition(".")[2] in _IMPORTERS]
    texts = [node.value for node in nodes if calls and isinstance(node, ast.Constant) and isinstance(node.value, str)]
    for name in filter(_MODULE_NAME.fullmatch, texts):
        yield from _module_files(name, file, folders)
    if not all(call.args and all(isinstance(part, ast.Constant) for part in call.args) for call in calls):
        named = [Path(*text.strip(".").split(".")) for text in filter(_MODULE_NAME.fullmatch, texts)]
        for folder in [file.parent, *(root / name for root in folders if root != HOME for name in named)]:
            yield from sorted(folder.glob("*.py"))


def _parse(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # it may never be imported
        return ast.Module([ast.Expr(ast.Constant(source))], [])


def hashed_text(tree: ast.Module, built_in: bool) -> str:
    """The code with no comments or layout.

    A model that extends a built-in one has that file in its hash. Its stored folds and weights carry the hash from when
    the file imported its batches from `mil_bench.layers`, so those imports are still written that way.
    """
    lines = ast.unparse(tree).split("\n")
    if built_in:
        lines = [line.replace("from mil_bench.batches.", "from mil_bench.layers.") for line in lines]
        imports = iter(sorted(line for line in lines if line.startswith("from mil_bench.layers.")))
        lines = [next(imports) if line.startswith("from mil_bench.layers.") else line for line in lines]
    return "\n".join(lines)


def _code_of(module_name: str, class_name: str, ran: Iterable[Path]) -> dict[Path, str]:
    """A module's code, and that of the user's own files that it may import or is known to have run."""
    module = sys.modules[module_name]
    file = Path(vars(module)["__file__"]).absolute()
    depth = module_name.count(".")
    root = file.parents[depth + 1 if file.name == "__init__.py" else depth]
    folders = list(dict.fromkeys([root, *own_folders(), HOME]))
    package = root / module_name.split(".")[0]
    source = getattr(module, "__plugin_source__", None) or file.read_bytes()
    trees = {file: _own_part(ast.parse(source), class_name)}
    waiting = [file]
    more = [*(folder / "__init__.py" for folder in file.parents if folder.is_relative_to(package)), *ran]
    while waiting or more:
        current = waiting.pop() if waiting else None
        for path in _imported_files(trees[current], current, folders) if current else [more.pop(0)]:
            counts = path.is_relative_to(package) or is_built_in(path) or not is_library(str(path))
            if counts and path not in trees and path.is_file():
                trees[path] = _parse(path.read_bytes())
                waiting.append(path)
    return {path: hashed_text(tree, is_built_in(path)) for path, tree in trees.items()}


def _modules_used_by(module_name: str) -> list[str]:
    """The user's modules that a module's variables are, or come from."""
    values = list(vars(sys.modules[module_name]).values()) if module_name in sys.modules else []
    names = {value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "") for value in values}
    return sorted(name for name in names if is_own(file_of(sys.modules.get(name))))


@dataclass(frozen=True)
class Code:
    hash: str  # comments and layout do not count
    files: dict[str, str | None]  # the `file_digests` of the user's files in it
    whole: bool  # false for a class with no file, as in a notebook: only what that imports is then covered
    shares_state: bool  # it builds something once that its models would all use, were it not copied for each

    @classmethod
    def of(cls, model: type, registered_in: str, ran: Iterable[Path] = ()) -> "Code":
        """A model's code and the code that registers it. `ran` are files that loading it is known to have run."""
        codes = []
        whole = True
        for module in dict.fromkeys([model.__module__, registered_in]):
            try:
                codes.append(_code_of(module, model.__name__, ran))
            except (OSError, TypeError, KeyError, SyntaxError):
                whole = False
                with suppress(OSError, SyntaxError):
                    codes += [_code_of(other, model.__name__, ()) for other in _modules_used_by(module)]
        texts = [list(code.values()) for code in codes]
        # Results of format 1 were trained without a plain module's labels, losses and instance scores.
        if not issubclass(model, MILModel) and re.search(r"\b(labels?|losses|instance_scores)\b", str(texts)):
            texts.append(["with its labels and losses"])
        files = file_digests(path for code in codes for path in code if is_own(str(path)))
        registering = Path(file_of(sys.modules.get(registered_in)))
        own = [text for code in codes for path, text in code.items() if path == registering or not is_built_in(path)]
        return cls(digest([model.__name__, *texts]), files, whole, shares_state(own))
