"""Columns that are no measurement stop a run, and the advice leads to the right reading."""

import numpy as np
import pandas as pd
import pytest

from mil_bench.runner.design import describe_design, make_splits
from mil_bench.settings.run import RunSettings
from tests.doubts.files import IDS, ODD, SIDES, feature_files, instances, read, stopped, table

BAGS = np.arange(60)
LABELS, PATIENTS = BAGS % 2, BAGS % 20
MONTHS = np.random.default_rng(1).permutation(60) + 1.5
SHUFFLED = np.random.default_rng(2).permutation(180)
SURVIVAL = {"time_column": "months", "event_column": "dead"}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("label-copy", LABELS),
        ("label-copy", 0.7 - 0.5 * LABELS),
        ("label-copy", LABELS * 3 + BAGS % 3),  # a finer grade
        ("label-copy", np.repeat(LABELS, 3) * np.tile([0, 1, 0], 60)),  # labels of instances
        ("row-counter", np.arange(180)),
        ("row-counter", SHUFFLED + 1),
        ("row-counter", np.cumsum(SHUFFLED + 1)),  # of a table that was filtered
        ("id-feature", BAGS),
        ("id-feature", 2**40 + np.random.default_rng(3).permutation(60)),
    ],
)
def test_a_leaking_feature_stops_and_the_advice_leaves_it_out(name, values):
    names, advice = stopped(instances(**{"odd one": values}))
    assert names == [name]
    assert read("t.csv", **advice).feature_names == ("f0", "f1", "f2")


def test_one_hot_copies_of_several_classes_stop():
    assert stopped(instances(label=BAGS % 4, is_c=1 * (BAGS % 4 == 2))) == (["label-copy"], {"ignore_columns": "is_c"})


def test_a_copy_of_scattered_ids_stops():
    numbers = SHUFFLED[:60] * 977
    assert stopped(instances(bag=[f"img_{n}" for n in numbers], picture=numbers))[0] == ["id-feature"]


def test_joining_slides_hides_no_id():
    instances(case_id=BAGS // 2, label=BAGS // 30, picture=BAGS)
    assert stopped("t.csv", bag_per_group=True)[0] == ["id-feature"]


def test_an_external_copy_stops_whatever_the_order_of_its_rows():
    frame = pd.read_csv(instances())
    frame.assign(bag="other " + frame["bag"])[::-1].to_csv("b.csv", index=False)
    assert stopped("t.csv", test="b.csv")[0] == ["shared-bags"]


def test_copies_of_a_time_an_event_or_a_target_stop():
    copies = {"days": MONTHS * 30.4, "years": (MONTHS / 12).round(), "alive": 1 - LABELS, "to_death": MONTHS * LABELS}
    instances(label=None, months=MONTHS, dead=LABELS, **copies)
    assert stopped("t.csv", **SURVIVAL) == (["label-copy"], {"ignore_columns": "days,years,alive,to_death"})
    instances(label=MONTHS, logged=-np.log(MONTHS))
    assert stopped("t.csv", task="regression") == (["label-copy"], {"ignore_columns": "logged"})


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("mrn", [f"mrn{chr(97 + patient)}" for patient in PATIENTS]),
        ("mrn", 5000 + 37 * PATIENTS),
        ("mrn", BAGS // 3),  # a patient has both labels
        ("who", [f"w{chr(97 + patient)}" for patient in PATIENTS]),
        ("who", 5000 + 37 * PATIENTS),
    ],
)
def test_an_unnamed_column_of_patients_stops_and_is_named(column, values):
    assert stopped(instances(**{column: values})) == (["patient-column"], {"group_column": column})
    assert stopped("t.csv", ignore_columns=column)[0] == ["patient-column"]
    dataset = read("t.csv", group_column=column)
    assert (len(set(dataset.groups)), dataset.bags.width) == (20, 3)


def parted(dataset, first, second, **settings):
    (folds,) = make_splits(dataset, RunSettings.of(**settings))
    bags = {dataset.ids.index(first), dataset.ids.index(second)}
    return any(len(bags & set(side)) == 1 for fold in folds for side in (fold.train, fold.validation, fold.test))


@pytest.mark.parametrize("settings", [{}, {"protocol": "paper"}, {"select": "val"}])
@pytest.mark.parametrize("patients", [False, True])
def test_identical_bags_share_a_fold_whatever_the_order_of_their_rows(settings, patients):
    frame = pd.read_csv(instances(bags=20))
    frame = pd.concat([frame, frame.assign(bag=frame["bag"] + "_copy")[::-1]])
    frame.assign(**({"case_id": "p" + frame["bag"]} if patients else {})).to_csv("t.csv", index=False)
    dataset = read("t.csv")
    assert not any(parted(dataset, f"b{bag}", f"b{bag}_copy", **settings) for bag in range(20))
    assert parted(dataset, "b0", "b1", **settings) or parted(dataset, "b0", "b2", **settings)


def test_identical_bags_on_two_sides_of_a_given_split_stop():
    np.save("features/s11.npy", feature_files()[1])
    assert stopped(table(slide_id=IDS, label=ODD, split=SIDES))[0] == ["shared-groups"]


@pytest.mark.parametrize(
    "form", ["TCGA-ZZ-90{:02}-01Z-00-DX{}.MADEUP", "C3L-000{:02}-2{}", "11BR0{:02}-e4{}", "patient_0{:02}_node_{}"]
)
@pytest.mark.parametrize("case_id", ["none", "copy", "row"])
def test_a_barcode_gives_the_patient(form, case_id):
    ids = [form.format(patient, slide) for slide in (1, 2) for patient in range(12)]
    feature_files(ids)
    columns = {"none": {}, "copy": {"case_id": ids}, "row": {"case_id": range(24)}}[case_id]
    dataset = read(table(slide_id=ids, label=np.tile(ODD, 2), **columns))
    assert len(set(dataset.groups)) == 12 and dataset.groups[:12] == dataset.groups[12:]
    split = table("split.csv", slide_id=ids, split=["train"] * 20 + ["test"] * 4)
    assert stopped("slides.csv", splits=split) == (["shared-groups"], {"allow_shared_groups": True})
    assert "4 groups" in read("slides.csv", splits=split, allow_shared_groups=True).accepted["shared-groups"]


def test_a_column_that_copies_the_slide_is_not_called_a_grouping():
    feature_files()
    for patients, caption in ((IDS, ""), ([f"p{name}" for name in IDS], "case_id")):
        assert describe_design(read(table(case_id=patients, slide_id=IDS, label=ODD)))["grouped_by"] == caption


def test_the_patients_of_a_split_count():
    feature_files()
    table(slide_id=IDS, label=ODD)
    split = table("split.csv", slide_id=IDS, case_id=[f"p{bag % 6}" for bag in range(12)], split=SIDES)
    assert stopped("slides.csv", splits=split)[0] == ["shared-groups"]
    table("split.csv", slide_id=IDS, case_id=[f"p{bag // 2}" for bag in range(12)], split=SIDES)
    assert len(set(read("slides.csv", splits=split).groups)) == 6


@pytest.mark.parametrize("options", [{}, {"bag_per_group": True}])
def test_an_external_cohort_that_finds_the_first_ones_files_stops(options):
    feature_files()
    own = feature_files(folder="b", seed=1)
    table(case_id=[f"a{bag % 6}" for bag in range(12)], slide_id=IDS, label=ODD)
    table("b.csv", case_id=[f"b{bag // 2}" for bag in range(12)], slide_id=IDS, label=np.arange(12) // 2 % 2)
    with pytest.raises(ValueError, match=r"(?s)\[shared-bags\].*--test-features"):
        read("slides.csv", test="b.csv", **options)
    external = read("slides.csv", test="b.csv", test_features="b", **options).external
    assert np.array_equal(np.vstack(list(external.bags)), np.vstack(own))
    table("b.csv", case_id=[f"A{bag % 6}" for bag in range(12)], slide_id=IDS, label=ODD)
    assert stopped("slides.csv", test="b.csv", test_features="b", **options)[0] == ["shared-patients"]
