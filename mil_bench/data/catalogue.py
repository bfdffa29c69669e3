"""Finding, downloading and reading the named benchmark sets."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from mil_bench.catalogue.datasets import TCGA_FOLDER, Listing, catalogue, groups
from mil_bench.data import probes, tcga
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.downloads import Folder, fetch_file, folder_with
from mil_bench.data.origin import Origin
from mil_bench.data.readers import read_file
from mil_bench.data.readers.matlab import read_matlab
from mil_bench.settings.reading import ReadOptions

# The commit matters: later ones lack the folder.
ADDRESS = (
    "https://raw.githubusercontent.com/LMBDA-design/RGMIL/faa5e808a064b1a80fd3614accd6389e15a0954e/datasets/Benchmark/"
)
_CSV_COPIES = "tibovanheule/MachineLearning/05a6ed6351fd72fd638120424f23d51dd90b8725/datasets/andere%20extra"
_ELSEWHERE = {
    "birds": _CSV_COPIES,
    "corel": _CSV_COPIES,
    "protein": "Andmo2004/DBSCAN-TO-MIL-TFG/117c541d71c5b02721df1a239744b3ad928ee2d8/datasets",
}
JOINED = "corel"  # the task of 20 classes, made from the files of the group corel.all

# For a domain whose sets are no files of their own, the function that makes one from its row of the catalogue.
MAKERS: dict[str, Callable[[Listing, Folder, ReadOptions], Dataset]] = {
    "tcga": tcga.load_task,
    "probe": probes.load_probe,
}


def data_folder(given: Folder, listing: Listing) -> Path:
    return folder_with(listing.file, given)


def is_present(listing: Listing, given: Folder) -> bool:
    if listing.file == TCGA_FOLDER:
        return tcga.is_present(given)
    return (data_folder(given, listing) / listing.file).exists()


def address_of(listing: Listing) -> str:
    place = _ELSEWHERE.get(listing.domain)
    return f"https://raw.githubusercontent.com/{place}/{listing.file}" if place else ADDRESS + listing.file


def fetch(listing: Listing, given: Folder) -> Path:
    """The checked file or folder that a set is read from, downloaded if it is missing."""
    if listing.file == TCGA_FOLDER:
        return tcga.fetch(given)
    path = data_folder(given, listing) / listing.file
    return fetch_file(address_of(listing), path, listing.sha256, f", or use it as your own data with --datasets {path}")


def load_listed(listing: Listing, given: Folder) -> Dataset:
    if (path := fetch(listing, given)).suffix == ".mat":
        # Outside Newsgroups the last column only repeats the bag's label.
        dataset = read_matlab(path, ReadOptions(), instance_labels=listing.domain == "news")
    else:
        dataset = read_file(path, ReadOptions())
    # A benchmark is split as it was published: where two of its bags are equal, they are still two molecules or texts.
    return replace(
        dataset, name=listing.name, domain=listing.domain, classes=("0", "1"), notes=(), ties=(), origin=Origin()
    )


def files_of(name: str) -> list[Listing]:
    return [catalogue()[each] for each in (groups()["corel.all"] if name == JOINED else [name])]


def load_named(name: str, given: Folder, reading: ReadOptions) -> Dataset:
    if name != JOINED and (make := MAKERS.get(catalogue()[name].domain)):
        return make(catalogue()[name], given, reading)
    parts = [load_listed(listing, given) for listing in files_of(name)]
    if name != JOINED:
        return parts[0]
    # Each image is positive in exactly one file, so the positive bags of all the files are all the images.
    classes = tuple(part.name.removeprefix("corel.") for part in parts)
    found = [(label, part, bag) for label, part in enumerate(parts) for bag in np.flatnonzero(part.labels)]
    ids = tuple(f"{classes[label]}-{part.ids[bag]}" for label, part, bag in found)
    bags = MemoryBags([part.bags[int(bag)] for _, part, bag in found])
    return Dataset(name, bags, np.array([label for label, _, _ in found]), classes, ids, domain="corel")
