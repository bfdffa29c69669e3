"""Compressed tables, workbooks and UTF-16 give what the plain file gives."""

import gzip
import zipfile

import openpyxl
import pytest

from mil_bench import load_dataset
from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import LIMITS
from mil_bench.data.readers.formats import column_names
from mil_bench.settings.reading import ReadOptions

ROWS = [["bag", "label", "a", "b"], *([f"00{row // 2}", row // 2 % 2, 1.125 + row, row % 3] for row in range(160))]
TEXT = "".join(",".join(map(str, row)) + "\n" for row in ROWS)


def write(path, members=("../t.csv.zip", "__MACOSX/._t.csv")):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for member in members:
                archive.writestr(member, TEXT)
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(TEXT.encode()))
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        sheet = book.create_sheet("cohort")
        for row in [["A title; with\ntwo lines"], [], *ROWS]:
            sheet.append(row)
        book.save(path)
    else:
        path.write_text(TEXT, encoding="utf-16" if path.suffix == ".txt" else "utf-8")
    return path


@pytest.mark.parametrize("ending", [".csv.zip", ".zip", ".csv.gz", ".xlsx", ".txt"])
def test_the_form_of_a_table_changes_nothing(tmp_path, ending):
    path = write(tmp_path / f"t{ending}")
    dataset = load_dataset(path)
    assert (dataset.name, dataset.fingerprint) == ("t", load_dataset(write(tmp_path / "t.csv")).fingerprint)
    assert column_names(path, ReadOptions()) == ROWS[0]


@pytest.mark.parametrize("ending", [".csv.zip", ".csv.gz", ".xlsx"])
def test_the_limit_holds_for_what_is_unpacked(tmp_path, monkeypatch, ending):
    path = write(tmp_path / f"t{ending}")
    monkeypatch.setitem(LIMITS, "bytes in a dataset file", path.stat().st_size)
    with pytest.raises(InputError, match=r"unpacked.*past the limit"):
        load_dataset(path)


@pytest.mark.parametrize("ending", [".csv.zip", ".csv.gz", ".xlsx"])
def test_a_download_that_broke_off_is_refused(tmp_path, ending):
    path = write(tmp_path / f"t{ending}")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="cannot be read as"):
        load_dataset(path)


def test_an_archive_of_two_tables_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"one table, and holds 'a\.csv', 'b\.csv'"):
        load_dataset(write(tmp_path / "t.zip", ["a.csv", "b.csv"]))
