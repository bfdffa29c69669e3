"""Before `val` is scored for want of a test side: a search for one under a name that is not known."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.labels import is_missing
from mil_bench.data.readers.sides import TRUTH, side_lists
from mil_bench.data.readers.split_folders import files_within
from mil_bench.data.readers.split_names import bags_by_name
from mil_bench.data.readers.split_rows import LIST_ENDINGS, Name, list_content, split_table
from mil_bench.data.readers.table import Table, name_key
from mil_bench.data.splits import Split
from mil_bench.settings.reading import ReadOptions

Lists = Iterator[tuple[str, list[str]]]  # each with the name of its column or key


def _lists_within(node: object, key: str) -> Lists:
    if isinstance(node, dict):
        for inner, child in node.items():
            yield from _lists_within(child, f"{key}/{inner}" if key else inner)
    elif isinstance(node, list):
        yield key, [str(each).strip() for each in node if not isinstance(each, dict | list)]
        for child in node:
            yield from _lists_within(child, key)


def _columns(table: Table) -> Lists:
    """A column of True and False lists the ids that it marks."""
    plain = list(filter(table.is_plain, range(len(table.names))))
    ids = table.strings(max(plain, key=lambda column: len(table.coded(column)[0]), default=0)).to_pylist()
    for column in plain:
        name, texts = table.names[column], table.strings(column).to_pylist()
        if name_key(name) in ("", "unnamed0", "index") or side_lists([name], labels=True):
            continue
        if all(text.casefold() in TRUTH for text in texts):
            texts = list(compress(ids, (TRUTH[text.casefold()] for text in texts)))
        yield name, [text for text in texts if not is_missing(text)]


def _lists_in(file: Path, options: ReadOptions) -> Lists:
    with suppress(InputError):  # a folder may also hold notes and logs
        if file.suffix.lower() in LIST_ENDINGS:
            yield from _lists_within(list_content(file, every=True), "")
        else:
            yield from _columns(split_table(file, options))


def _bags_listed(texts: list[str], dataset: Dataset) -> set[int]:
    names = set(map(Name, texts))
    if len(names) <= 2 < len(texts):  # labels, which numbered bags would answer to
        return set()
    return {bag for bags in bags_by_name(names, dataset).values() for bag in bags}


def refuse_unread_lists(path: Path, repeats: list[list[Split]], dataset: Dataset, options: ReadOptions) -> None:
    """A list could be a fold's test side if it has mostly bags that the fold lacks, and is no list of all of them."""
    folds = [(set(fold.train.tolist()), set(fold.test.tolist())) for own in repeats for fold in own]
    if all(len(train | scored) == len(dataset) for train, scored in folds):
        return

    def could_be_tested(bags: set[int]) -> bool:
        if any(bags in sides for sides in folds):
            return False
        return any(2 * len(bags - train - scored) > len(bags) and not train <= bags for train, scored in folds)

    found = [
        f"{file.relative_to(path) if path.is_dir() else file.name}: {name}"
        for file in (files_within(path) if path.is_dir() else [path])
        for name, texts in _lists_in(file, options)
        if could_be_tested(_bags_listed(texts, dataset))
    ]
    if found:
        raise InputError(
            f"{path} has no side called test, and bags of {dataset.name} that are in neither train nor val are listed "
            f"in {listing(dict.fromkeys(found))}. If that is the test side, call it test, and put it beside train and "
            "val. To score val, remove it from a copy of the split."
        )
