"""Probes: bags composed from real TCGA regions, so that one planted rule tells the classes apart and nothing else does.

Bags are planned as twins, a positive and a negative, with equally many donors who give equally many regions. Where only
one twin has a planted donor, the other has a decoy: the donor of another cancer who is most like it in slide size and
in norms. A patient gives to one bag, and a hospital to one side of the split.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import RandomState  # whose stream, unlike a Generator's, is the same in every release of numpy

from mil_bench.catalogue.datasets import Listing
from mil_bench.common.errors import InputError
from mil_bench.data import tcga
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.downloads import Folder
from mil_bench.data.readers.arrays import opened, read_matrix
from mil_bench.data.splits import Split
from mil_bench.settings.reading import ReadOptions

if TYPE_CHECKING:
    import pandas as pd

SIDES = {"train": 300, "validation": 100, "test": 200}  # bags, half of them positive
MOST_REGIONS = 16  # from one donor
KIDNEY = ("KICH", "KIRC", "KIRP")
BRAIN = ("GBM", "LGG")
BACKGROUND, FIRST, SECOND = 0, 1, 2  # the instance labels


@dataclass(frozen=True, eq=False)
class Donor:
    patient: str
    site: str
    type: str
    slide_size: int
    regions: np.ndarray  # up to MOST_REGIONS of the slide's, shuffled. Who gives n regions gives the first n.

    def appearance(self, size: int) -> list[float]:
        """What a decoy must have in common with this donor, where each gives `size` regions."""
        norms = np.linalg.norm(self.regions[:size].astype(np.float64), axis=1)
        return [np.log(self.slide_size), norms.mean(), norms.std()]


@dataclass(frozen=True)
class Part:
    """What one donor gives to a bag."""

    size: int
    label: int = BACKGROUND
    corner: tuple[int, int] | None = None  # on a grid, the x and y of its block's first cell


Twins = tuple[list[Part], list[Part]]  # a positive and a negative bag, whose parts have the same sizes in turn


def _background(regions: int, donors: int) -> list[Part]:
    return [Part(len(share)) for share in np.array_split(range(regions), donors)]


def _needle(size: int, random: RandomState, number: int) -> Twins:
    rest = _background(128 - size, donors=8)
    return [Part(size, FIRST), *rest], [Part(size), *rest]


def _both(random: RandomState, number: int) -> Twins:
    """A negative holds as many planted regions as its twin, all of one cancer, so their total says nothing."""
    one, other = random.randint(2, 9, size=2).tolist()
    rest = _background(64 - one - other, donors=8)
    only = FIRST if number % 2 else SECOND
    return [Part(one, FIRST), Part(other, SECOND), *rest], [Part(one, only), Part(other, only), *rest]


def _share(random: RandomState, number: int) -> Twins:
    """Both twins hold the cancer. Its donor and a decoy swap the larger and the smaller part."""
    large = int(random.randint(12, 17))
    small = 20 - large
    rest = _background(44, donors=4)
    return [Part(large, FIRST), Part(small), *rest], [Part(large), Part(small, FIRST), *rest]


BLOCK = np.array([(x, y) for y in range(2) for x in range(4)])  # a donor's cells on the 8×8 grid of `near`


def _near(random: RandomState, number: int) -> Twins:
    """The negative has the second cancer's block at its mirror image, which is just as far from the border."""
    corners = [(x, y) for y in (0, 2, 4, 6) for x in (0, 4)]
    x, y = corners[random.randint(len(corners))]
    beside = {0: 2, 2: 0, 4: 6, 6: 4}[y]

    def bag(second: int) -> list[Part]:
        planted = {(x, y): FIRST, (x, second): SECOND}
        in_turn = [*planted, *(corner for corner in corners if corner not in planted)]
        return [Part(len(BLOCK), planted.get(corner, BACKGROUND), corner) for corner in in_turn]

    return bag(beside), bag(6 - beside)


@dataclass(frozen=True)
class Probe:
    plan: Callable[[RandomState, int], Twins]  # from a side's count of twins so far
    planted: dict[int, tuple[str, ...]]  # the cancer types under each instance label
    absent: tuple[str, ...]  # the types that the background lacks
    smallest_slide: int  # the same for every donor, so that a large part does not mean a large slide


# Only the needles plant one type. The others need 600 donors of a cancer, and so take all the types of an organ.
PROBES = {
    **{f"probe.needle{size}": Probe(partial(_needle, size), {FIRST: ("KIRC",)}, KIDNEY, 16) for size in (1, 4, 16)},
    "probe.both": Probe(_both, {FIRST: KIDNEY, SECOND: BRAIN}, KIDNEY + BRAIN, 8),
    "probe.share": Probe(_share, {FIRST: KIDNEY}, KIDNEY, 16),
    "probe.near": Probe(_near, {FIRST: KIDNEY, SECOND: BRAIN}, KIDNEY + BRAIN, 8),
}


def donors_of(slides: "pd.DataFrame", read: Callable[[Path], np.ndarray]) -> list[Donor]:
    """Each patient's largest slide. `slides` has the columns slide, patient, site, type and path."""
    random = RandomState(0)
    largest: dict[str, Donor] = {}
    for slide in slides.sort_values("slide").to_dict("records"):
        regions = read(slide["path"])
        patient = slide["patient"]
        if patient not in largest or len(regions) > largest[patient].slide_size:
            chosen = random.permutation(len(regions))[:MOST_REGIONS]
            largest[patient] = Donor(patient, slide["site"], slide["type"], len(regions), regions[chosen])
    return list(largest.values())


def _by_side(donors: list[Donor], label_of: dict[str, int], sides: dict[str, int]) -> dict[str, list[Donor]]:
    """Whole hospitals, the largest first, each to the side that has least of its cancer for the bags it must fill."""
    hospitals: dict[str, list[Donor]] = {}
    for donor in donors:
        hospitals.setdefault(donor.site, []).append(donor)
    found: dict[str, list[Donor]] = {side: [] for side in sides}
    held: Counter[tuple[str, int]] = Counter()
    for own in sorted(hospitals.values(), key=len, reverse=True):
        label = label_of[own[0].type]
        _, side = min(((held[side, label] + len(own)) / bags, side) for side, bags in sides.items())
        found[side] += own
        held.update((side, label_of[donor.type]) for donor in own)
    return found


class _Pool:
    """The donors of one instance label on one side. Each is handed out once."""

    def __init__(self, donors: list[Donor], random: RandomState) -> None:
        self.donors = [donors[index] for index in random.permutation(len(donors))]
        self.free = np.ones(len(donors), bool)
        self._appearances: dict[int, np.ndarray] = {}

    def _take(self, index: np.intp) -> Donor:
        self.free[index] = False
        return self.donors[index]

    def any(self) -> Donor:
        return self._take(self.free.argmax())

    def most_like(self, donor: Donor, size: int) -> Donor:
        if size not in self._appearances:
            self._appearances[size] = np.array([each.appearance(size) for each in self.donors])
        appearances = self._appearances[size]
        spread = appearances.std(0)
        distances = np.square((appearances - donor.appearance(size)) / np.where(spread > 0, spread, 1)).sum(1)
        return self._take(np.where(self.free, distances, np.inf).argmin())


@dataclass(frozen=True)
class ComposedBag:
    side: str
    positive: bool
    parts: list[tuple[Part, Donor]]


def _twin_donors(one: Part, other: Part, pools: dict[int, _Pool]) -> tuple[Donor, Donor]:
    if one.label == BACKGROUND and other.label != BACKGROUND:
        planted, decoy = _twin_donors(other, one, pools)
        return decoy, planted
    donor = pools[one.label].any()
    if one.label != BACKGROUND and other.label == BACKGROUND:
        return donor, pools[BACKGROUND].most_like(donor, one.size)
    return donor, pools[other.label].any()


def _fill(side: str, plans: list[Twins], pools: dict[int, _Pool]) -> list[ComposedBag]:
    """Every bag's first part, then every bag's second. Planted parts come first, so decoys have the widest choice."""
    twins = [(ComposedBag(side, True, []), ComposedBag(side, False, [])) for _ in plans]
    for place in range(len(plans[0][0])):
        for (positive, negative), (positive_plan, negative_plan) in zip(twins, plans, strict=True):
            one, other = positive_plan[place], negative_plan[place]
            donor, twin_donor = _twin_donors(one, other, pools)
            positive.parts.append((one, donor))
            negative.parts.append((other, twin_donor))
    return [bag for pair in twins for bag in pair]


def compose(name: str, donors: Sequence[Donor], sides: dict[str, int] = SIDES, seed: int = 0) -> list[ComposedBag]:
    """Who gives what to each bag of a probe. The bags are shuffled."""
    probe, random = PROBES[name], RandomState(seed)
    label_of = {donor.type: BACKGROUND for donor in donors if donor.type not in probe.absent}
    label_of |= {cancer: label for label, types in probe.planted.items() for cancer in types}
    eligible = [donor for donor in donors if donor.type in label_of and donor.slide_size >= probe.smallest_slide]
    bags = []
    for side, own in _by_side(eligible, label_of, sides).items():
        plans = [probe.plan(random, number) for number in range(sides[side] // 2)]
        needed = Counter(part.label for twins in plans for plan in twins for part in plan)
        pools = {}
        for label in sorted(needed):
            found = [donor for donor in own if label_of[donor.type] == label]
            if len(found) < needed[label]:
                cancer = " or ".join(probe.planted.get(label, ["other cancers"]))
                raise InputError(
                    f"The {side} bags of {name} need {needed[label]} patients with {cancer}, and have {len(found)}."
                )
            pools[label] = _Pool(found, random)
        bags += _fill(side, plans, pools)
    return [bags[index] for index in random.permutation(len(bags))]


def as_dataset(name: str, bags: list[ComposedBag]) -> Dataset:
    """With the instances of each bag shuffled."""
    random = RandomState(1)
    features, instance_labels, coordinates = [], [], []
    for bag in bags:
        order = random.permutation(sum(part.size for part, _ in bag.parts))
        features.append(np.concatenate([donor.regions[: part.size] for part, donor in bag.parts])[order])
        instance_labels.append(np.concatenate([np.full(part.size, part.label) for part, _ in bag.parts])[order])
        if blocks := [BLOCK + part.corner for part, _ in bag.parts if part.corner is not None]:
            coordinates.append(np.concatenate(blocks)[order].astype(np.float32))
    on = {side: np.flatnonzero([bag.side == side for bag in bags]) for side in SIDES}
    return Dataset(
        name=name,
        bags=MemoryBags(features),
        labels=np.array([int(bag.positive) for bag in bags]),
        classes=("0", "1"),
        ids=tuple(map(str, range(len(bags)))),
        instance_labels=instance_labels,
        coordinates=coordinates or None,
        domain="probe",
        notes=(
            f"one fixed split, whatever --folds says: {len(on['train'])} training, {len(on['validation'])} validation "
            f"and {len(on['test'])} test bags",
        ),
        given_folds=[[Split(on["train"], on["test"], on["validation"], given_validation=True)]],
    )


def read_regions(path: Path) -> np.ndarray:
    with opened(path) as arrays:
        return read_matrix(path, arrays["features"])


@lru_cache(maxsize=1)
def _tcga_donors(data_dir: Path) -> list[Donor]:
    """Kept, so that the slides are read once for all the probes of a run."""
    return donors_of(tcga.slides(data_dir), read_regions)


def load_probe(listing: Listing, data_dir: Folder, reading: ReadOptions) -> Dataset:
    donors = _tcga_donors(tcga.fetch(data_dir).absolute().parent)
    return as_dataset(listing.name, compose(listing.name, donors))
