"""The table of the named benchmark sets, for the readers and for the report."""

import csv
from dataclasses import dataclass, fields
from functools import cache
from importlib.resources import files
from typing import Any

PAPER_DOMAINS = ("news", "web", "image", "medicine")  # in the paper's order
FILE_DOMAINS = (*PAPER_DOMAINS, "birds", "corel", "protein", "biocreative")  # each set is one small file
DOMAINS = (*FILE_DOMAINS, "tcga", "probe")
TCGA_FOLDER = "tcga"  # the `file` of every set that is made from the TCGA slides
HOSPITAL = "hospital (tissue source site)"  # what records call the groups of a TCGA task under --group-column site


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
class TcgaTask:
    """Which rows and columns of the table of slides make a set."""

    group: str
    rows: dict[str, list[str]]  # the values to keep, by column
    label: str  # the column of classes, or of events, whose times are then in `<label>.time`
    classes: dict[str, str]  # each value to keep and its name, with the positive one last; empty for survival
    one_slide: bool  # of each patient
    patients: int  # how many to draw of each class, or 0 for all


@dataclass(frozen=True)
class Family:
    bags: str  # what a bag holds
    sources: dict[str, str]  # what to cite for it: a name, and its key in references.bib
    same_bags: bool  # whether its sets are made of the same bags, or of the same patients


def _rows(file: str) -> list[dict[str, str]]:
    return list(csv.DictReader(files("mil_bench.catalogue").joinpath(file).read_text("utf-8").splitlines()))


@cache
def tcga_hospitals() -> dict[str, str]:
    """By site code, for the institutions that have several. A code stands for one cancer type at one institution."""
    return {site: row["hospital"] for row in _rows("tcga_hospitals.csv") for site in row["sites"].split()}


@cache
def families() -> dict[str, Family]:
    """In families.csv, `sources` is the family's key, or NAME=KEY|NAME=KEY where its parts have several makers."""
    found = {}
    for row in _rows("families.csv"):
        sources = [each.rpartition("=") for each in row["sources"].split("|")]
        keys = {name or row["family"]: key for name, _, key in sources}
        found[row["family"]] = Family(row["bags"], keys, bool(row["same_bags"]))
    return found


@cache
def catalogue() -> dict[str, Listing]:
    read: dict[Any, Any] = {str: str, int: int, bool: "1".__eq__}
    rows = _rows("datasets.csv")
    of_slides = {"domain": "tcga", "family": "TCGA", "in_paper": "0", "in_core": "0", "file": TCGA_FOLDER, "sha256": ""}
    rows += [of_slides | row for row in _rows("tcga.csv")]
    return {row["name"]: Listing(*(read[each.type](row[each.name]) for each in fields(Listing))) for row in rows}


@cache
def tcga_tasks() -> dict[str, TcgaTask]:
    """In tcga.csv, `rows` is COLUMN=A|B, and `classes` is A|B, where a class may be renamed, as in 1=mutated."""
    tasks = {}
    for row in _rows("tcga.csv"):
        column, _, values = row["rows"].partition("=")
        classes = [each.split("=") for each in row["classes"].split("|") if each]
        tasks[row["name"]] = TcgaTask(
            group=row["group"],
            rows={column: values.split("|")} if column else {},
            label=row["label"],
            classes={names[0]: names[-1] for names in classes},
            one_slide=row["one_slide"] == "1",
            patients=int(row["patients"] or 0),
        )
    return tasks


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
        # Not the slides: nobody should start a large download, under other terms, without naming it.
        "all": [listing.name for listing in catalogue().values() if listing.domain in FILE_DOMAINS],
        **{
            group: [name for name, task in tcga_tasks().items() if task.group == group]
            for group in ("tcga", "tcga.os", "tcga.dev")
        },
        "probes": [listing.name for listing in catalogue().values() if listing.domain == "probe"],
    }


def seen_by_defaults() -> list[str]:
    """The sets on which defaults are chosen, and those of the paper that had a say too. docs/protocols.md says how."""
    of_paper = ["news.aa", "news.cwx", "news.mf", "news.rsb", "web4", "musk1", "elephant", "fox", "tiger"]
    return [*groups()["dev"], *groups()["tcga.dev"], *of_paper]
