"""Files with one right reading get it, and those that would lose rows or invert an outcome stop."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mil_bench import InputError
from tests.doubts.files import DEAD, IDS, ODD, SIDES, feature_files, instances, read, stopped, table

PATIENTS = [f"p{index:02}" for index in range(12)]
MONTHS = np.arange(12) + 3.5


@pytest.mark.parametrize(
    ("form", "mark"),
    [("{}", ";"), ("{}.svs", " ; "), ("/far/pt_files/{}.npy", ";"), ("/far/{}.npy", ","), ("{}.npy", " ")],
)
@pytest.mark.parametrize("column", ["slide_id", "path"])
def test_a_cell_lists_slides(form, mark, column):
    slides = [[name + part for part in "abc"[: 1 + index % 3]] for index, name in enumerate(IDS)]
    bags = feature_files([name for own in slides for name in own])
    cells = [mark.join(map(form.format, own)) for own in slides]
    table(case_id=PATIENTS, months=MONTHS, dead=DEAD, label=ODD, split=SIDES, **{column: cells})
    for options in ({}, {"time_column": "months", "event_column": "dead"}):
        dataset = read("slides.csv", **options)
        assert dataset.bags.sizes.tolist() == [2, 4, 6] * 4 and [list(own) for own in dataset.slides] == slides
        assert np.array_equal(np.vstack(list(dataset.bags)), np.vstack(bags))
        assert dataset.given_folds[0][0].test.tolist() == [8, 9, 10, 11]


def test_a_listed_slide_that_is_missing_or_empty_is_not_passed_over():
    feature_files()
    table(slide_id=[*IDS[:-2], "s10;lost;s11"], label=ODD[:-1])
    with pytest.raises(InputError, match="1 of 11 bags: 'lost'"):
        read("slides.csv")
    np.save("features/lost.npy", np.zeros((0, 3)))
    dataset = read("slides.csv", drop_empty=True)
    assert dataset.slides[-1] == {"s10": 2, "s11": 2} and "lost.npy" in dataset.describe()


@pytest.mark.parametrize("given", ["days_to_death", "days_to_last_follow_up"])
def test_times_in_two_columns(given):
    feature_files()
    follow_up = [400 + bag if not dead else 5 if bag == 1 else "'--" for bag, dead in enumerate(DEAD)]
    death = [100 + bag if dead else "'--" for bag, dead in enumerate(DEAD)]
    status = np.array(["Alive", "Dead"])[DEAD]
    times = {"lost_to_followup": "No", "days_to_death": death, "days_to_last_follow_up": follow_up}
    table(slide_id=IDS, vital_status=status, **times)
    options = {"time_column": given, "event_column": "vital_status"}
    advice = {"time_column": "days_to_death,days_to_last_follow_up"}
    assert stopped("slides.csv", **options) == ([], advice)
    assert stopped("slides.csv", **options, drop_unlabelled=True) == (["dropped-outcome"], advice)
    reversed_order = {"time_column": "days_to_last_follow_up,days_to_death"}
    assert stopped("slides.csv", **options | reversed_order) == (["time-order"], advice)
    labels = read("slides.csv", **options | advice).labels
    assert labels.tolist() == [[(100 if dead else 400) + bag, dead] for bag, dead in enumerate(DEAD)]


def test_neither_time_is_a_feature_and_a_few_missing_times_may_go():
    dead, times = np.arange(60) % 2, np.random.default_rng(0).permutation(60) + 1.0
    times[:2] = np.nan
    instances(label=None, dead=dead, a=np.where(dead, times, np.nan), b=np.where(dead, np.nan, times))
    dataset = read("t.csv", time_column=["a", "b"], event_column="dead", drop_unlabelled=True)
    assert dataset.feature_names == ("f0", "f1", "f2") and dataset.labels[:, 0].tolist() == times[2:].tolist()


def test_an_event_column_that_is_blank_for_the_censored_stops():
    feature_files()
    table(slide_id=IDS, months=MONTHS, dead=np.where(DEAD, "1", ""))
    assert stopped("slides.csv", time_column="months", event_column="dead", drop_unlabelled=True)[0] == [
        "dropped-outcome"
    ]


@pytest.mark.parametrize(
    ("column", "values"), [("censorship", 1 - DEAD), ("is_alive", 1 - DEAD), ("Dead", DEAD), ("OS", DEAD)]
)
def test_a_name_that_contradicts_the_flag_stops(column, values):
    feature_files()
    table(slide_id=IDS, months=MONTHS, **{column: values})
    wrong = "censored_column" if values is DEAD else "event_column"
    names, advice = stopped("slides.csv", time_column="months", **{wrong: column})
    assert names == ["event-name"]
    assert read("slides.csv", time_column="months", **advice).labels[:, 1].tolist() == DEAD.tolist()


@pytest.mark.parametrize("flag", ["event_column", "censored_column"])
def test_words_mean_the_same_under_both_flags(flag):
    feature_files()
    table(slide_id=IDS, months=MONTHS, DSS_STATUS=np.array(["0:ALIVE OR DEAD TUMOR FREE", "1:DEAD WITH TUMOR"])[DEAD])
    assert read("slides.csv", time_column="months", **{flag: "DSS_STATUS"}).labels[:, 1].tolist() == DEAD.tolist()


def test_positions_before_the_features():
    bags = np.random.default_rng(0).normal(size=(12, 2, 6)).astype(np.float32)
    bags[:, :, :3] = [[[16, 40 + bag, 7], [16, 41 + bag, 7]] for bag in range(12)]
    for name, bag in zip(IDS, bags, strict=True):
        Path(f"features/{name}.svs").mkdir(parents=True)
        np.save(f"features/{name}.svs/features.npy", bag)
    table(slide_id=IDS, label=ODD)
    table(
        "joined.csv",
        case_id=PATIENTS[:6],
        slide_id=[f"{a};{b}" for a, b in zip(IDS[::2], IDS[1::2], strict=True)],
        label=ODD[:6],
    )
    assert stopped("joined.csv", bag_per_group=True)[0] == ["positions"]
    table("paths.csv", path=[f"/far/{name}.svs/features.npy" for name in IDS], label=ODD)
    for name in ("slides.csv", "paths.csv"):
        assert stopped(name) == (["positions"], {"position_columns": "3"})
        dataset = read(name, position_columns=3)
        assert np.array_equal(list(dataset.bags), bags[:, :, 3:])
        assert dataset.coordinates[5].tolist() == [[45, 7], [46, 7]]


def sides(dataset):
    return [[len(fold.train), len(fold.validation), len(fold.test)] for fold in dataset.given_folds[0]]


@pytest.mark.parametrize("column", ["split_info", "Data Split", "cohort"])
def test_a_split_is_known_by_its_values(column):
    feature_files()
    table("plain.csv", slide_id=IDS, label=ODD)
    table(**{"File Name": IDS, "label": ODD, column: [side.title() for side in SIDES], "fold": np.arange(12) % 3})
    assert sides(read("slides.csv")) == sides(read("plain.csv", splits="slides.csv")) == [[6, 2, 4]]
    assert read("slides.csv", folds=3).given_folds is None


def test_an_instance_table_runs_on_its_split_or_its_folds():
    dataset = read(instances(bags=12, part=SIDES))
    assert sides(dataset) == [[6, 2, 4]] and dataset.bags.width == 3
    assert sides(read(instances(bags=12, fold=np.arange(12) // 4))) == [[8, 0, 4]] * 3


def test_two_different_splits_in_a_table_are_refused():
    with pytest.raises(InputError, match=r"different splits in the columns 'old', 'new'.*--folds"):
        read(instances(bags=12, old=SIDES, new=SIDES[::-1]))


def test_a_word_among_numbers():
    labels = ["pending"] * 6 + ["0", "1"] * 27
    assert stopped(instances(label=labels)) == (["word-labels"], {"drop_unlabelled": True})
    assert read("t.csv", drop_unlabelled=True).labels.tolist() == [0, 1] * 27
    assert read("t.csv", drop_unlabelled=True, accept="word-labels").classes == ("0", "1", "pending")
    instances(label=["benign"] * 6 + labels[6:])  # a class, which must not be dropped
    assert stopped("t.csv", drop_unlabelled=True) == (["word-labels"], {})
    instances(label=["other", ""] * 3 + labels[6:])  # the flag may be meant for the blanks alone
    assert stopped("t.csv", drop_unlabelled=True) == (["word-labels"], {})


def test_other_faults_of_form_stop():
    assert stopped(instances(label=["tumour"] + ["normal", "tumor"] * 29 + ["normal"]))[0] == ["lone-label"]
    assert stopped(instances(f1=np.append(np.ones(179), 1e30)))[0] == ["huge-values"]
    assert stopped(instances(bag=[f"r{row}" for row in range(180)]))[0] == ["single-rows"]
    feature_files()
    np.savez("features/s00.index.npz", np.zeros((3, 2)))
    assert stopped(table(slide_id=IDS, label=ODD))[0] == ["misfit-coordinates"]


@pytest.mark.parametrize(
    ("own", "theirs"), [("007", "7"), ("7", "7.0"), ("P-7", "p_07"), ("TCGA-ZZ-0007", "TCGA.ZZ.0007.01")]
)
def test_ids_that_differ_only_in_form_stop(own, theirs):
    feature_files()
    table("patients.csv", patient=[own, *PATIENTS[1:]], label=ODD)
    table(patient=[theirs, *PATIENTS[1:]], slide=IDS)
    assert stopped("patients.csv", slide_table="slides.csv")[0] == ["unmatched-ids"]
    table(patient=["stranger", *PATIENTS[1:]], slide=IDS)
    assert len(read("patients.csv", slide_table="slides.csv")) == 11


def test_an_offset_is_taken_off_before_rounding():
    signal = np.random.default_rng(0).normal(size=180).round(3)
    dataset = read(instances(f0=1.7e9 + signal))
    assert np.vstack(list(dataset.bags))[:, 0] == pytest.approx(signal - signal.min(), abs=1e-5)
    pd.read_csv("t.csv")[3:4].assign(f1=0.5).iloc[:, ::-1].to_csv("one.csv", index=False)
    assert read("t.csv", test="one.csv").external.bags[0][0, 0] == dataset.bags[1][0, 0]

    feature_files()
    for name, values in zip(IDS, signal[:24].reshape(12, 2, 1), strict=True):
        np.save(f"features/{name}.npy", 1.7e9 + values)
    dataset = read(table(slide_id=IDS, label=ODD))
    assert np.vstack(list(dataset.bags))[:, 0] == pytest.approx(signal[:24] - signal[:24].min(), abs=1e-5)


PEAK_MEMORY = """
import tracemalloc, pyarrow, mil_bench
mil_bench.load_dataset("narrow.svm")  # so that imports are not counted
tracemalloc.start()
print(mil_bench.load_dataset("wide.svm").describe())
print(tracemalloc.get_traced_memory()[1] + pyarrow.default_memory_pool().max_memory())
"""


def test_a_wide_sparse_file_is_never_dense():
    """It would take 120 MB in float32. A new process loads it, as Arrow's peak cannot be reset."""
    for name, rows, width in (("narrow.svm", 100, 100), ("wide.svm", 6000, 5000)):
        lines = [
            f"{row}:{row // 10}:{1 if row % 20 == 0 else -1} {row % 97 + 1}:{row}.5 {width}:1" for row in range(rows)
        ]
        Path(name).write_text("\n".join(lines))
    done = subprocess.run([sys.executable, "-c", PEAK_MEMORY], capture_output=True, text=True)
    assert "600 bags, 2 classes (-1 300, 1 300)" in done.stdout, done.stderr
    assert int(done.stdout.split()[-1]) < 20e6
