"""Each row gets its own files, the test side is the one that is scored, and the account of both is true."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mil_bench.common.errors import InputError
from mil_bench.report.sections.methods import _account
from mil_bench.runner.cohorts import load_cohorts
from mil_bench.runner.design import describe_design
from mil_bench.settings.run import RunSettings

IDS = [f"S{number}" for number in range(12)]
TRAIN, VAL, TEST = IDS[:6], IDS[6:8], IDS[8:]
BARCODES = [f"TCGA-ZZ-{9000 + number}" for number in range(12)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(stems, folder="f", width=3):
    Path(folder).mkdir()
    for stem, bag in zip(stems, np.random.default_rng(0).normal(size=(len(stems), 2, width)), strict=True):
        np.save(f"{folder}/{stem}.npy", bag)


def write(path, /, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame({name: pd.Series(cells) for name, cells in columns.items()}).to_csv(path, index=False)
    return path


def load(ids=IDS, column="slide_id", columns=None, **flags):
    write("t.csv", **{column: ids, "label": np.arange(len(ids)) % 2, **(columns or {})})
    return load_cohorts(RunSettings.of(**{"datasets": "t.csv", "features": "f", **flags}))[0][0]


def methods(dataset):
    return _account(describe_design(dataset)["rows"])


def as_json(**lists):
    Path("s.json").write_text(json.dumps(lists))
    return "s.json"


def as_npz(**lists):
    np.savez("s.npz", **lists)
    return "s.npz"


def as_columns(**lists):
    return write("s.csv", **lists)


def as_marks(**lists):
    return write("s.csv", name=IDS, **{side: np.isin(IDS, ids) for side, ids in lists.items()})


def as_files(**lists):
    for side, ids in lists.items():
        write(f"s/{side}.csv", slide_id=ids)
    return "s"


LAYOUTS = pytest.mark.parametrize("layout", [as_json, as_npz, as_columns, as_marks, as_files])


@pytest.mark.parametrize("features", ["f", {"conch": "f"}])
def test_a_path_does_not_lead_to_another_encoder(features):
    files(IDS, "uni", width=5)
    files(IDS)
    paths = {"path": [f"uni/{name}.npy" for name in IDS]}
    assert load(columns=paths, features=features).bags.width == 3
    Path("f/S3.npy").unlink()
    with pytest.raises(InputError, match="missing for 1 of 12"):
        load(columns=paths, features=features)


@LAYOUTS
@pytest.mark.parametrize("name", ["holdout", "held_out", "test_set", "testset"])
def test_other_names_of_the_test_side(layout, name):
    files(IDS)
    dataset = load(splits=layout(train=TRAIN, val=VAL, **{name: TEST}))
    assert dataset.given_folds[0][0].test.tolist() == [8, 9, 10, 11] and not dataset.scores_validation


@LAYOUTS
def test_holdout_gives_way_to_test(layout):
    files(IDS)
    assert load(splits=layout(train=TRAIN, test=TEST, holdout=VAL)).given_folds[0][0].test.tolist() == [8, 9, 10, 11]


@LAYOUTS
def test_val_is_not_scored_beside_an_unread_list_of_other_bags(layout):
    files(IDS)
    with pytest.raises(InputError, match=r"no side called test.*unseen"):
        load(splits=layout(train=TRAIN, val=VAL, unseen=TEST))


@LAYOUTS
def test_a_list_of_all_bags_is_no_test_side(layout):
    files(IDS)
    assert load(splits=layout(train=IDS[:2], val=VAL, everyone=IDS)).scores_validation


def test_cohorts_in_one_json_are_not_folds():
    files(IDS)
    first, second = {"train": IDS[:4], "test": IDS[4:6]}, {"train": IDS[6:10], "test": IDS[10:]}
    with pytest.raises(InputError, match="several splits or cohorts: 'LUAD', 'LUSC'"):
        load(splits=as_json(LUAD=first, LUSC=second))
    assert len(load(splits=as_json(fold_0=first, fold_1=second)).given_folds[0]) == 2


def test_a_file_of_a_longer_id_in_another_form_is_not_taken():
    files([*(f"{name}_HE" for name in IDS), "S7_2_HE"])
    with pytest.raises(InputError, match="'S7-2' is not 'S7_2_HE'"):
        load([*IDS, "S7-2"])
    dataset = load([*IDS, "S7-2"], drop_missing=True, accept=["unmatched-files", "short-ids"])
    assert list(dataset.slides[7]) == ["S7_HE"]


@pytest.mark.parametrize("rest", ["", "_HE"])
def test_a_slide_id_that_matches_unlike_the_others_is_a_doubt(rest):
    files([name + rest for name in [*IDS[:7], "S7-1234", "S7-5678", *IDS[8:]]])
    with pytest.raises(InputError, match=r"short-ids.*'S7' begins 'S7-1234"):
        load()
    assert len(load(column="case_id").slides[7]) == 2


def test_a_patient_takes_the_files_beside_that_of_their_own_name():
    files([*IDS, "S0-2"])
    assert list(load(column="case_id").slides[0]) == ["S0", "S0-2"]
    with pytest.raises(InputError, match=r"short-ids.*'S0' begins 'S0-2'"):
        load(column="case_id", bag_column="case_id")
    assert load().bags.sizes[0] == 2  # a slide's id means that slide alone


def test_a_patients_barcode_leaves_normal_tissue_out():
    files([*(f"{code}-01Z-00-DX1" for code in BARCODES), f"{BARCODES[0]}-11A-01-TS1"])
    dataset = load(BARCODES, "case_id")
    assert list(dataset.slides[0]) == [f"{BARCODES[0]}-01Z-00-DX1"]
    assert "1 slide of normal tissue" in methods(dataset) and "normal tissue" in dataset.describe()
    assert list(load([f"{BARCODES[0]}-11", *BARCODES[1:]]).slides[0]) == [f"{BARCODES[0]}-11A-01-TS1"]
    Path(f"f/{BARCODES[0]}-01Z-00-DX1.npy").unlink()
    with pytest.raises(InputError, match="normal-slides"):
        load(BARCODES, "case_id")


def test_rows_in_no_fold_are_not_used():
    files(IDS)
    splits = as_json(train=TRAIN, test=VAL)
    dataset = load(splits=splits)
    assert "12 rows listed, 8 used; left out: 4 in no fold of the split" in dataset.describe()
    assert methods(dataset) == "of 12 rows listed, we left out 4 in no fold of the split"
    pairs = {"case_id": [f"p{number // 2}" for number in range(12)], "label": np.arange(12) // 2 % 2}
    joined = load(columns=pairs, splits=splits, bag_per_group=True)
    assert "of 12 rows listed, we left out 4 in no fold" in methods(joined)


def test_slides_of_patients_who_stay_are_counted():
    files([f"{name}{slide}" for name in IDS for slide in "ab"][:-1])
    slides = [f"{name}{slide}" for name in [*IDS, "X"] for slide in "ab"]
    write("slides.csv", patient=[slide[:-1] for slide in slides], slide_id=slides)
    dataset = load(column="patient", slide_table="slides.csv", drop_missing=True)
    assert "slides left out besides: 2 of patients that the table lacks, 1 with no feature file" in dataset.describe()
    assert "left out 2 slides of patients that the table lacks and 1 slide with no feature" in methods(dataset)


def test_a_panel_leaves_out_only_missing_values():
    files(IDS)
    columns = {"A_mut": ["0", "1", "2", "amp"] * 3, "B_mut": ["0", "1", "2", ""] * 3}
    with pytest.raises(InputError, match=r"word-labels\] t.A_mut"):
        load(columns=columns, label_column="*_mut", folds=2)
    assert len(load(columns=columns, label_column="B_*", folds=2)) == 9
    assert len(load(columns=columns, label_column="A_*", folds=2, drop_unlabelled=True)) == 9


def test_a_sheet_ends_with_its_last_value():
    files(IDS)
    book = openpyxl.Workbook()
    for row in [("slide_id", "label"), *zip(IDS, [0, 1.0] * 6, strict=True)]:
        book.active.append(row)
    book.active["AMJ1048576"].font = openpyxl.styles.Font(bold=True)
    book.save("t.xlsx")
    assert load(datasets="t.xlsx").ids == tuple(IDS)
    book.active.cell(20000, 900).value = "x"
    book.save("t.xlsx")
    with pytest.raises(InputError, match="line 20000"):
        load(datasets="t.xlsx")


def test_numbers_that_punctuation_parts_are_no_near_match():
    slides = [f"P01-{number}" for number in range(12)]
    files(slides)
    splits = as_json(train=[*slides[1:8], "P10"], test=slides[8:])
    assert load(slides, splits=splits, drop_missing=True).unknown_in_split == 1
