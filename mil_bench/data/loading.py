"""From what the user typed to datasets."""

import os
from collections.abc import Iterable
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mil_bench.data.catalogue import catalogue, data_folder, groups, load_listed
from mil_bench.data.dataset import Dataset
from mil_bench.data.digits import load_digit_bags
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers import read_file
from mil_bench.errors import InputError, unknown
from mil_bench.values import plain

Source = str | os.PathLike[str]


def expand_datasets(sources: Iterable[Source]) -> list[str | Path]:
    """Built-in names and existing paths, once each, with groups opened."""
    found: list[str | Path] = []
    known = ["digits", *groups(), *catalogue()]
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"A dataset is a name, a path or a mil_bench.Dataset, not a {type(source).__name__}.")
        name, path = str(source).lower(), Path(source).expanduser()
        if isinstance(source, str) and name in known:
            found += groups().get(name, [name])
        elif path.exists():
            found.append(path)
        elif len(path.parts) > 1 or (path.suffix and not get_close_matches(name, known, cutoff=0.7)):
            raise InputError(f"There is no file {path}.")
        else:
            raise unknown("dataset", str(source), known, "`list datasets` shows them all.")
    return list(dict.fromkeys(found))


def reading_options(options: dict[str, Any]) -> ReadOptions:
    known = [field.name for field in fields(ReadOptions)]
    for name in options.keys() - known:
        raise unknown("option", name, known)
    listed = {name: ",".join(map(str, value)) for name, value in plain(options).items() if isinstance(value, list)}
    return ReadOptions(**{**plain(options), **listed})


def load_dataset(source: Source, data_dir: Source | None = None, *, labelled: bool = True, **options: Any) -> Dataset:
    """Load a catalogue set, `digits` or a file.

    `options` are the reading flags of the command line, such as `features=` and `label_column=`; they apply to files.
    With `labelled=False` a file may lack labels.
    """
    reading = reading_options(options)
    first, *others = expand_datasets([source])
    if others:
        raise InputError(f"{source} is a group of datasets. Name one of them, such as {first}.")
    if isinstance(first, Path):
        return read_file(first, reading, labelled=labelled)
    return load_digit_bags() if first == "digits" else load_listed(catalogue()[first], data_folder(data_dir))
