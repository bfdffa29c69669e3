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


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


LEGEND = [["Column", "Meaning"], ["bag", "The slide"], ["label", "The diagnosis"], ["tumour", 1]]


@pytest.mark.parametrize("legend", [LEGEND, [["README"], ["Cohort of 2024"]]])
def test_a_legend_before_the_data_is_passed_over(tmp_path, legend):
    dataset = load_dataset(workbook(tmp_path / "t.xlsx", Legend=legend, Data=ROWS))
    assert dataset.fingerprint == load_dataset(write(tmp_path / "t.csv")).fingerprint
    assert "read the sheet 'Data'" in dataset.describe()


@pytest.mark.parametrize("first", [ROWS[:41], [[label, bag, *rest] for bag, label, *rest in ROWS[1:41]]])
def test_a_first_sheet_of_data_is_read_whatever_follows(tmp_path, first):
    assert len(load_dataset(workbook(tmp_path / "t.xlsx", Few=first, All=ROWS))) == 20


@pytest.mark.parametrize(("rows", "problem"), [(ROWS, "several have"), ([list("wxyz"), *ROWS[1:]], "none has")])
def test_the_sheets_are_named_unless_one_has_the_columns(tmp_path, rows, problem):
    with pytest.raises(InputError, match=f"sheets 'Legend', 'A', 'B', and {problem}"):
        load_dataset(workbook(tmp_path / "t.xlsx", Legend=LEGEND, A=rows, B=rows))


def test_a_zipped_workbook_is_to_be_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.write(write(tmp_path / "t.xlsx"), "t.xlsx")
    with pytest.raises(InputError, match=r"holds 't\.xlsx'.*Unpack it"):
        load_dataset(tmp_path / "t.zip")


def test_an_archive_of_two_tables_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"one table, and holds 'a\.csv', 'b\.csv'"):
        load_dataset(write(tmp_path / "t.zip", ["a.csv", "b.csv"]))
