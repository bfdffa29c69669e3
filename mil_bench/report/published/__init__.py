"""The scores and epoch times printed in the GDF-MIL paper. README.md in this folder gives their source."""

import csv
from functools import cache
from importlib.resources import files

PROPOSED = "gdfmil"
CITATION = (
    "Zhang, Zhou, Liu and Zhang, Rethinking Multi-Instance Learning Through Graph-Driven Fusion: "
    "A Dual-Path Approach to Adaptive Representation, AAAI 2026, appendix"
)


def _read(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader(files(__name__).joinpath(f"{name}.csv").read_text().splitlines()))


@cache
def figures(table: str) -> dict[tuple[str, str], dict[str, float]]:
    """`scores` or `timings`, by model and dataset."""
    found = {}
    for line in _read(table):
        place = line.pop("model").rstrip("*"), line.pop("dataset")
        found[place] = {name: float(value) for name, value in line.items()}
    return found


@cache
def suspects(table: str) -> dict[tuple[str, str], str]:
    """Why a cell looks like a printing error, by model and dataset."""
    return {(line["model"], line["dataset"]): line["reason"] for line in _read("suspect") if line["table"] == table}


def datasets() -> set[str]:
    return {dataset for _, dataset in figures("scores")}
