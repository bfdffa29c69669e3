import os
import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import MemoryBags
from mil_bench.data.readers import read_file
from mil_bench.data.readers.feature_files import read_once
from mil_bench.settings.reading import ReadOptions

FIRST, SECOND = np.array([[0.5, 1, -2], [3, 0, 4]]), np.array([[8.0, 0.25, 1]])
TABLE = "case_id,slide_id,label,age\np,a.1.svs,tumor,60\nq,007,normal,70\n"


def save_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


WRITERS = {
    "npy": lambda stem, bag: np.save(f"{stem}.npy", bag),
    "npy float16": lambda stem, bag: np.save(f"{stem}.npy", np.asfortranarray(bag, ">f2")),
    "pt": lambda stem, bag: torch.save(torch.tensor(bag, requires_grad=True), f"{stem}.pt"),
    "pt bfloat16": lambda stem, bag: torch.save(torch.tensor(bag).bfloat16(), f"{stem}.pt"),
    "pt dictionary": lambda stem, bag: torch.save({"features": torch.tensor(bag)[None].half()}, f"{stem}.pt"),
    "pt list": lambda stem, bag: torch.save(list(torch.tensor(bag)), f"{stem}.pt"),
    "pt list of rows": lambda stem, bag: torch.save({"feats": list(bag[:, None])}, f"{stem}.pt"),
    "pt with scalars": lambda stem, bag: torch.save(
        {"features": bag, "mpp": np.float32(0.5), "level": np.int64(1), "slide": np.str_("007")}, f"{stem}.pt"
    ),
    "h5": lambda stem, bag: save_h5(f"{stem}.h5", features=bag),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "features").mkdir()
    np.save(tmp_path / "features" / "a.1.npy", FIRST)
    return tmp_path / "features"


@pytest.mark.parametrize("kind", WRITERS)
def test_files_give_what_memory_gives(read_text, folder, monkeypatch, kind):
    WRITERS[kind](folder / "007", SECOND)
    monkeypatch.chdir(folder.parent)
    dataset = read_text(TABLE, features="features")
    assert (dataset.ids, dataset.groups, dataset.labels.tolist()) == (("a.1.svs", "007"), ("p", "q"), [1, 0])
    assert "ignored columns: 'age'" in dataset.notes
    assert dataset.coordinates is None
    monkeypatch.chdir(folder)  # a worker has another working directory
    bags = pickle.loads(pickle.dumps(dataset.bags))
    assert [bag.tolist() for bag in bags] == [FIRST.tolist(), SECOND.tolist()]
    assert all(bag.dtype == np.float32 and bag.flags.writeable for bag in bags)
    assert (bags.sizes.tolist(), bags.width, bags.fingerprint) == ([2, 1], 3, MemoryBags([FIRST, SECOND]).fingerprint)


def test_clam_folders_give_coordinates(read_text, folder):
    for name in ("h5_files", "pt_files"):
        (folder / name).mkdir()
    save_h5(folder / "h5_files" / "007.h5", features=SECOND, coords=[[256, 2**24 + 1]])
    WRITERS["pt"](folder / "pt_files" / "007", SECOND)
    coordinates = pickle.loads(pickle.dumps(read_text(TABLE, features=str(folder)).coordinates))
    assert (coordinates[0], coordinates[1].tolist()) == (None, [[256, 2**24 + 1]])


def test_a_path_column_starts_from_the_table(read_text, folder):
    np.save(folder / "b.npy", SECOND)
    dataset = read_text("Path;Label\nfeatures/b.npy;0\nfeatures\\a.1.npy;1\n")
    assert [bag.tolist() for bag in dataset.bags] == [SECOND.tolist(), FIRST.tolist()]


def test_new_bags_come_as_a_list_or_a_folder(read_text, folder):
    listed = read_text("New cohort\nslide_id\na.1\n", labelled=False, features=str(folder))
    for dataset in (listed, read_file(folder, ReadOptions(), labelled=False)):
        assert (dataset.ids, dataset.labels.tolist(), dataset.bags[0].tolist()) == (("a.1",), [-1], FIRST.tolist())
    with pytest.raises(InputError, match=r"is a folder.*--features"):
        read_file(folder, ReadOptions())


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda stem: None, "line 3: bag '007' has no feature file.* 1 of 2 bags.*holds 'a.1.npy'"),
        (lambda stem: WRITERS["npy"](stem, SECOND * np.inf), "007.npy, instance 1, feature 1: the value is infinite"),
        (lambda stem: WRITERS["pt"](stem, SECOND * 1e38), "007.pt, instance 1, feature 1: .* too large for float32"),
        (lambda stem: WRITERS["h5"](stem, np.zeros((0, 3))), "007.h5 is empty"),
        (lambda stem: WRITERS["npy"](stem, np.ones((2, 4))), "007.npy has 4 features, not 3 like 1 of the files"),
        (lambda stem: WRITERS["npy"](stem, np.ones((3, 2, 3))), r"007.npy has the shape \(3, 2, 3\)"),
        (lambda stem: [WRITERS[kind](stem, SECOND) for kind in ("npy", "pt")], "more than one feature file"),
        (lambda stem: save_h5(f"{stem}.h5", coords=[[0, 0]]), "007.h5 has no matrix of features. It holds 'coords'"),
        (lambda stem: save_h5(f"{stem}.h5", features=FIRST, coords=[[0, 0]]), "2 instances, but its coords"),
        (lambda stem: torch.save([torch.ones(2, 3)] * 2, f"{stem}.pt"), "007.pt holds a list"),
        (lambda stem: Path(f"{stem}.pt").write_bytes(b""), "007.pt cannot be read"),
        (lambda stem: Path(f"{stem}.h5").write_bytes(b"text"), "007.h5 cannot be read"),
    ],
)
def test_bad_files_are_refused(read_text, folder, write, message):
    write(folder / "007")
    with pytest.raises(InputError, match=message):
        read_text(TABLE, features=str(folder))


@pytest.mark.parametrize(
    ("row", "message"),
    [("p,a.1.svs,normal,60", "line 2: bag 'a.1.svs' has two labels"), ("r,a.1,tumor,1", "the same file")],
)
def test_a_slide_cannot_count_twice(read_text, folder, row, message):
    np.save(folder / "007.npy", SECOND)
    with pytest.raises(InputError, match=message):
        read_text(TABLE + row, features=str(folder))


def test_a_missing_folder_is_named(read_text, tmp_path):
    with pytest.raises(InputError, match="nowhere cannot be read as a folder"):
        read_text(TABLE, features=str(tmp_path / "nowhere"))


@pytest.mark.parametrize("suffix", [".pt", ".npy"])
def test_pickled_objects_never_run(read_text, folder, suffix):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    if suffix == ".pt":
        torch.save(MakesFolder(), folder / "007.pt")
    else:
        np.save(folder / "007.npy", np.array([[MakesFolder()]]))
    with pytest.raises(InputError, match=f"007{suffix}"):
        read_text(TABLE, features=str(folder))
    assert not (folder / "ran").exists()


def test_a_huge_bag_is_refused_by_its_shape_alone(read_text, folder):
    with h5py.File(folder / "007.h5", "w") as file:
        file.create_dataset("features", (10**12, 3), "f4", chunks=(8, 3))
    with pytest.raises(InputError, match="instances in a bag is past the limit"):
        read_text(TABLE, features=str(folder))


def test_bags_stay_on_disk(tmp_path):
    bag = np.ones((250, 200), np.float32)
    for index in range(60):
        np.save(tmp_path / f"{index:02}.npy", bag)
    read_file(tmp_path, ReadOptions(), labelled=False)  # so that imports are not counted
    tracemalloc.start()
    bags = read_file(tmp_path, ReadOptions(), labelled=False).bags
    total = sum(float(read.sum()) for read in bags)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 60 * bag.size
    assert peak < 10 * bag.nbytes
    np.save(tmp_path / "00.npy", bag[:5])
    with pytest.raises(InputError, match="has changed"):
        bags[0]


def test_datasets_that_share_files_read_them_once(read_text, folder):
    np.save(folder / "007.npy", SECOND)
    with read_once():
        whole = read_text(TABLE, features=str(folder))
        (folder / "007.npy").write_bytes(b"would be refused if it were read again")
        with read_once():
            part = read_text("slide_id\n007\n", labelled=False, features=str(folder))
    assert (part.bags.digests, part.bags.ranges.high.tolist()) == (whole.bags.digests[1:], SECOND[0].tolist())
    with pytest.raises(InputError, match="cannot be read"):
        read_text(TABLE, features=str(folder))


def test_tcga_kidney(data_dir):
    kidney = data_dir.parent / "tcga-kidney"
    dataset = read_file(kidney / "slides.csv", ReadOptions(features=str(kidney / "features")))
    assert dict(zip(dataset.classes, np.bincount(dataset.labels), strict=True)) == {
        "CCRCC": 146,
        "CHRCC": 53,
        "PRCC": 96,
    }
    assert (len(set(dataset.groups)), dataset.bags.width) == (256, 192)


def test_one_message_names_all_bad_files(tmp_path):
    for index in range(30):
        np.save(tmp_path / f"{index:02}.npy", FIRST * (np.nan if index > 17 else index))
    np.save(tmp_path / "00.npy", np.ones((2, 4)))  # the first file is the odd one
    np.save(tmp_path / "01.npy", np.ones((0, 3)))
    (tmp_path / "02.npy").write_bytes(b"cut")
    with pytest.raises(InputError, match="15 of 30 feature files") as refusal:
        read_file(tmp_path, ReadOptions(), labelled=False)
    named = [index for index in range(30) if f"{index:02}.npy" in str(refusal.value)]
    assert named == [0, 1, 2, *range(18, 30)] and "--drop-empty" in str(refusal.value)


SAVERS = {
    ".h5": save_h5,
    ".npz": np.savez,
    ".pt": lambda path, **arrays: torch.save({name: torch.tensor(each) for name, each in arrays.items()}, path),
}


@pytest.mark.parametrize("suffix", SAVERS)
def test_the_only_matrix_is_the_features(read_text, tmp_path, suffix):
    def save(name, bag, **matrices):
        rows = np.ones((len(bag), 2))
        extras = {"coords": rows, "grid": rows.astype(int), "one_hot_labels": rows, "attention": rows[:, 0]}
        SAVERS[suffix](tmp_path / f"{name}{suffix}", **extras, **matrices)

    save("a.1", FIRST, tile_embeds=FIRST)
    save("007", SECOND, tile_embeds=SECOND)
    dataset = read_text(TABLE, features=str(tmp_path))
    assert dataset.bags.fingerprint == MemoryBags([FIRST, SECOND]).fingerprint
    assert dataset.coordinates[1].tolist() == [[1, 1]] and dataset.instance_labels is None
    save("007", SECOND, conch=SECOND, uni=SECOND)
    with pytest.raises(InputError, match=r"could be its features: 'conch', 'uni'\. Save the one"):
        read_text(TABLE, features=str(tmp_path))
    save("007", SECOND, conch=SECOND)
    with pytest.raises(InputError, match="calls its matrix 'conch', not 'tile_embeds'"):
        read_text(TABLE, features=str(tmp_path))


def test_features_in_pt_files_and_coordinates_in_h5_files(read_text, tmp_path):
    for name in ("h5_files", "pt_files"):
        (tmp_path / name).mkdir()
    for name, bag in {"a.1": FIRST, "007": SECOND}.items():
        save_h5(tmp_path / "h5_files" / f"{name}.h5", coords=bag[:, :2])
        WRITERS["pt"](tmp_path / "pt_files" / name, bag)
    dataset = read_text(TABLE, features=str(tmp_path))
    assert (dataset.bags[0].tolist(), dataset.coordinates[0].tolist()) == (FIRST.tolist(), FIRST[:, :2].tolist())
    assert read_file(tmp_path, ReadOptions(), labelled=False).coordinates[0].tolist() == SECOND[:, :2].tolist()
    assert read_text(TABLE, features=str(tmp_path / "pt_files")).coordinates is None


def test_one_h5_file_holds_a_cohort(read_text, tmp_path):
    path = tmp_path / "all.h5"
    save_h5(path, **{"a.1/feat": FIRST, "a.1/coords": FIRST[:, :2], "007/feat": SECOND})
    dataset = pickle.loads(pickle.dumps(read_text(TABLE, features=str(path))))
    assert [bag.tolist() for bag in dataset.bags] == [FIRST.tolist(), SECOND.tolist()]
    assert (dataset.coordinates[0].tolist(), dataset.coordinates[1]) == (FIRST[:, :2].tolist(), None)
    assert read_file(path, ReadOptions(), labelled=False).ids == ("007", "a.1")
    save_h5(path, **{"a.1": FIRST + 1, "007": SECOND})
    with pytest.raises(InputError, match="has changed"):
        dataset.bags[0]
    save_h5(path, features=FIRST, coords=FIRST[:, :2])
    with pytest.raises(InputError, match="it is one slide"):
        read_file(path, ReadOptions(), labelled=False)


@pytest.mark.parametrize("mode", ["r", "a"])
def test_an_h5_file_may_be_open_in_this_process(read_text, folder, mode):
    save_h5(folder / "007.h5", features=SECOND)
    with h5py.File(folder / "007.h5", mode) as file:
        assert read_text(TABLE, features=str(folder)).bags[1].tolist() == file["features"][:].tolist()


def test_bags_of_one_size_are_not_read_again_to_find_copies(read_text, folder):
    np.save(folder / "007.npy", FIRST + 1)
    with read_once():
        first = read_text(TABLE, features=str(folder))
        (folder / "007.npy").write_bytes(b"")
        assert read_text(TABLE, features=str(folder)).fingerprint == first.fingerprint
    np.save(folder / "007.npy", FIRST[::-1])
    assert read_text(TABLE, features=str(folder)).ties == (("a.1.svs", "007"),)
