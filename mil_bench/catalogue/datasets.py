"""The table of the named benchmark sets, for the readers and for the report."""

import csv
from dataclasses import dataclass, fields
from functools import cache
from importlib.resources import files
from typing import Any

PAPER_DOMAINS = ("news", "web", "image", "medicine")  # in the paper's order
DOMAINS = (*PAPER_DOMAINS, "birds", "corel", "protein", "biocreative")


@dataclass(frozen=True)
class Listing:
    name: str
    domain: str
    in_paper: bool
    file: str
    bags: int
    positive: int
    instances: int
    features: int
    sha256: str
    family: str = ""  # sets cut from one corpus, which are not independent evidence
    in_core: bool = False
    stands_for: str = ""  # where the name is a code


@dataclass(frozen=True)
class Family:
    bags: str  # what a bag holds
    citation: str


def _rows(file: str) -> list[dict[str, str]]:
    return list(csv.DictReader(files("mil_bench.catalogue").joinpath(file).read_text("utf-8").splitlines()))


@cache
def families() -> dict[str, Family]:
    return {row["family"]: Family(row["bags"], row["citation"]) for row in _rows("families.csv")}


@cache
def catalogue() -> dict[str, Listing]:
    read: dict[Any, Any] = {str: str, int: int, bool: "1".__eq__}
    rows = _rows("datasets.csv")
    return {row["name"]: Listing(*(read[each.type](row[each.name]) for each in fields(Listing))) for row in rows}


def groups() -> dict[str, list[str]]:
    paper = [listing for listing in catalogue().values() if listing.in_paper]
    return {
        **{domain: [listing.name for listing in paper if listing.domain == domain] for domain in PAPER_DOMAINS},
        "paper": [listing.name for listing in paper],
        "core": [listing.name for listing in paper if listing.in_core],
        "dev": [
            listing.name for listing in catalogue().values() if listing.domain in PAPER_DOMAINS and not listing.in_paper
        ],
        **{
            group: [listing.name for listing in catalogue().values() if listing.domain == group.removesuffix(".all")]
            for group in ("birds.all", "corel.all", "biocreative")
        },
        "all": list(catalogue()),
    }
