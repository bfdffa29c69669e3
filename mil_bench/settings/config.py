"""`--config FILE.toml`: a run's settings, and named datasets with their own. Paths count from the file's folder."""

import os
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from mil_bench.common.errors import InputError
from mil_bench.settings.declaring import checked
from mil_bench.settings.kinds import ENCODERS, listed
from mil_bench.settings.run import SETTINGS


def _takes_encoders(name: str) -> bool:
    return name in SETTINGS and SETTINGS[name].kind is ENCODERS


def with_paths(table: Mapping[str, Any], change: Callable[[str], str], is_path: Callable[[str, str], bool]) -> Any:
    """The settings with `change` applied to each path in them or in their datasets.

    `is_path(name, value)` decides for a value that may also be a built-in name.
    """

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, Mapping) and name == "datasets":
            return {key: with_paths(own, change, is_path) for key, own in value.items()}
        if isinstance(value, Mapping) and _takes_encoders(name):
            return {encoder: changed(name, folder) for encoder, folder in value.items()}
        if isinstance(value, list):
            return [changed(name, each) for each in value]
        if not isinstance(value, str | os.PathLike):
            return value
        kind, text = SETTINGS.get(name, SETTINGS["datasets"]).kind, os.path.expanduser(value)
        return change(text) if kind.path == "yes" or (kind.path == "or_name" and is_path(name, text)) else str(value)

    return {name: changed(name, value) for name, value in table.items()}


def _exists(name: str, path: str | Path) -> bool:
    """A folder is no dataset, so one that is called `news` does not hide the group."""
    return os.path.isdir(path) if name == "reuse" else os.path.isfile(path)


def shareable(table: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with each path counted from the working folder if it is inside, and otherwise as a bare name."""

    def shorten(path: str) -> str:
        relative = os.path.relpath(path)
        return Path(path).name if relative.startswith(os.pardir) else relative

    return dict(with_paths(table, shorten, _exists))


def _keywords(table: Any, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of settings.")
    found = {name.lower().lstrip("-").replace("-", "_"): value for name, value in table.items()}
    if len(found) < len(table):
        raise InputError(f"{where} gives one setting twice, in two spellings.")
    for name, value in found.items():
        if _takes_encoders(name):
            found[name] = SETTINGS[name].read(value)  # so that the folder of NAME=DIR counts from the config's
        elif isinstance(value, dict) and name not in ("datasets", "where"):
            raise InputError(
                f"{where} has the table [{name}]. Put flags at the top, and each dataset in [datasets.NAME]."
            )
        elif name in SETTINGS and type(value) in (str, int):
            with suppress(ValueError):  # as the flag would read it, so that "5" is 5
                found[name] = SETTINGS[name].kind.from_text(value)
    return found


def _datasets(given: Any, folder: Path) -> Any:
    """A list of names and files, or a dict of tables in which each file is a `path`."""
    if isinstance(given, list) and any(isinstance(each, dict) for each in given):  # [[datasets]], each with a name
        tables = [_keywords({"path": each} if isinstance(each, str) else each, "A dataset") for each in given]
        given = {str(each.pop("name", each.get("path"))): each for each in tables}
        if len(given) < len(tables):
            raise InputError("Give each of the [[datasets]] a name of its own.")
    if not isinstance(given, dict):
        names = map(str, listed(given))
        return [part for name in names for part in ([name] if os.path.isfile(folder / name) else name.split(","))]
    named = {name: _keywords(table, f"datasets.{name}") for name, table in given.items()}
    for name, table in named.items():
        if os.path.isfile(folder / name) or os.path.isfile(name):
            table.setdefault("path", name)
    return named


def _settings(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    config = _keywords(document, "It")
    if "datasets" in config:
        config["datasets"] = _datasets(config["datasets"], folder)

    def is_beside(name: str, value: str) -> bool:
        if _exists(name, value) and not _exists(name, folder / value):
            raise InputError(
                f"It names {value}, which is in the working folder but not in {folder}. "
                "A config's paths count from its own folder."
            )
        return _exists(name, folder / value)

    return checked(with_paths(config, lambda path: os.path.normpath(folder / path), is_beside), SETTINGS)


def read_config(path: Path) -> dict[str, Any]:
    """As keywords of `run`. Named datasets are a dict of dicts under "datasets"."""
    try:
        return _settings(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except OSError as error:
        raise InputError(f"The config {path} cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ValueError as error:
        raise InputError(f"The config {path} is not TOML in UTF-8: {error}.") from None


def beneath(config: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    """A config's settings under those of the command line. There, --datasets picks among the named ones."""
    replaced = {*typed, *(other for name in typed for other in SETTINGS[name].excludes)}

    def rest(table: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in table.items() if name not in replaced}

    merged = {**rest(config), **typed}
    if isinstance(named := config.get("datasets"), dict):
        merged["datasets"] = {name: rest(named.get(name, {})) for name in typed.get("datasets", named)}
    return merged


def config_text(config: Mapping[str, Any], folder: Path, remarks: list[str]) -> str:
    """The text of a config file that will be saved in `folder`, with the remarks as comments."""

    def flags(table: Mapping[str, Any]) -> dict[str, Any]:
        return {name.replace("_", "-"): value for name, value in table.items()}

    def is_path(name: str, value: str) -> bool:
        """A report is also built where the data is not."""
        return len(Path(value).parts) > 1 or _exists(name, value)

    moved = flags(with_paths(config, lambda path: os.path.relpath(os.path.realpath(path), folder.resolve()), is_path))
    if isinstance(moved["datasets"], dict):
        moved["datasets"] = {name: flags(table) for name, table in moved["datasets"].items()}
    return "".join(f"# {remark}\n" for remark in remarks) + tomli_w.dumps(moved)
