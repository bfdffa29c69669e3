"""Running the files that hold models, so that a fault in one is a clear error and every process gets the same."""

import pkgutil
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from mil_bench.catalogue.models import HOME, PACKAGES
from mil_bench.common.errors import InputError
from mil_bench.common.sources import explain
from mil_bench.common.text import digest
from mil_bench.plugins.imports import is_own


@contextmanager
def fixed_draws() -> Iterator[None]:
    """For loading a user's code: a layer at its top level starts alike in every process, and so in `predict` too."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        np.random.seed(0)
        random.seed(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def _loading(file_name: str) -> Iterator[None]:
    """Run a file's code under fixed draws, and turn its faults into an error that names it."""
    try:
        with fixed_draws():
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{file_name} does not load. {explain(error)}") from None


@contextmanager
def _files_run() -> Iterator[set[str]]:
    """Collect the files whose code runs inside the block, however it was loaded."""
    files: set[str] = set()
    before = sys.gettrace()
    sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        yield files
    finally:
        sys.settrace(before)


@dataclass(frozen=True)
class Plugin:
    """A model file's text, which travels to workers that cannot see the file."""

    path: str
    source: bytes

    @classmethod
    def read(cls, file: str | Path) -> "Plugin":
        path = Path(file).expanduser()
        if not path.is_file():
            raise InputError(f"There is no plug-in file {path}.")
        return cls(str(path.resolve()), path.read_bytes())

    def run(self) -> list[Path]:
        """Run it as a new module, and return the user's other files whose code ran with it."""
        module = ModuleType(f"mil_bench_plugin_{digest(self.path, 8)}")
        vars(module).update(__file__=self.path, __plugin_source__=self.source)
        sys.modules[module.__name__] = module
        with _loading(Path(self.path).name), _files_run() as ran:
            exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
        return sorted({Path(name).absolute() for name in ran if is_own(name)} - {Path(self.path)})


def _built_in_package(name: str) -> ModuleType:
    """The suite's own package, under another name if the user has a file or folder that takes this one."""
    file = HOME / name / "__init__.py"
    alias = f"mil_bench_{name}"
    if alias not in sys.modules:
        found = find_spec(name)
        if found and found.origin and Path(found.origin).resolve() == file.resolve():
            return import_module(name)
        spec = spec_from_file_location(alias, file)
        assert spec and spec.loader
        sys.modules[alias] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[alias])
    return sys.modules[alias]


def import_built_in() -> None:
    """Import every module of the packages of built-in models."""
    for name in PACKAGES:
        package = _built_in_package(name)
        for module in pkgutil.iter_modules(package.__path__):
            with _loading(f"{name}/{module.name}.py"):
                import_module(f"{package.__name__}.{module.name}")
