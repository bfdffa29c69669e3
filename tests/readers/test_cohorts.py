"""Joining a table to its files, choosing its rows, and the account of them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from mil_bench import load_dataset
from mil_bench.common.errors import InputError
from mil_bench.data.dataset import RowCount
from mil_bench.data.loading import open_dataset, with_external
from mil_bench.settings.reading import ReadOptions

BAGS = np.random.default_rng(0).normal(size=(12, 2, 3)).astype(np.float32)
IDS = [f"s{number}" for number in range(12)]
PATIENTS = [f"p{number}" for number in range(12)]
BARCODES = [f"TCGA-ZZ-{9000 + number}" for number in range(12)]


def folder(name, stems):
    Path(name).mkdir()
    for stem, bag in zip(stems, BAGS, strict=False):
        if stem:
            np.save(f"{name}/{stem}.npy", bag)
    return name


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder("features", IDS)


def table(name="t.csv", rows=slice(None), **columns):
    columns = {"case_id": PATIENTS, "slide_id": IDS, "label": [0, 1] * 6, **columns}
    frame = pd.DataFrame({key: value for key, value in columns.items() if value is not None})
    frame.iloc[rows].to_csv(name, index=False)
    return name


def read(name, labelled=True, **options):
    return open_dataset(name, None, ReadOptions(**{"features": "features", **options}), labelled=labelled)


@pytest.mark.parametrize(
    ("columns", "ending"),
    [
        ({"slide_id": [f"{code}-01Z-00-DX1" for code in BARCODES]}, "-01Z-00-DX1.AB12"),
        ({"slide_id": [f"{code}-01" for code in BARCODES]}, "-01Z-00-DX1.AB12"),
        ({"slide_id": None, "submitter_id": BARCODES}, "-01Z-00-DX1.AB12"),
        ({"slide_id": [f"{code}.svs" for code in BARCODES]}, ".tif"),
    ],
)
def test_an_id_finds_the_files_that_it_begins(columns, ending):
    dataset = read(table(**columns), features=folder("long", [code + ending for code in BARCODES]))
    assert np.array_equal(list(dataset.bags), BAGS)


def test_a_patient_takes_all_their_slides_in_a_table_with_no_header():
    Path("t.csv").write_text("p1,A\np10,B\n")
    dataset = read("t.csv", features=folder("long", ["p1_a", "p10_a", "p1_b", "p100"]))
    assert dataset.slides == ({"p1_a": 2, "p1_b": 2}, {"p10_a": 2})
    assert np.array_equal(dataset.bags[0], np.vstack(BAGS[[0, 2]]))


def test_an_id_never_takes_the_file_of_another_row():
    Path("features/s1.npy").rename("features/s1-b.npy")
    Path("t.csv").write_text("slide,label,site\ns0,0,a\ns1,1,a\ns1-b,0,b\ns2,1,a\n")
    with pytest.raises(InputError, match=r"1 of 3 bags: 's1'\..*--drop-missing"):
        read("t.csv", where=["site=a"])


def test_a_patient_does_not_overrule_a_column_of_slides():
    scans = [f"{patient}_he" for patient in PATIENTS]
    folder("long", scans)
    with pytest.raises(InputError, match="'scan' names slides"):
        read(table(slide_id=None, scan=scans), features="long")
    with pytest.raises(InputError, match="no feature file"):
        read(table(slide_id=scans), features="long", bag_column="case_id")


def test_every_row_is_accounted_for():
    for name in ("s0", "s4"):
        Path(f"features/{name}.npy").unlink()
    np.save("features/s5.npy", np.zeros((0, 3)))
    labels = ["", "c", "c", "", *"abababab"]
    table(rows=[*range(12), 11], label=labels, site=["x"] + ["y", "Z"] * 5 + ["y"])
    dataset = read("t.csv", where=["Site=y,z"], classes="b,a", drop_missing=True, drop_empty=True)
    left_out = {"with site other than y or z": 1, "repeating an earlier row": 1, "of another class": 2}
    left_out |= {"with no feature file": 1, "with no label": 1, "with an empty feature file": 1}
    assert dataset.rows == RowCount("rows", 13, left_out) and "13 rows listed, 6 used" in dataset.describe()
    assert np.array_equal(list(dataset.bags), BAGS[6:]) and dataset.labels.tolist() == [1, 0] * 3
    assert set(dataset.dropped) == {*IDS[:6], *PATIENTS[:6]}
    assert dataset.order_given and dataset.positive_known


def test_a_patient_with_a_slide_left_is_not_dropped():
    Path("features/s0.npy").unlink()
    dataset = read(table(case_id=[f"p{number // 2}" for number in range(12)]), drop_missing=True)
    assert dataset.dropped == ("s0",)


def test_files_named_in_another_form_are_not_dropped():
    table(slide_id=["s00", *IDS[1:]])
    with pytest.raises(InputError, match="'s00' is not 's0'") as refusal:
        read("t.csv")
    assert "--drop-missing" not in str(refusal.value)
    with pytest.raises(InputError, match="unmatched-files"):
        load_dataset("t.csv", features="features", drop_missing=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": ["organ=lung"]}, "no column 'organ'.*'site'"),
        ({"where": ["site=lung,skin"]}, "has no 'skin'.*It has 'colon', 'lung'"),
        ({"where": ["site=lung", "site=colon"]}, "no bag left"),
        ({"classes": "0,2"}, "has no '2'.*It has '0', '1'"),
        ({"classes": "1,1.0"}, "two or more different"),
        ({"classes": "0,1", "task": "regression"}, "for classification"),
        ({"features": ".", "drop_missing": True}, "12 of 12 bags"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        read(table(site=["lung"] * 6 + ["colon"] * 6), **options)


def test_a_named_dataset_refuses_a_choice():
    with pytest.raises(InputError, match="rows of a file"):
        load_dataset("digits", classes="0,1")


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["low", "mid", "high"], {"classes": "low,mid,high"}, ("low", "mid", "high")),
        (["tumor", "normal", "x"], {"classes": "Tumor,Normal"}, ("normal", "tumor")),
        (["a", "b", "c"], {"classes": "a,b", "positive_class": "a"}, ("b", "a")),
        (["Duct, NOS", "Duct", "Lobular"], {"classes": "Lobular,Duct, NOS"}, ("Lobular", "Duct, NOS")),
        (["N0", "N1", "NX"], {"drop_unlabelled": True}, ("N0", "N1")),
        (["N0", "N1", "NX"], {"classes": "NX,N0,N1"}, ("NX", "N0", "N1")),
        (["TX", "CA", "NY"], {"drop_unlabelled": True}, ("CA", "NY", "TX")),
    ],
)
def test_classes(labels, options, classes):
    dataset = load_dataset(table(label=labels * 4), features="features", **options)
    assert dataset.classes == classes
    assert [classes[label] for label in dataset.labels] == [label for label in labels * 4 if label in classes]


def test_a_stage_that_was_not_assessed_stops():
    with pytest.raises(InputError, match=r"(?s)word-labels.*'MX'.*--drop-unlabelled"):
        load_dataset(table(label=["M0", "M1", "MX"] * 4), features="features")


def test_new_bags_take_the_same_choice():
    options = ReadOptions(features="features", where=["site=a"], classes="y,x")
    dataset = open_dataset(table(rows=slice(8), label=["x", "y"] * 6, site="a"), None, options)
    other = table("other.csv", rows=slice(8, None), label=["x", "z", "", "x"] * 3)
    external = with_external(dataset, other, None, options).external
    assert (external.ids, external.labels.tolist()) == (("s8", "s11"), [1, 1])
    assert "--where site=a is skipped" in external.describe()
    assert open_dataset(other, None, options, labelled=False).ids == ("s8", "s10", "s11")


def test_columns_of_a_choice_or_a_panel_are_no_features():
    frame = pd.DataFrame(BAGS.reshape(24, 3), columns=list("abc")).assign(bag=np.repeat(IDS, 2))
    frame.assign(label=[0.0, 0.0, 1.0, 1.0] * 6, kras=0.0, batch=[3] * 3 + [1, 2] * 10 + [1]).to_csv("t.csv")
    dataset = read("t.csv", features=None, where=["batch=1,2"], other_labels=("kras",))
    assert dataset.feature_names == ("a", "b", "c") and dataset.bags.sizes.tolist() == [1] + [2] * 10
    assert dataset.rows == RowCount("bags", 12, {"with batch other than 1 or 2": 1})


def test_classes_of_a_matlab_file():
    cells = np.empty((12, 2), object)
    for number, bag in enumerate(BAGS):
        cells[number] = bag, number % 3
    savemat("t.mat", {"data": cells})
    dataset = load_dataset("t.mat", classes="2,0")
    assert dataset.labels.tolist() == [1, 0] * 4 and dataset.rows.left_out == {"of another class": 4}
    cells[3, 0] = cells[7, 0] = BAGS[0] * np.nan
    savemat("t.mat", {"data": cells})
    with pytest.raises(InputError, match="2 bags have faults: '3', '7'"):
        load_dataset("t.mat")


def test_encoders_get_the_same_slides():
    stems = [f"p{number // 2}_{number % 2}" for number in range(12)]
    folders = [folder("uni", ["", *stems[1:]]), folder("conch", [*stems[:2], "", "", *stems[4:]])]
    np.save("conch/p5_1.npy", np.zeros((0, 3)))
    table(rows=slice(6), slide_id=None)
    datasets = []
    for own, other in (folders, folders[::-1]):
        with pytest.raises(InputError, match="2 of 6 bags: 'p0_0', 'p1_0', 'p1_1'"):
            read("t.csv", features=own, other_features=(other,))
        datasets.append(read("t.csv", features=own, other_features=(other,), drop_missing=True, drop_empty=True))
    first, second = datasets
    assert (first.fingerprint, first.slides, first.rows) == (second.fingerprint, second.slides, second.rows)
    assert set(first.dropped) == {"p1", "p0_0", "p1_0", "p1_1", "p5_1"}


def test_a_path_does_not_lead_to_another_encoder():
    table(path=[f"features/{name}.npy" for name in IDS])
    dataset = read("t.csv", features=folder("conch", IDS[::-1]), other_features=("features",))
    assert np.array_equal(list(dataset.bags), BAGS[::-1])


def test_cbioportal():
    head = '#Patient ID\t"Status\tMonths\n#STRING\tSTRING\tNUMBER\n#1\t1\t1\nPATIENT_ID\tOS_STATUS\tOS_MONTHS\n'
    rows = [f"{name}\t{['0:LIVING', '1:DECEASED'][at % 2]}\t{at}.5\n" for at, name in enumerate(PATIENTS)]
    Path("clinical.txt").write_text("An export\n" + head + "".join(rows))
    slides = table(label=None)
    dataset = read("clinical.txt", slide_table=slides, time_column="OS_MONTHS", event_column="OS_STATUS")
    assert dataset.labels.tolist() == [[at + 0.5, at % 2] for at in range(12)]
    assert read("clinical.txt", slide_table=slides, label_column="OS_STATUS").positive_known


def test_gdc_has_a_row_for_each_treatment():
    rows = [f"uuid{at},p{at},{at % 2},{what}\n" for at in range(7) for what in ("Drug", "Radiation")]
    Path("clinical.csv").write_text("case_id,case_submitter_id,label,treatment\n" + "".join(rows))
    slides = table(label=None, case_id=[f"p{at // 2}" for at in range(10)] + ["p5", "stranger"])
    dataset = read("clinical.csv", slide_table=slides)
    assert dataset.labels.tolist() == [at // 2 % 2 for at in range(11)]
    assert dataset.rows == RowCount("rows", 14, {"with no slide": 2, "repeating an earlier row": 6})
    assert dataset.groups[0] == "p0"
    assert {"p6", "stranger", "s11"} <= set(dataset.dropped)


def test_repeated_rows_must_agree_on_their_side():
    Path("t.csv").write_text("slide,label,split\ns0,0,train\ns1,1,test\ns0,0,test\n")
    with pytest.raises(InputError, match="listed again on line 4"):
        read("t.csv")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"days": [-7, 1, 2] * 4}, "negative. There are 4 such rows: lines 2, 5, 8, 11.*'s0', 's3', 's6', 's9'"),
        ({"days": ["1", "2 or 3", "4"] * 4}, "4 such rows"),
        ({"dead": [0, 2, 3] * 4}, "'2', '3' does not say.*8 such rows"),
        ({"case_id": ["", "", *PATIENTS[2:]]}, "group is missing.*2 such rows"),
    ],
)
def test_a_refusal_counts_all_offenders(columns, message):
    with pytest.raises(InputError, match=message):
        read(table(**{"days": 5, "dead": [0, 1] * 6, **columns}), time_column="days", event_column="dead")
