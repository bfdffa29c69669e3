from pathlib import Path

import numpy as np
import pytest

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset, MemoryBags
from mil_bench.data.doubts import doubts_of
from mil_bench.data.readers import read_file
from mil_bench.data.readers.splits import with_given_folds
from mil_bench.settings.reading import ReadOptions

IDS, GROUPS = ("007", "=b", "c", "d"), ("p", "q", "p", "r")
DATASET = Dataset("cohort", MemoryBags([np.ones((1, 1))] * 4), np.array([0, 1, 0, 1]), ("0", "1"), IDS, GROUPS)
CLEAN = "bag,repeat,fold\nd,0,1\nc,0,0\n'=b,0,1\n007,0,0\n"


def read_splits(path, dataset):
    return [[split.test for split in folds] for folds in with_given_folds(dataset, path, ReadOptions()).given_folds]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "folds.csv").write_bytes(text.encode())
        splits = read_splits(tmp_path / "folds.csv", DATASET)
        return [[fold.tolist() for fold in repeat] for repeat in splits]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy folds\r\n\r\n" + CLEAN.replace(",", " ; ").replace("\n", "\r\n"),
        "Fold,Slide ID\n2,d\n1,c\n2,=b\n1,007\n",
        ",bag,repeat,fold\n0,d,1,2.0\n1,c,1,1.0\n2,=b,1,2.0\n3,007,1,1.0\n",
    ],
)
def test_forms(read, text):
    assert read(text) == [[[0, 2], [1, 3]]]


def test_unlisted_bags_are_trained_on_and_the_summary_says_so(read, tmp_path):
    assert read("bag,fold\nd,0\n=b,1\n") == [[[3], [1]]]
    notes = with_given_folds(DATASET, tmp_path / "folds.csv", ReadOptions()).notes
    assert notes[-1] == "the folds test 2 of 4 bags, and never the other 2: '007', 'c'"


def test_a_bag_that_only_validates_is_not_counted_as_tested(read, tmp_path):
    read(
        "bag,fold,split\n" + "".join(f"007,{n},train\nc,{n},val\n{bag},{n},test\n" for n, bag in enumerate(["d", "=b"]))
    )
    notes = with_given_folds(DATASET, tmp_path / "folds.csv", ReadOptions()).notes
    assert notes[-1] == "the folds test 2 of 4 bags, and never the other 2: '007', 'c'"


@pytest.mark.parametrize("text", [CLEAN.replace("c,0,0", "c,0,1"), CLEAN.replace("c,0,0\n", "")])
def test_a_group_on_both_sides_is_a_doubt(tmp_path, text):
    (tmp_path / "folds.csv").write_text(text)
    (doubt,) = doubts_of(with_given_folds(DATASET, tmp_path / "folds.csv", ReadOptions()))
    assert doubt.name == "shared-groups" and "'p'" in doubt.finding.what


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("007", "7"), "line 5. It has '007', but not '7'"),
        (CLEAN + "d,0,0\n", "line 6: bag 'd' is in fold 0, and already in fold 1 on line 2"),
        (CLEAN + "d,1,0\n", "repeat 0 has 2, repeat 1 has 1"),
        (CLEAN.replace(",1\n", ",2\n"), "without gaps"),
        (CLEAN.replace(",1\n", ",0\n"), "none to train on"),
        (CLEAN.replace("d,0,1", "d,0,-1"), "line 2, column 'fold': '-1' is not a whole number"),
        (CLEAN.replace("d,0,1", "d,0,test"), "'test' is not a whole number"),
        (CLEAN.replace("fold", "set"), "needs one 'fold' column"),
        (",train,val\n0,c,\n1,d,\n", "fills only one side"),
        (CLEAN.partition("\n")[2], "starts with the header bag,repeat,fold"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"none\.csv cannot be read"):
        read_splits(tmp_path / "none.csv", DATASET)


def test_the_example():
    examples = Path(__file__).parents[2] / "datasets" / "examples"
    dataset = read_file(examples / "example_instances.csv", ReadOptions())
    (folds,) = read_splits(examples / "example_splits.csv", dataset)
    assert [np.bincount(dataset.labels[fold]).tolist() for fold in folds] == [[4, 4]] * 5
