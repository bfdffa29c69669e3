"""`--max-instances`: a seeded subsample of each larger bag, the same for every model, fold and epoch."""

from dataclasses import dataclass, replace

import numpy as np

from mil_bench.common.text import digest
from mil_bench.data.cache import Entry
from mil_bench.data.dataset import Bags, Coordinates, Dataset, derived_source


class SubsampledBags(Bags):
    def __init__(self, whole: Bags, most: int, seed: int) -> None:
        self.whole, self.most, self.seed = whole, most, seed
        self.sizes, self.width = np.minimum(whole.sizes, most), whole.width
        self.fingerprint = digest([whole.fingerprint, most, seed])
        self.precision, self.in_files = whole.precision, whole.in_files
        self.source = derived_source(whole, "subsampled", most, seed)

    def identity(self, index: int) -> str:
        return f"{self.whole.identity(index)} {self.most} {self.seed}"

    def stored(self, index: int, rows: np.ndarray | None = None) -> np.ndarray:
        return self.whole.stored(index, self.kept(index) if rows is None else self.kept(index)[rows])

    def kept(self, index: int) -> np.ndarray:
        """The rows that stay, in their own order. They depend on the bag's size, not on its place in the dataset."""
        size = int(self.whole.sizes[index])
        return np.sort(np.random.default_rng([self.seed, size]).permutation(size)[: self.most])

    def __getitem__(self, index: int) -> np.ndarray:
        return self.stored(index).astype(np.float32, copy=False)


@dataclass(frozen=True)
class SubsampledCoordinates:
    whole: Coordinates
    bags: SubsampledBags

    @property
    def source(self) -> Entry | None:
        return derived_source(self.whole, "subsampled", self.bags.most, self.bags.seed)

    def __getitem__(self, index: int) -> np.ndarray | None:
        return None if (spots := self.whole[index]) is None else spots[self.bags.kept(index)]


def subsample(dataset: Dataset, most: int | None, seed: int) -> Dataset:
    if most is None or dataset.bags.sizes.max() <= most:
        return dataset
    bags, labels = SubsampledBags(dataset.bags, most, seed), dataset.instance_labels
    kept_labels = None if labels is None else [bag[bags.kept(index)] for index, bag in enumerate(labels)]
    coordinates = dataset.coordinates and SubsampledCoordinates(dataset.coordinates, bags)

    def kept_slides(index: int, sizes: dict[str, int]) -> dict[str, int]:
        ends = np.searchsorted(bags.kept(index), np.cumsum([0, *sizes.values()]))
        return dict(zip(sizes, np.diff(ends).tolist(), strict=True))

    slides = dataset.slides and tuple(kept_slides(*pair) for pair in enumerate(dataset.slides))
    return replace(dataset, bags=bags, instance_labels=kept_labels, coordinates=coordinates, slides=slides)
