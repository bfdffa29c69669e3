import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mil_bench.common.errors import InputError
from mil_bench.data.readers import checks, read_file
from mil_bench.settings.reading import ReadOptions

EXAMPLES = Path(__file__).parents[2] / "datasets" / "examples"
CLEAN = "bag,label,a,b\n007,tumor,0.5,-2\n7,normal,1.25,3000.5\n007,tumor,4,0\n"
BODY = CLEAN.partition("\n")[2]
BAGS = [[[0.5, -2], [4, 0]], [[1.25, 3000.5]]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADERLESS = "tumor,007,0.5,-2\nnormal,7,1.25,3000.5\ntumor,007,4,0\n"


def values(dataset):
    return [bag.tolist() for bag in dataset.bags]


def with_column(name, *cells):
    return "".join(f"{line},{cell}\n" for line, cell in zip(CLEAN.splitlines(), [name, *cells], strict=True))


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "thousands points": GERMAN.replace("3000,5", "3.000,5"),
    "thousands commas": CLEAN.replace("3000.5", '"3,000.5"'),
    "typographic minus": CLEAN.replace("-2", "−2"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "separator line": "sep=;\n" + GERMAN,
    "titles with commas": "Bag, label and features\nMarch, 2025\n\n" + GERMAN,
    "padded title": "Slide,,,\n,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "other names": " Bag ID ,CLASS,a,b\n" + BODY,
    "spaces": CLEAN.replace(",", " , ").replace("tumor", '"tumor"'),
    "label case": CLEAN.replace("tumor,4", "Tumor,4"),
    "joined files": CLEAN.replace("7,normal", "\ufeffbag,label,a,b\n7,normal"),
    "pandas index": "".join(f"{n},{line}\n" for n, line in zip(["", 0, 1, 2], CLEAN.splitlines(), strict=True)),
    "pandas index read back": with_column("Unnamed: 0", 5, 3, 9),
    "instance ids": with_column("instance_id", 0, 1, 2),
    "second label": with_column("target", 1, 0, 1),
    "remarks": with_column("remarks", "", "seen; blurred", ""),
    "headerless": HEADERLESS,
    "headerless with a title": "My export\n" + HEADERLESS.replace(",", ";").replace(".", ","),
    "headerless from pandas": ",0,1,2,3\n" + "".join(f"{n},{row}\n" for n, row in enumerate(HEADERLESS.split())),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(read_text, form):
    dataset = read_text(FORMS[form])
    assert (dataset.name, dataset.ids, dataset.classes) == ("cohort", ("007", "7"), ("normal", "tumor"))
    assert dataset.labels.tolist() == [1, 0]
    assert values(dataset) == BAGS


REFUSED = [
    (CLEAN.replace("1.25", "nan"), "line 3, column 'a': the value is NaN"),
    (CLEAN.replace("1.25", "-inf"), "line 3, column 'a': the value is infinite"),
    (CLEAN.replace("1.25", "1e39"), "line 3, column 'a': 1e.39 is too large for float32"),
    ("Title\n\n" + CLEAN.replace("1.25", ""), "line 5, column 'a': '' is a missing value"),
    (CLEAN.replace("0.5,", "high,"), "line 2, column 'a': 'high' is not a finite number"),
    (with_column("c", "NA", "NA", "NA"), "line 2, column 'c': 'NA' is a missing value"),
    (with_column("c", "5%", "6%", "7%"), "'5%' is not a finite number.*--ignore-columns"),
    (CLEAN.replace("tumor,4", "normal,4"), "line 2: bag '007' has two labels: 'tumor' here, and 'normal' on line 4"),
    (with_column("case_id", "p", "q", "q"), "bag '007' has two groups: 'p' here, and 'q' on line 4"),
    (with_column("case_id", "p", "NA", "p"), "line 3, column 'case_id': the group is missing"),
    (with_column("case_id", "p1", "P1", "p1"), "'P1' and 'p1' may be one group"),
    (with_column("case_id", "1", "1.0", "1"), "'1.0' and '1' may be one group"),
    (with_column("case_id,patient_id", "a,p", "b,p", "a,p"), "could each be the group.*--group-column"),
    (with_column("Label", "x", "x", "x"), "could each be the label"),
    (CLEAN.replace("normal", "tumor"), "single class"),
    (CLEAN.replace("normal", ""), "line 3: bag '7' has no label"),
    (CLEAN.replace("normal", "0.25"), "bag '7' has the label 0.25.*continuous"),
    ("bag,label,a\n" + "".join(f"b{n},{40 + n},1\n" for n in range(20)), "20 different labels.*continuous"),
    (CLEAN.replace("\n7,", "\n,"), "line 3, column 'bag': the bag is missing"),
    (CLEAN.replace("007", "1.23E+15"), "a spreadsheet has rounded"),
    (CLEAN.replace(",3000.5", ""), "line 3 has 3 cells, but line 1 has 4"),
    (CLEAN.replace("1.25", "1,25"), "line 3 has 5 cells"),
    (with_column("remarks", '"open', "b", "c"), "line 2.*quotation mark"),
    (GERMAN.replace("1,25", "1.25"), "decimal comma, but.*line 3.*decimal point"),
    (GERMAN.replace("3000,5", "3.000"), "line 3, column 'b': '3.000'.*--decimal"),
    (CLEAN.replace("3000.5", '"3,000"'), "'3,000'.*--decimal"),
    (CLEAN.replace("bag", "molecule"), "no bag column.*--bag-column.*'molecule'"),
    (CLEAN.replace("label", "outcome"), "no label column.*--label-column"),
    ("y,molecule,400,410\n" + HEADERLESS, "line 1 looks like a header"),
    ("0,1,2,3\n" + HEADERLESS, "line 1 could be data or the numbers of the columns"),
    ("1,b0,,\n1,b1,2,3\n0,b2,4,5\n", "line 1, column 'column 3': '' is a missing value"),
    (BODY + CLEAN, "line 1 looks like data, but stands above the header"),
    ("slide_id,label,age\na,0,61\nb,1,70\n", "one row for each slide.*--features"),
    ("bag,label\na,0\nb,1\n", "no features.*--features"),
    ("bag,label,a\n", "no rows"),
    ("\n\n", "is empty"),
    (CLEAN.encode("utf-16-le"), "not UTF-8.*--encoding"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_refusals_name_the_file_and_the_cause(read_text, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_text(content)
    assert "cohort.csv" in str(error.value)


def test_flags_settle_what_is_ambiguous(read_text):
    text = "Größe;y;mol;who;junk\n1.250;a;m1;p;1\n2;a;m1;p;2\n3;b;m2;q;3\n".encode("cp1252")
    flags = {"bag_column": "MOL", "label_column": "y", "group_column": "who", "ignore_columns": "junk"}
    comma = read_text(text, encoding="cp1252", decimal="comma", positive_class="A", **flags)
    assert (values(comma), comma.groups, comma.classes) == ([[[1250], [2]], [[3]]], ("p", "q"), ("b", "a"))
    assert "ignored columns: 'junk'" in comma.notes
    assert values(read_text(text, encoding="cp1252", decimal="point", **flags))[0] == [[1.25], [2]]


@pytest.mark.parametrize(
    "flag", ["bag_column", "label_column", "group_column", "ignore_columns", "positive_class", "decimal", "encoding"]
)
def test_a_mistyped_flag_is_refused(read_text, flag):
    with pytest.raises(InputError, match=f"--{flag.replace('_', '-')}") as error:
        read_text(CLEAN, **{flag: "typo"})
    assert "typo" in str(error.value)


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["+1", "-1", "1.0"], ("-1", "1")),
        (["10", "2", "1"], ("1", "2", "10")),
        (["TRUE", "FALSE"], ("FALSE", "TRUE")),
        (["Yes", "no"], ("no", "Yes")),
        (["case", "control"], ("control", "case")),
        (["musk", "non-musk"], ("non-musk", "musk")),
        (["none", "mild", "severe"], ("mild", "none", "severe")),
        (["bénin", "be\u0301nin", "bénin", "bénin.", "malin"], ("bénin", "malin")),
    ],
)
def test_class_order_is_independent_of_row_order(read_text, written, classes):
    rows = [f"b{n},{label},1\n" for n, label in enumerate(written)]
    forward, backward = (read_text("bag,label,a\n" + "".join(order)) for order in (rows, rows[::-1]))
    assert forward.classes == backward.classes == classes
    assert forward.labels.tolist() == backward.labels.tolist()[::-1]


def test_new_bags_need_no_labels(read_text):
    bare = read_text("bag,a\nx,1\ny,2\nx,3\n", labelled=False, label_column="outcome")
    assert (bare.labels.tolist(), bare.classes, values(bare)) == ([-1, -1], (), [[[1], [3]], [[2]]])
    partly = read_text(CLEAN.replace("normal", ""), labelled=False)
    assert (partly.labels.tolist(), partly.classes) == ([0, -1], ("tumor",))


def test_groups_instance_labels_and_coordinates_are_never_features(read_text):
    dataset = read_text(with_column("Patient ID,instance_label,coord_x,coord_y", "01,0,1,2", "02,0,3,4", "01,1,5,6"))
    assert (values(dataset), dataset.groups) == (BAGS, ("01", "02"))
    assert [bag.tolist() for bag in dataset.instance_labels] == [[False, True], [False]]
    assert dataset.coordinates[0].tolist() == [[1, 2], [5, 6]]
    assert read_text(with_column("instance_label", 1, 0, 1)).instance_labels is None  # copies of the bags' labels


def test_parquet_columns_and_vectors(read_text, tmp_path):
    frame = pd.DataFrame({"bag": ["007", "7", "007"], "label": pd.Categorical(["tumor", "normal", "tumor"])}, [8, 2, 5])
    wide, nested = (
        frame.assign(a=[0.5, 1.25, 4], b=[-2, 3000.5, 0]),
        frame.assign(v=[[0.5, -2], [1.25, 3000.5], [4, 0]]),
    )
    for form in (wide, nested):
        assert read_text(form.to_parquet(), "t.parquet").fingerprint == read_text(CLEAN).fingerprint
    with pytest.raises(InputError, match="row 2, column 'a': the value is NaN"):
        read_text(wide.assign(a=[1, None, 2]).to_parquet(), "t.parquet")
    with pytest.raises(InputError, match="row 3: 'v' has 1 values"):
        read_text(frame.assign(v=[[1, 2], [3, 4], [5]]).to_parquet(), "t.parquet")


@pytest.mark.parametrize(
    ("name", "message"), [("t.parquet", "as Parquet"), ("t.mat", "as a MATLAB"), ("t.xls", "CSV"), ("t.doc", "format")]
)
def test_other_files_are_refused(read_text, name, message):
    with pytest.raises(InputError, match=message):
        read_text(CLEAN * 5, name)


@pytest.mark.parametrize("limit", ["bags", "classes", "features", "instances in a bag", "bytes in a dataset file"])
def test_limits(read_text, monkeypatch, limit):
    monkeypatch.setitem(checks.LIMITS, limit, 1)
    with pytest.raises(InputError, match=f"{limit} is past the limit of 1"):
        read_text(CLEAN)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.floats(width=32, allow_nan=False, allow_infinity=False)), max_size=12),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), ("|", ".")]),
    st.booleans(),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, rows, marks, index):
    frame = pd.DataFrame([(0, 0.5), (1, 0.5), *rows], columns=["bag", "value"])
    frame = frame.assign(label=frame.bag % 2, bag=[f'0{bag}, "x";' for bag in frame.bag])
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=index)
    dataset = read_file(path, ReadOptions())
    expected = {name: [[value] for value in part.value] for name, part in frame.groupby("bag")}
    assert dict(zip(dataset.ids, values(dataset), strict=True)) == expected


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from([CLEAN, GERMAN, HEADERLESS]), st.integers(0, 70), st.integers(0, 30), st.text(',;"\n\t 1.e-x'))
def test_a_damaged_table_is_read_or_refused(tmp_path_factory, text, start, length, insert):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text[:start] + insert + text[start + length :])
    try:
        dataset = read_file(path, ReadOptions())
    except InputError as error:
        assert "damaged.csv" in str(error)
    else:
        assert all(len(bag) and np.isfinite(bag).all() for bag in dataset.bags)


def test_the_example_is_read_without_torch():
    code = (
        "import sys, mil_bench; data = mil_bench.load_dataset(sys.argv[1]);"
        "print(len(data), data.bags.width, len(set(data.groups)), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, str(EXAMPLES / "example_instances.csv")]
    assert subprocess.check_output(command, cwd=EXAMPLES.parents[1], text=True).split() == ["40", "4", "20", "False"]
