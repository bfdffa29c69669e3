"""Reading a report back."""

import csv
import os
import shutil
from pathlib import Path

import pytest

from mil_bench.report.context import Context
from mil_bench.report.document import Table
from mil_bench.store.record import Record


def context(records: list[Record], versus: str | None = None) -> Context:
    return Context.of(records, ["acc"], versus)


def texts(table: Table) -> dict[str, dict[str, str]]:
    """What a reader sees, by row and column."""
    return {row[0].text: {name: e.text for name, e in zip(table.header, row, strict=True)} for row in table.rows}


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def program(name: str) -> str:
    """Its path. Without it a test is skipped, but fails in CI."""
    found = shutil.which(name)
    if found is None and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    assert found, f"{name} is not installed"
    return found
