"""Finding, downloading and reading the named benchmark sets."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pooch

from mil_bench.catalogue.datasets import Listing, catalogue, groups
from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset, MemoryBags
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
RETRIES = 2
JOINED = "corel"  # the task of 20 classes, made from the files of the group corel.all

Folder = str | os.PathLike[str] | None


def data_folder(given: Folder, listing: Listing | None = None) -> Path:
    """Of the folders listed, as in PATH, the one that has the file. Otherwise the first, which takes downloads."""
    listed = str(given or os.environ.get("MIL_BENCH_DATA") or "").split(os.pathsep)
    folders = [Path(name).expanduser() for name in listed if name] or [Path("datasets")]
    return next((folder for folder in folders if listing and (folder / listing.file).exists()), folders[0])


def address_of(listing: Listing) -> str:
    place = _ELSEWHERE.get(listing.domain)
    return f"https://raw.githubusercontent.com/{place}/{listing.file}" if place else ADDRESS + listing.file


def fetch(listing: Listing, folder: Path) -> Path:
    """The checked file, downloaded if it is missing. A file that is already there is never replaced."""
    path, address = folder / listing.file, address_of(listing)
    if path.exists():
        if pooch.file_hash(str(path)) != listing.sha256:
            raise InputError(
                f"{path} is not the catalogue's {listing.name}: its sha256 differs. "
                f"Move it away to get a fresh copy, or use it as your own data with --datasets {path}."
            )
        return path
    pooch.get_logger().setLevel("WARNING")
    try:
        source = pooch.Pooch(folder, "", {listing.file: listing.sha256}, {listing.file: address}, RETRIES)
        source.fetch(listing.file, downloader=pooch.HTTPDownloader(timeout=20))
    except (OSError, ValueError) as error:
        reason = "what arrived has the wrong sha256" if "SHA256" in str(error) else type(error).__name__
        if (response := getattr(error, "response", None)) is not None:
            reason = f"HTTP {response.status_code} {response.reason}"
        raise InputError(
            f"Could not download {listing.file} ({reason}).\n"
            f"Get it from {address}\nand put it in {folder.resolve()}, or try --datasets digits, which is built in."
        ) from None
    return path


def load_listed(listing: Listing, folder: Path) -> Dataset:
    if (path := fetch(listing, folder)).suffix == ".mat":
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


def load_named(name: str, given: Folder) -> Dataset:
    parts = [load_listed(listing, data_folder(given, listing)) for listing in files_of(name)]
    if name != JOINED:
        return parts[0]
    # Each image is positive in exactly one file, so the positive bags of all the files are all the images.
    classes = tuple(part.name.removeprefix("corel.") for part in parts)
    found = [(label, part, bag) for label, part in enumerate(parts) for bag in np.flatnonzero(part.labels)]
    ids = tuple(f"{classes[label]}-{part.ids[bag]}" for label, part, bag in found)
    bags = MemoryBags([part.bags[int(bag)] for _, part, bag in found])
    return Dataset(name, bags, np.array([label for label, _, _ in found]), classes, ids, domain="corel")
