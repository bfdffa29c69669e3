"""Published layouts of a split, on twelve patients p00 to p11 who have the slides s00 to s11."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mil_bench
from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.doubts import doubts_of
from mil_bench.data.patients import bag_per_group
from mil_bench.data.readers.splits import with_given_folds
from mil_bench.settings.reading import ReadOptions

SLIDES, PATIENTS = (tuple(f"{letter}{number:02}" for number in range(12)) for letter in "sp")
BAGS = MemoryBags(np.random.default_rng(0).normal(size=(12, 2, 3)))
COHORT = Dataset("cohort", BAGS, np.arange(12) % 2, ("0", "1"), SLIDES, PATIENTS)
FIXED = {"train": [0, 1, 2, 3, 4, 5], "val": [6, 7], "test": [8, 9, 10, 11]}
OTHER = {"train": [2, 3, 4, 5, 6, 7], "val": [0, 1], "test": [8, 9, 10, 11]}
CROSS = [
    {"train": [bag for bag in range(12) if bag // 4 != fold], "test": list(range(4 * fold, 4 * fold + 4))}
    for fold in range(3)
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, dataset=COHORT, **options):
    return with_given_folds(dataset, Path(path), ReadOptions(**options))


def sides(dataset):
    (folds,) = dataset.given_folds
    found = [{"train": fold.train, "val": fold.validation, "test": fold.test} for fold in folds]
    return [{side: bags.tolist() for side, bags in fold.items() if len(bags)} for fold in found]


def lists(fold, names=SLIDES, suffix=""):
    return {side + suffix: [names[bag] for bag in bags] for side, bags in fold.items()}


def write(path, columns, **keywords):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({name: pd.Series(cells) for name, cells in columns.items()}).to_csv(path, **keywords)
    return path


def write_sides(pattern, fold):
    for side, bags in fold.items():
        columns = {"case_id": np.take(PATIENTS, bags), "slide_id": np.take(SLIDES, bags), "label": 0}
        write(pattern.format(side), columns, index=False)


def write_train_and_val(folder, index=True, **more):
    for number, fold in enumerate(CROSS):
        names = lists(fold, PATIENTS)
        write(f"{folder}/splits_{number}.csv", {"train": names["train"], "val": names["test"], **more}, index=index)
    return folder


def test_with_no_test_side_val_is_scored():
    columns = {f"Fold {fold}": np.where(np.arange(12) // 4 == fold, "val", "train") for fold in range(3)}
    for path in (
        write_train_and_val("mcat"),
        write_train_and_val("no-index", index=False),
        write_train_and_val("blank", test=[]),
        write("gpfm.csv", {"case_id": PATIENTS, **columns}),
    ):
        dataset = read(path)
        assert sides(dataset) == CROSS and dataset.scores_validation and "chooses nothing" in dataset.describe()
    assert not read(write("whole.csv", lists(FIXED))).scores_validation


def test_the_labels_of_a_scored_val_side_move_no_prediction():
    path = write("split.csv", lists({"train": range(8), "val": range(8, 12)}))
    flipped = replace(COHORT, name="flipped", labels=np.where(np.arange(12) < 8, COHORT.labels, 1 - COHORT.labels))
    first, second = mil_bench.run([COHORT, flipped], "meanmil", splits=path, select="val", epochs=3, reports=None)
    assert first.test == list(SLIDES[8:]) and set(first.validation) < set(SLIDES[:8])
    assert first.probabilities == second.probabilities and first.design["scores_validation"]


def test_val_never_stands_in_for_a_test_side_that_exists():
    path = write("split.csv", lists(FIXED, (*SLIDES[:8], *"wxyz")))
    with pytest.raises(InputError, match="has no test bag"):
        read(path, drop_missing=True)
    write("mcat/splits_3.csv", lists(FIXED))
    with pytest.raises(InputError, match="fold 0 of repeat 0 has no test bag"):
        read(write_train_and_val("mcat"))


@pytest.mark.parametrize("pattern", ["d/{{}}_{}.csv", "d/cohort_k={}/{{}}.csv", "d/Fold{}-{{}}.csv.gz"])
def test_a_file_for_each_side(pattern):
    write_sides(pattern.format(10), OTHER)
    write_sides(pattern.format(2), FIXED)
    write("d/slides.csv", {"slide_id": SLIDES})
    assert sides(read("d")) == [FIXED, OTHER]


@pytest.mark.parametrize("keywords", [{"index": False, "header": False}, {}])
def test_sides_with_no_named_column(keywords):
    for side, names in lists(FIXED).items():
        write(f"d/{side}.txt", {0: names}, **keywords)
    assert sides(read("d")) == [FIXED]


@pytest.mark.parametrize("pattern", ["d/{{}}_{}.csv", "d/fold{}/{{}}.csv"])
def test_one_test_file_serves_every_fold(pattern):
    for number, fold in enumerate((FIXED, OTHER)):
        write_sides(pattern.format(number), {side: fold[side] for side in ("train", "val")})
    write_sides("d/{}.csv", {"test": FIXED["test"]})
    assert sides(read("d")) == [FIXED, OTHER]


def test_several_files_for_one_side():
    write_sides("d/{}.csv", {**FIXED, "test_cptac": [0]})
    dataset = read("d")
    assert sides(dataset) == [FIXED] and "not part of the split: 'test_cptac.csv'" in dataset.notes
    Path("d/test.csv").rename("d/test_tcga.csv")
    with pytest.raises(InputError, match="could each be the test side"):
        read("d")


def test_folders_that_are_not_one_split():
    write_sides("cohorts/lung_k=0/{}.csv", FIXED)
    write_sides("cohorts/breast_k=1/{}.csv", OTHER)
    write_train_and_val("shares/task_50")
    write_train_and_val("shares/task_100")
    for folder in ("cohorts", "shares"):
        with pytest.raises(InputError, match="Give one of them"):
            read(folder)
    with pytest.raises(InputError, match="holds no split"):
        read(".")


def test_json_and_npz():
    Path("acmil").mkdir()
    for number, fold in enumerate((FIXED, OTHER), 1):
        Path(f"acmil/split_{number}.json").write_text(json.dumps(lists(fold, suffix="_names")), encoding="utf-8-sig")
        np.savez(f"cohort-fold{number}.npz", **lists(fold, PATIENTS, "_patients"))
    assert sides(read("acmil")) == sides(read(".")) == [FIXED, OTHER]
    Path("stamp.json").write_text(json.dumps({"splits": [lists(fold, PATIENTS, "_patients") for fold in CROSS]}))
    assert sides(read("stamp.json")) == CROSS
    inner = {
        f"fold_{number}": lists({"train": fold["train"], "val": fold["val"]})
        for number, fold in {10: OTHER, 9: FIXED}.items()
    }
    Path("nested.json").write_text(json.dumps({"test": SLIDES[8:], **inner}))
    assert sides(read("nested.json")) == [FIXED, OTHER]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"train": ["s00"', "cannot be read as a file of splits"),
        ("[" * 100_000, "cannot be read as a file of splits"),
        ('{"s00": "train"}', "holds no split"),
        ('{"train": 0.8, "test": 0.2}', "'train' of fold 0 is not a list of ids"),
        ('{"train": [], "test": []}', "is empty"),
    ],
    ids=["cut", "deep", "by id", "shares", "empty"],
)
def test_bad_json(text, message):
    Path("split.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read("split.json")


def test_objects_in_an_npz_are_never_unpickled():
    np.savez("split.npz", train=np.array(SLIDES[:8], object), test=SLIDES[8:])
    with pytest.raises(InputError, match="Save each side's ids as text"):
        read("split.npz")


def test_names_that_the_table_lacks_are_counted_over_all_folds():
    for number, strangers in enumerate((["x", "y"], ["y", "z", "gone"])):
        write(f"d/splits_{number}.csv", {"train": [*SLIDES[:6], *strangers], "test": SLIDES[8:]})
    cohort = replace(COHORT, dropped=("gone.svs",))
    with pytest.raises(InputError, match=r"lacks 3 of the names in its split: 'x', 'y', 'z'.*--drop-missing"):
        read("d", cohort)
    dataset = read("d", cohort, drop_missing=True)
    assert dataset.unknown_in_split == 3 and sides(dataset) == [{"train": FIXED["train"], "test": FIXED["test"]}] * 2
    assert "lacks them: 3" in dataset.describe() and "2 of 12 bags are in no fold: 's06', 's07'" in dataset.notes


@pytest.mark.parametrize(
    ("names", "message"), [(("S00", *SLIDES[1:]), "must match exactly"), ("abcdefghijkl", "Is this its split")]
)
def test_drop_missing_hides_no_mistake(names, message):
    with pytest.raises(InputError, match=message):
        read(write("split.csv", lists(FIXED, names)), drop_missing=True)


def test_a_patient_who_lost_a_slide_keeps_the_others():
    cohort = replace(COHORT, dropped=("s12", "p00", "s13", "p13"))
    path = write("split.csv", lists({**FIXED, "val": [6, 7, 12]}, (*PATIENTS, "p13")))
    assert sides(read(path, cohort)) == [FIXED]


def test_numbered_slides_are_not_taken_for_numbered_patients():
    slides, patients = (tuple(str(number) for number in numbers) for numbers in (range(1, 13), range(12)))
    cohort = replace(COHORT, ids=slides, groups=patients, dropped=("0",))
    path = write("split.csv", {"train": range(1, 7), "val": [7, 8], "test": [9, 10, 11, 12, 0]})
    assert "7.0" in Path(path).read_text() and sides(read(path, cohort)) == [FIXED]
    Path("split.json").write_text(json.dumps(lists(FIXED, range(12), "_patients")))
    assert sides(read("split.json", cohort)) == [FIXED]


def test_slides_name_bags_that_are_patients():
    write_sides("d/{}.csv", FIXED)
    for cohort in (bag_per_group(COHORT), replace(COHORT, ids=PATIENTS, groups=None)):
        assert sides(read("d", cohort)) == [FIXED]
    barcodes = tuple(f"TCGA-AA-00{number:02}" for number in range(12))
    slides = tuple(f"{barcode}-01Z-00-DX1" for barcode in barcodes)
    assert sides(read(write("slides.csv", lists(FIXED, slides)), replace(COHORT, ids=barcodes, groups=None))) == [FIXED]
    assert sides(read(write("cases.csv", lists(FIXED, barcodes)), replace(COHORT, ids=slides))) == [FIXED]
    assert sides(read("slides.csv", replace(COHORT, ids=tuple(f"{slide}.a1b2.svs" for slide in slides)))) == [FIXED]


def test_a_patient_on_two_sides():
    write_sides("d/{}.csv", FIXED)
    cohort = replace(COHORT, groups=(*PATIENTS[:10], "p00", "p01"))
    assert [doubt.name for doubt in doubts_of(read("d", cohort))] == ["shared-groups"]
    with pytest.raises(InputError, match=r"'p00' is in train, and already in test on line 4 of test.csv.*two: 2"):
        read("d", bag_per_group(cohort))


def test_a_fold_column_beside_sides_numbers_folds_only_if_it_lists_bags_anew():
    words = np.repeat(["train", "val", "test"], [6, 2, 4])
    columns = {"bag_name": np.repeat(SLIDES, 2), "split": words.repeat(2), "fold": np.arange(24) // 2 % 2}
    assert sides(read(write("instances.csv", columns))) == [FIXED]
    assert sides(read(write("long.csv", {**columns, "fold": np.arange(24) % 2}))) == [FIXED, FIXED]
