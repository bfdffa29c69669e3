"""Which of a dataset's bags the names in a split stand for."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from mil_bench.common.errors import InputError
from mil_bench.common.text import from_cell
from mil_bench.data.dataset import Dataset
from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.locating import beginnings
from mil_bench.data.readers.names import bare_name, listed_slides, loose_name, patient_in
from mil_bench.data.readers.split_rows import Name, SplitRow

Positions = dict[str, list[int]]  # the positions of the bags that each id stands for


def _slides_and_bags(dataset: Dataset) -> Positions:
    slides = {name: [bag] for bag, names in enumerate(dataset.slides or ()) for name in names}
    return slides | {name: [bag] for bag, name in enumerate(dataset.ids)}


def _patients(dataset: Dataset) -> Positions:
    """By their group, or by the barcode that their ids begin with."""
    groups, barcodes = defaultdict(list), defaultdict(list)
    for bag, name in enumerate(dataset.ids):
        if dataset.groups:
            groups[dataset.groups[bag]].append(bag)
        if barcode := patient_in(name):
            barcodes[barcode].append(bag)
    return {**barcodes, **groups}


def _by_bare_name(dropped: Positions, known: Positions) -> Positions:
    """Ids without their folders and endings, where that leaves no doubt."""
    meanings: defaultdict[str, list[list[int]]] = defaultdict(list)
    for name, bags in (dropped | known).items():
        if bags not in meanings[bare_name(name)]:
            meanings[bare_name(name)].append(bags)
    return {name: found[0] for name, found in meanings.items() if len(found) == 1}


def _by_short_barcode(slides: Positions, listed: Collection[str]) -> Positions:
    """As with feature files, a slide belongs to the longest of the listed barcodes that begins it."""
    found: Positions = defaultdict(list)
    for slide, bags in slides.items():
        owner = next((name for name in beginnings(slide) if name in listed), "")
        if patient_in(owner):
            found[owner] += bags
    return dict(found)


def bags_by_name(names: Collection[Name], dataset: Dataset) -> dict[Name, list[int]]:
    """A name is a bag's, a slide's or a patient's, and has no bags if they were left out. Unknown ones are absent."""
    known = _slides_and_bags(dataset)
    dropped: Positions = {name: [] for name in dataset.dropped}
    patients = _patients(dataset)
    texts = {name.text for name in names}
    bare = _by_bare_name(dropped, known)
    bare = _by_short_barcode(bare, set(map(bare_name, texts))) | bare

    # Where both are numbered, a slide that was left out may have the id of a patient who was not.
    lists_bags = len(texts & known.keys()) > len(texts & patients.keys() - known.keys() - dropped.keys())
    usual_order = [known, dropped, patients] if lists_bags else [known, patients, dropped]
    # A bag that is a whole patient also answers to slides that its table does not list.
    whole_patients = dropped | known if dataset.groups == dataset.ids or not (dataset.groups or lists_bags) else {}

    def find(name: Name) -> list[int] | None:
        spellings = (from_cell(name.text), name.text, re.sub(r"^(\d+)\.0$", r"\1", name.text))  # pandas pads with .0
        for ids in [patients, dropped, known] if name.is_patient else usual_order:
            for spelling in spellings:
                if spelling in ids:
                    return ids[spelling]
        slides = [bare_name(slide) for slide in listed_slides(name.text)]
        if all(slide in bare for slide in slides):
            return [bag for slide in slides for bag in bare[slide]]
        return whole_patients.get(name.patient or patient_in(name.text) or "")

    return {name: bags for name in names if (bags := find(name)) is not None}


def unknown_names(
    rows: Sequence[SplitRow], bags: Mapping[Name, list[int]], dataset: Dataset, drop_missing: bool
) -> list[str]:
    """The names on a side that the dataset lacks. They are refused, unless leaving them out is both wanted and safe."""
    lacking = [row for row in rows if row.side and row.name not in bags]
    names = list(dict.fromkeys(row.name.text for row in lacking))
    if not names:
        return []
    named = {bag for found in bags.values() for bag in found}
    unnamed = [name for name, (bag,) in _slides_and_bags(dataset).items() if bag not in named]
    unnamed += [group for bag, group in enumerate(dataset.groups or ()) if bag not in named]
    by_value = {loose_name(bare_name(name)): name for name in unnamed}
    alike = {name: by_value[value] for name in names if (value := loose_name(bare_name(name))) in by_value}
    if alike:
        theirs, ours = next(iter(alike.items()))
        advice = f"It has {ours!r}, but not {theirs!r}: ids are text, and must match exactly."
    elif not named:
        advice = f"It has none of the split's names, but {listing(dataset.ids, 3)}. Is this its split?"
    elif not drop_missing:
        advice = "To run on the rest of the split, add --drop-missing."
    else:
        return names
    raise InputError(
        f"{dataset.name} lacks {len(names):,} of the names in its split: {listing(names, 3)}. The first is in "
        f"{lacking[0].file}, {lacking[0].place}. {advice}"
    )
