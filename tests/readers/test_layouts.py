"""Files in the layouts of public projects. All hold the bags s00 to s11, of which the odd ones are positive."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.io import savemat
from scipy.io.matlab import MatlabObject

from mil_bench import InputError, load_dataset
from mil_bench.data.readers.splits import with_given_folds
from mil_bench.data.scaling import fit_scaling
from mil_bench.settings.reading import ReadOptions

IDS, LABELS = [f"s{index:02}" for index in range(12)], np.arange(12) % 2
BAGS = (np.random.default_rng(0).normal(size=(12, 2, 3)) + 3 * LABELS[:, None, None]).round(2).astype(np.float32)
ROWS = [(bag, number, [f"{value:.2f}" for value in row]) for bag in range(12) for number, row in enumerate(BAGS[bag])]
FOLDS = [([0, 1, 2, 3, 4, 5], [6, 7], [8, 9, 10, 11]), ([4, 5, 6, 7, 8], [2, 3], [0, 1, 10, 11])]  # s09 is unused
SIDES = ("train", "val", "test")


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("features").mkdir()
    for name, bag in zip(IDS, BAGS, strict=True):
        np.save(f"features/{name}.npy", bag)


def slides(name="slides.csv", **columns):
    columns = {"slide_id": IDS, "label": LABELS, **columns}
    pd.DataFrame({key: value for key, value in columns.items() if value is not None}).to_csv(name, index=False)
    return name


def read(name, text=None, **options):
    if text is not None:
        Path(name).write_text(text if isinstance(text, str) else "\n".join(text) + "\n")
    return load_dataset(name, **options)


def is_the_cohort(dataset):
    return np.array_equal(list(dataset.bags), BAGS) and np.array_equal(dataset.labels, LABELS)


def notes(dataset):
    return " ".join(dataset.notes)


PAIRS = "nonMSIH MSIH,low high,HER2- HER2+,noncancer cancer,WT MUT,MSS MSI,unmethylated methylated"
PAIRS += ",stroma cancer,normal LUAD,normal_tissue tumor_tissue,-1 1,False True"


@pytest.mark.parametrize("pair", PAIRS.split(","))
def test_names_tell_the_positive_class(pair):
    dataset = read(slides(label=np.array(pair.split())[LABELS]), features="features")
    assert is_the_cohort(dataset) and dataset.positive_known


@pytest.mark.parametrize(
    "pair", ["relapse remission", "tumor metastasis", "1 2", "low none", "triple_negative luminal"]
)
def test_other_names_leave_the_positive_class_open(pair):
    table = slides(label=np.array(pair.split())[LABELS])
    assert not read(table, features="features").positive_known
    chosen = read(table, features="features", positive_class=pair.split()[1])
    assert is_the_cohort(chosen) and chosen.positive_known


def test_where_names_do_not_tell_there_is_no_instance_auc():
    lines = ["bag,label,instance_label,a"] + [
        f"{b},{'LUAD' if b % 2 else 'LUSC'},{n * b % 2},{r[0]}" for b, n, r in ROWS
    ]
    assert read("t.csv", lines).instance_labels is None
    assert read("t.csv", positive_class="LUAD").instance_labels[1].tolist() == [False, True]


def test_placeholders_are_no_classes():
    labels = ["normal", "tumor"] * 4 + ["[Not Available]", "unknown", "'--", "#DIV/0!"]
    with pytest.raises(InputError, match=r"4 of 12.*Not Available.*unknown.*--drop-unlabelled"):
        read(slides(label=labels), features="features")
    kept = read("slides.csv", features="features", drop_unlabelled=True)
    assert kept.ids == tuple(IDS[:8]) and kept.classes == ("normal", "tumor")


@pytest.mark.parametrize("name", ["submitter_id", "case", "Subject", "participant_id", "PID"])
def test_patients_are_found(name):
    dataset = read(slides(**{name: [f"p{i // 4}{i % 2}" for i in range(12)]}, sex=["f", "m"] * 6), features="features")
    assert len(set(dataset.groups)) == 6


def test_instance_formats():
    keel = ["@relation t", "@attribute Bag-id {a}", *(f"@attribute f{i} real [-9.0, 9.0]" for i in range(3))]
    keel += ["@attribute Y{0, 1}", "@inputs Bag-id, f0, f1, f2", "@outputs Y", "@data"]
    files = {
        "musk.data": [f"{IDS[b]},{IDS[b]}_{n},{','.join(r)},{b % 2}." for b, n, r in ROWS],
        "t.svm": [f"{2 * b + n}:{b}:{1 if b % 2 and n else -1} 1:{r[0]} 2:{r[1]} 3:{r[2]}" for b, n, r in ROWS],
        "keel.dat": keel + [f"{IDS[b]}, {', '.join(r)}, {b % 2}" for b, _, r in ROWS],
        "t.txt": ["% bags", "% label, bag, features"] + [f"  {b % 2}   {b} {' '.join(r)} " for b, _, r in ROWS],
    }
    assert [name for name, lines in files.items() if not is_the_cohort(read(name, lines))] == []
    assert read("t.svm").instance_labels[1].tolist() == [False, True]


def arff(inner="numeric", tail="", first=None):
    head = ["@relation t", "@attribute id {a}", "@attribute bag relational", f"@attribute f0 {inner}"]
    head += ["@attribute f1 numeric", "@attribute f2 numeric", "@end bag", "@attribute wren {0,1}"]
    bags = ["\\n".join(",".join([first or r[0], *r[1:]]) for b, _, r in ROWS if b == bag) for bag in range(12)]
    return [
        *head,
        "@attribute jay {0,1}",
        "@data",
        *(f"{IDS[b]},'{bags[b]}',{b % 2},{b // 6}{tail}" for b in range(12)),
    ]


def test_arff_with_several_labels_weights_or_nominal_features():
    with pytest.raises(InputError, match=r"2 labels: 'wren', 'jay'.*--label-column"):
        read("t.arff", arff())
    assert is_the_cohort(read("t.arff", label_column="wren"))
    with pytest.raises(InputError, match="instance weights"):
        read("t.arff", arff(tail=",{2.5}"), label_column="wren")
    with pytest.raises(InputError, match="nominal features 'f0'"):
        read("t.arff", arff("{red,blue}", first="red"), label_column="wren")


@pytest.mark.parametrize("as_object", [False, True])
def test_prtools(as_object):
    fields = {"data": BAGS.reshape(24, 3), "nlab": LABELS.repeat(2)[:, None] + 1.0}
    fields |= {"lablist": np.array(["negative", "positive"]), "ident": {"milbag": np.arange(12.0).repeat(2)}}
    if as_object:
        record = np.empty((1, 1), [(name, object) for name in fields])
        record[0, 0] = tuple(fields.values())
    savemat("t.mat", {"x": MatlabObject(record, "dataset") if as_object else fields})
    assert is_the_cohort(read("t.mat"))


def test_tables_of_bags():
    tables = [
        ("rrt.csv", [f"{name},{['normal', 'tumor'][label]}" for name, label in zip(IDS, LABELS, strict=True)]),
        ("rrt-numbers.csv", [f"{name},{label}" for name, label in zip(IDS, LABELS, strict=True)]),
        (slides("a.csv", slide_id=None, slide_path=[f"/their/disk/{name}.pt" for name in IDS]), None),
        (slides("b.csv", slide_id=None, slide_path=[f"features/{name}.npy" for name in IDS]), None),
    ]
    for name, lines in tables:
        dataset = read(name, lines, features="features")
        assert is_the_cohort(dataset) and dataset.ids == tuple(IDS), name
    for ending in ("qptiff", "ome.tif", "CZI", "mrxs"):
        assert is_the_cohort(read(slides(slide_id=[f"{name}.{ending}" for name in IDS]), features="features"))
    with pytest.raises(InputError, match="has no header"):
        read("rrt.csv", features="features", bag_column="s00", label_column="normal")


def test_feature_files():
    for name, bag in zip(IDS, BAGS, strict=True):
        pd.DataFrame(bag).to_csv(f"{name}.csv", index=False)
        Path("vectors").mkdir(exist_ok=True)
        torch.save(bag[0], f"vectors/{name}.pt")  # a NumPy array
    assert is_the_cohort(read(slides(slide_id=None, **{"0": [f"{name}.csv" for name in IDS]})))
    assert np.array_equal(list(read(slides(), features="vectors").bags), BAGS[:, :1])
    torch.save(np.array([[{"an": "object"}]]), "vectors/s00.pt")
    with pytest.raises(InputError, match="could run code"):
        read("slides.csv", features="vectors")


def test_coordinates_beside_the_features():
    Path("coords").mkdir()
    np.savez("features/s00.index.npz", [[1, 2], [3, 4]])
    np.save("coords/s01.npy", [[5, 6], [7, 8]])
    found = pickle.loads(pickle.dumps(read(slides(), features="features").coordinates))
    assert (found[0].sum(), found[1].sum(), found[2]) == (10, 26, None)


def test_empty_slides_and_twins():
    for name in ("s03", "s04"):
        np.save(f"features/{name}.npy", np.zeros((0, 3)))
    np.save("features/s11.npy", BAGS[1])
    with pytest.raises(InputError, match=r"'s03.npy', 's04.npy'.*--drop-empty"):
        read(slides(), features="features")
    dataset = read("slides.csv", features="features", drop_empty=True)
    assert dataset.labels.tolist() == np.delete(LABELS, [3, 4]).tolist() and "s01 and s11" in notes(dataset)


def test_large_features_among_one_hot_columns_are_scaled():
    table = pd.DataFrame(np.eye(60)[:24]).add_prefix("f").assign(bag=np.repeat(IDS, 2), label=LABELS.repeat(2))
    table.assign(size=5000 + 100 * BAGS[:, :, 0].ravel()).to_csv("t.csv", index=False)
    bags = read("t.csv").bags
    scaling = fit_scaling(bags, np.arange(12), standardise=True)
    scaled = np.vstack([scaling.apply(bag) for bag in bags])
    assert scaling.sparse and np.array_equal(scaled[:, :60], np.eye(60)[:24])
    assert (scaled[:, 60].mean(), scaled[:, 60].std()) == pytest.approx((0, 1), abs=1e-4)


def test_labels_by_patient():
    patients = [f"p{2 * (index // 4) + index % 2}" for index in range(12)]
    slides("map.csv", slide_id=None, label=None, PATIENT=patients, FILENAME=IDS)
    lines = ["patient,label", *(f"p{number},{number % 2}" for number in range(7))]
    options = {"features": "features", "slide_table": "map.csv"}
    dataset = read("labels.csv", lines, **options)
    assert is_the_cohort(dataset) and "patients with no slide: 'p6'" in notes(dataset)
    joined = read("labels.csv", bag_per_group=True, **options)
    assert joined.labels.tolist() == [0, 1] * 3 and np.array_equal(joined.bags[1], np.vstack(BAGS[[1, 3]]))
    assert is_the_cohort(read(slides(), labelled=False, **options))  # a second cohort, listed by slide
    with pytest.raises(InputError, match=r"line 2: .* two labels: '0' here, and '1' on line 9"):
        read("labels.csv", [*lines, "p0,1"], **options)
    with pytest.raises(InputError, match="different labels"):
        read(slides(case_id=[f"p{index // 2}" for index in range(12)]), features="features", bag_per_group=True)


def sides_of(path, dataset):
    (folds,) = with_given_folds(dataset, Path(path), ReadOptions()).given_folds
    return [(split.train.tolist(), split.validation.tolist(), split.test.tolist()) for split in folds]


def side_names(fold):
    return [next((side for side, bags in zip(SIDES, fold, strict=True) if bag in bags), "") for bag in range(12)]


def test_published_splits():
    dataset = read(slides(slide_id=[f"{name}.svs" for name in IDS]), features="features")
    Path("clam").mkdir()
    for number, fold in zip((2, 10), FOLDS, strict=True):
        lists = {side: pd.Series(np.array(IDS)[bags]) for side, bags in zip(SIDES, fold, strict=True)}
        pd.DataFrame(lists).to_csv(f"clam/splits_{number}.csv")
        pd.DataFrame({s: np.array(side_names(fold)) == s for s in SIDES}, IDS).to_csv(f"clam/splits_{number}_bool.csv")
        Path(f"clam/splits_{number}_descriptor.csv").write_text(",train,val,test\n0,3,1,2\n")
    assert sides_of("clam", dataset) == FOLDS
    assert sides_of("clam/splits_10_bool.csv", dataset) == FOLDS[1:]

    for name, suffix, form in (("transmil.csv", "", "{}"), ("baseline.csv", "_slide_path", "features/{}.npy")):
        columns = {}
        for side, bags in zip(SIDES, FOLDS[0], strict=True):
            columns[side + suffix] = pd.Series([form.format(IDS[bag]) for bag in bags])
            columns[f"{side}_label"] = pd.Series(LABELS[bags])
        pd.DataFrame(columns).iloc[:, ::-1].assign(remark="x").to_csv(name, index=not suffix)
        own = read(name, features="features")
        assert is_the_cohort(own) and sides_of(own.splits, own) == sides_of(name, dataset) == FOLDS[:1]

    own = read(slides("k.csv", fold_0=side_names(FOLDS[0]), fold_1=side_names(FOLDS[1])), features="features")
    assert sides_of(own.splits, own) == FOLDS
    own = read(slides("column.csv", split=side_names(FOLDS[0])), features="features")
    assert sides_of(own.splits, own) == sides_of("column.csv", dataset) == FOLDS[:1]

    Path("clam/splits_2.csv").write_text("train,test\ns00,s08\n")
    with pytest.raises(InputError, match="they differ"):
        sides_of("clam", dataset)
    with pytest.raises(InputError, match="is in test, and already in train"):
        sides_of(slides("twice.csv", slide_id=None, label=None, train=["s00"], test=["s00"]), dataset)
