"""From labels as they were written to classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.checks import check_limit, listing
from mil_bench.errors import InputError

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
_NUMBER = re.compile(r"[+-]?(\d{1,40}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?")
_NEGATIVE = re.compile(r"normal|control|healthy|benign|neg(ative)?|-|(no|non|not)([ _-].*)?")

Label = Decimal | str | None


def folded(text: str) -> str:
    """Text without the differences that come from typing it: case, spacing, Unicode form and invisible marks."""
    visible = re.sub("[\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", text))
    return " ".join(visible.replace("−", "-").split()).casefold()


def label_value(text: str) -> Label:
    """What a label means: `1` and `1.0` are the same, as are `Tumor` and `tumor`. None if it is missing."""
    plain = folded(text).removesuffix(".")
    if plain in MISSING:
        return None
    return Decimal(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else plain


def _rank(value: Decimal | str) -> tuple[bool, Decimal | str]:
    return isinstance(value, str), value


def _positive_last(path: Path, order: list[Decimal | str], wanted: str | None, labelled: bool) -> list[Decimal | str]:
    if len(order) != 2:
        if wanted is not None and labelled:
            raise InputError(f"--positive-class is for two classes, and {path} has {len(order)}.")
        return order
    if wanted is None:
        return sorted(order, key=lambda value: isinstance(value, str) and not _NEGATIVE.fullmatch(value))
    if label_value(wanted) not in order:
        raise InputError(f"--positive-class {wanted} is not a class of {path}, which has {listing(order)}.")
    return sorted(order, key=lambda value: value == label_value(wanted))


def encode_labels(
    path: Path, texts: Sequence[str], where: Callable[[int], str], options: ReadOptions, labelled: bool
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """Each bag's class position, the class names, and notes. `where` names a bag's place in the file."""
    values = [label_value(text) for text in texts]
    spellings: defaultdict[Decimal | str, Counter[str]] = defaultdict(Counter)
    for bag, (text, value) in enumerate(zip(texts, values, strict=True)):
        if value is None and labelled:
            raise InputError(f"{where(bag)} has no label{f' ({text!r})' if text else ''}. Give it one or remove it.")
        if isinstance(value, Decimal) and value != int(value):
            raise InputError(
                f"{where(bag)} has the label {text}, which looks like a continuous target. "
                "Only classes can be learned: write them as whole numbers or as text."
            )
        if value is not None:
            spellings[value][text] += 1

    names = {
        value: str(int(value)) if isinstance(value, Decimal) else max(sorted(counts), key=counts.__getitem__)
        for value, counts in spellings.items()
    }
    if labelled and len(names) < 2:
        raise InputError(f"{path} has a single class, {listing(names.values())}. Training needs at least two.")
    if labelled and len(names) > max(10, len(texts) / 2):
        raise InputError(
            f"{path} has {len(names):,} different labels in {len(texts):,} bags ({listing(names.values())}), "
            "which looks like a continuous target or an id. Only classes can be learned."
        )
    check_limit(path, len(names), "classes")

    order = _positive_last(path, sorted(names, key=_rank), options.positive_class, labelled)
    classes = tuple(names[value] for value in order)
    notes = [
        f"labels {listing(sorted(spellings[value]))} are one class" for value in order if len(spellings[value]) > 1
    ]
    if len(classes) == 2 and labelled:
        notes.append(f"positive class: {classes[1]!r} (--positive-class changes it)")
    positions: dict[Label, int] = {value: position for position, value in enumerate(order)}
    return np.array([positions.get(value, -1) for value in values]), classes, notes
