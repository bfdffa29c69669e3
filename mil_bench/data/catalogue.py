"""Finding, downloading and reading the named benchmark sets."""

import os
from dataclasses import replace
from pathlib import Path

import pooch

from mil_bench.data.dataset import Dataset
from mil_bench.data.options import ReadOptions
from mil_bench.data.readers.matlab import read_matlab
from mil_bench.errors import InputError
from mil_bench.listings import Listing, catalogue, groups

__all__ = ["Listing", "catalogue", "data_folder", "fetch", "groups", "load_listed"]

# The commit matters: later ones lack the folder.
ADDRESS = (
    "https://raw.githubusercontent.com/LMBDA-design/RGMIL/faa5e808a064b1a80fd3614accd6389e15a0954e/datasets/Benchmark/"
)


def data_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("MIL_BENCH_DATA") or "datasets").expanduser()


def fetch(listing: Listing, folder: Path) -> Path:
    """The checked file, downloaded if it is missing. A file that is already there is never replaced."""
    path, address = folder / listing.file, ADDRESS + listing.file
    if path.exists():
        if pooch.file_hash(str(path)) != listing.sha256:
            raise InputError(
                f"{path} is not the catalogue's {listing.name}: its sha256 differs. "
                f"Move it away to get a fresh copy, or use it as your own data with --datasets {path}."
            )
        return path
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(address, listing.sha256, listing.file, folder, downloader=pooch.HTTPDownloader(timeout=20))
    except (OSError, ValueError) as error:
        reason = "what arrived has the wrong sha256" if "SHA256" in str(error) else type(error).__name__
        raise InputError(
            f"Could not download {listing.file} ({reason}).\n"
            f"Get it from {address}\nand put it in {folder.resolve()}, or try --datasets digits, which is built in."
        ) from None
    return path


def load_listed(listing: Listing, folder: Path) -> Dataset:
    # Outside Newsgroups the last column only repeats the bag's label.
    dataset = read_matlab(fetch(listing, folder), ReadOptions(), instance_labels=listing.domain == "news")
    return replace(dataset, name=listing.name, domain=listing.domain, classes=("0", "1"), notes=())
