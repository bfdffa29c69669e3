import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from mil_bench import load_dataset
from mil_bench.common.errors import InputError
from mil_bench.data.readers import read_file
from mil_bench.data.readers.matlab import read_matlab
from mil_bench.settings.reading import ReadOptions

POSITIVE, NEGATIVE = np.array([[1.5, 2, 0], [3, 4, 1]]), np.array([[5, 6, 0]], dtype=np.int16)


@pytest.fixture
def save(tmp_path):
    def save(*rows, variable="data"):
        cells = np.empty((len(rows), len(rows[0])), dtype=object)
        for row, column in np.ndindex(cells.shape):
            cells[row, column] = rows[row][column]
        savemat(tmp_path / "own.mat", {variable: cells})
        return tmp_path / "own.mat"

    return save


def test_the_last_column_is_dropped_unless_kept(save):
    path = save((sparse.csc_array(POSITIVE), 1), (NEGATIVE, -1))
    dataset = read_matlab(path, ReadOptions(), instance_labels=True)
    assert [bag.tolist() for bag in dataset.bags] == [[[1.5, 2], [3, 4]], [[5, 6]]]
    assert (dataset.ids, dataset.classes, dataset.labels.tolist()) == (("0", "1"), ("-1", "1"), [1, 0])
    assert [bag.tolist() for bag in dataset.instance_labels] == [[False, True], [False]]
    assert dataset.notes[0].startswith("the last column is dropped")
    kept = read_file(path, ReadOptions(keep_last_column=True))
    assert kept.bags[0].tolist() == POSITIVE.tolist()


def test_a_last_column_of_measurements_is_a_feature(save):
    dataset = read_file(save((POSITIVE[:, 1::-1], "tumor"), (NEGATIVE[:, 1::-1], "normal")), ReadOptions())
    assert dataset.classes == ("normal", "tumor")
    assert [bag.tolist() for bag in dataset.bags] == [[[2, 1.5], [4, 3]], [[6, 5]]]


def test_a_last_column_that_may_be_either_or_that_leaks_stops(save):
    random = np.random.default_rng(0)
    counts = [(np.column_stack([random.normal(size=3), random.poisson(2 + 6 * (i % 2), 3)]), i % 2) for i in range(30)]
    with pytest.raises(InputError, match=r"(?s)\[last-column\].*--keep-last-column"):
        load_dataset(save(*counts))
    assert load_dataset(save(*counts), keep_last_column=True).bags.width == 2
    labelled = [(np.column_stack([random.normal(size=3), [0, i % 2, 0]]), i % 2) for i in range(30)]
    assert load_dataset(save(*labelled)).bags.width == 1
    with pytest.raises(InputError, match=r"(?s)\[label-copy\].*leave out --keep-last-column"):
        load_dataset(save(*labelled), keep_last_column=True)


def test_new_bags_need_no_labels(save):
    assert read_file(save((POSITIVE,), (NEGATIVE,)), ReadOptions(), labelled=False).labels.tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ((np.array([[1, np.nan, 0]]), 0), "bag 1 .row 2 of 'data'., instance 1, feature 2: the value is NaN"),
        ((np.array([[1e300, 1, 0]]), 0), "too large for float32"),
        ((np.zeros((0, 3)), 0), "bag 1 .* is empty"),
        ((np.ones((2, 5)), 0), "bag 1 .* has 4 features, but the bags before it have 2"),
        ((np.ones((2, 1)), 0), "--keep-last-column"),
        ((NEGATIVE * 1j, 0), "not real numbers"),
        ((NEGATIVE, [0, 1]), "label of shape"),
        ((NEGATIVE, 0.3), "continuous"),
        ((NEGATIVE, np.nan), "has no label"),
        ((NEGATIVE, 1), "single class"),
    ],
)
def test_refusals(save, second, message):
    with pytest.raises(InputError, match=message):
        read_file(save((POSITIVE, 1), second), ReadOptions())


def test_other_layouts_are_explained(save, tmp_path, read_text):
    with pytest.raises(InputError, match="no variable 'data', but holds 'bags'"):
        read_file(save((POSITIVE, 1), variable="bags"), ReadOptions())
    savemat(tmp_path / "plain.mat", {"data": np.ones((4, 2))})
    with pytest.raises(InputError, match="N×2 cell array"):
        read_file(tmp_path / "plain.mat", ReadOptions())
    with pytest.raises(InputError, match="--group-column"):
        read_file(tmp_path / "plain.mat", ReadOptions(group_column="patient"))
    with pytest.raises(InputError, match="-v7"):
        read_text(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400), "new.mat")


def test_elephant(data_dir):
    dataset = read_file(data_dir / "elephant.mat", ReadOptions())
    assert (len(dataset), dataset.labels.sum(), dataset.bags.sizes.sum(), dataset.bags.width) == (200, 100, 1391, 230)
