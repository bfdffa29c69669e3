"""`--config FILE.toml`: a run's flags, and named datasets with their own. Paths count from the file's folder."""

import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from mil_bench.common.errors import InputError

_PATHS = {"features", "slide_table", "splits", "test_features", "test_slide_table", "plugin", "data_dir"}
_OUTPUTS = {"results", "reports"}
_NAMES_OR_PATHS = {"datasets", "path", "test", "reuse"}  # a path only if `is_file` says so


def with_paths(
    table: Mapping[str, Any],
    change: Callable[[str], str],
    base: Path = Path(),
    is_file: Callable[[Path], bool] = os.path.isfile,
) -> dict[str, Any]:
    """The table with `change` applied to each path in it or in its datasets. They now count from `base`."""

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: with_paths(each, change, base, is_file) for key, each in value.items()}
        if isinstance(value, list):
            return [changed(name, each) for each in value]
        if not isinstance(value, str | os.PathLike):
            return value
        path = base / Path(value).expanduser()
        is_path = name in _PATHS | _OUTPUTS or (name in _NAMES_OR_PATHS and is_file(path))
        return change(str(path)) if is_path or (name == "reuse" and os.path.isdir(path)) else str(value)

    return {name: changed(name, value) for name, value in table.items()}


def shareable(path: str) -> str:
    """From the working folder if it is inside, and otherwise the bare name."""
    relative = os.path.relpath(path)
    return Path(path).name if relative.startswith(os.pardir) else relative


def _keywords(table: Any, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of settings.")
    found = {name.lower().lstrip("-").replace("-", "_"): value for name, value in table.items()}
    if len(found) < len(table):
        raise InputError(f"{where} gives one setting twice, in two spellings.")
    return found


def _names_or_paths(table: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each setting that may be a built-in name or a path, with each of its values."""
    for name, value in table.items():
        if isinstance(value, Mapping):
            for key, own in value.items():
                yield from _names_or_paths({"path": key, **own})
        elif name in _NAMES_OR_PATHS:
            for each in value if isinstance(value, list) else [value]:
                yield name, str(each)


def _refuse_files_of_the_working_folder(config: Mapping[str, Any], path: Path) -> None:
    """What is not beside the config passes for a built-in name, and must not then be found somewhere else."""
    for name, value in _names_or_paths(config):
        exists = os.path.isdir if name == "reuse" else os.path.isfile
        if exists(os.path.expanduser(value)) and not exists(path.parent / Path(value).expanduser()):
            raise InputError(
                f"{path} names {value}, which is in the working folder but not in {path.parent}. "
                "A config's paths count from its own folder."
            )


def _spelt_out(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With each dataset's file where `with_paths` finds it: apart from others, and as a `path`."""
    datasets = config.get("datasets")
    if isinstance(datasets, dict):
        for name, table in datasets.items():
            if "path" not in table and os.path.isfile(folder / name):
                table["path"] = name
    elif datasets:
        listed = map(str, datasets if isinstance(datasets, list) else [datasets])
        parts = ([each] if os.path.isfile(folder / each) else each.split(",") for each in listed)
        config["datasets"] = [part for own in parts for part in own]
    return config


def read_config(path: Path) -> dict[str, Any]:
    """As keywords of `run`. Named datasets are a dict of dicts under "datasets"."""
    try:
        config = _keywords(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path))
    except OSError as error:
        raise InputError(f"The config {path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"The config {path} is not TOML in UTF-8: {error}.") from None
    named = config.get("datasets")
    if isinstance(named, list) and any(isinstance(each, dict) for each in named):  # [[datasets]], each with a name
        tables = [_keywords({"path": each} if isinstance(each, str) else each, f"{path}: a dataset") for each in named]
        named = {str(each.pop("name", each.get("path"))): each for each in tables}
        if len(named) < len(tables):
            raise InputError(f"{path}: give each of the [[datasets]] a name of its own.")
    if isinstance(named, dict):
        config["datasets"] = {name: _keywords(each, f"{path}: datasets.{name}") for name, each in named.items()}
    for name in (name for name, value in config.items() if isinstance(value, dict) and name != "datasets"):
        raise InputError(f"{path} has the table [{name}]. Put flags at the top, and each dataset in [datasets.NAME].")
    config = _spelt_out(config, path.parent)
    _refuse_files_of_the_working_folder(config, path)
    return with_paths(config, os.path.normpath, path.parent)


def config_text(config: Mapping[str, Any], folder: Path, remarks: list[str]) -> str:
    """For a file in `folder`."""

    def flags(table: Mapping[str, Any]) -> dict[str, Any]:
        return {name.replace("_", "-"): value for name, value in table.items()}

    def is_file(path: Path) -> bool:
        """A report is also built where the data is not."""
        return len(path.parts) > 1 or os.path.isfile(path)

    def from_folder(path: str) -> str:
        return os.path.relpath(os.path.realpath(path), folder.resolve())

    moved = flags(with_paths(config, from_folder, is_file=is_file))
    if isinstance(moved["datasets"], dict):
        moved["datasets"] = {name: flags(table) for name, table in moved["datasets"].items()}
    return "".join(f"# {remark}\n" for remark in remarks) + tomli_w.dumps(moved)
