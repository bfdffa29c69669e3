"""A cohort is read once: the cache of its files' facts, scaling from their moments, and bags as they are stored."""

import os
import pickle
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import mil_bench
from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data import cache, summaries
from mil_bench.data.dataset import MemoryBags, bag_digest
from mil_bench.data.readers import arrays, feature_files, file_facts, survey
from mil_bench.data.readers.feature_files import FileBags, read_once
from mil_bench.data.scaling import fit_scaling, large_features
from mil_bench.data.subsampling import subsample
from mil_bench.settings.reading import ReadOptions

COUNT = 12


@pytest.fixture(autouse=True)
def reads(tmp_path, monkeypatch):
    """The files that were opened. A file counts as settled at once, and a bag has several blocks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIL_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(file_facts, "_CLOCK_STEP_NS", -(10**9))
    monkeypatch.setattr(summaries, "_BLOCK_VALUES", 16)
    names = []
    for module in (file_facts, feature_files):
        monkeypatch.setattr(module, "opened", lambda path, **how: names.append(path.name) or arrays.opened(path, **how))
    return names


def write_cohort(change=lambda bag: bag):
    random = np.random.default_rng(0)
    bags = [change(random.normal(size=(5 + index % 3, 6))) for index in range(COUNT)]
    Path("f/coords").mkdir(parents=True)
    for index, bag in enumerate(bags):
        np.save(f"f/s{index}.npy", bag)
        np.save(f"f/coords/s{index}.npy", random.integers(99, size=(len(bag), 2)))
    rows = "".join(f"s{index},p{index // 2},{index // 2 % 2}\n" for index in range(COUNT))
    Path("t.csv").write_text("slide_id,case_id,label\n" + rows)
    return bags


def load(**options):
    return mil_bench.load_dataset("t.csv", features="f", **options)


def all_that_is_asked(dataset):
    sample, train = subsample(dataset, 4, 0), np.arange(4)
    return (
        [(each.fingerprint, each.layout_fingerprint, each.sparse) for each in (dataset, sample)],
        dataset.describe(),
        dataset.ties,
        dataset.origin.ranges.high.tolist(),
        large_features(getattr(dataset.bags, "centred", dataset.bags), train).tolist(),
    )


def rewrite(path, values):
    """With the same size, inode and mtime."""
    before = os.stat(path)
    time.sleep(0.02)  # a step of this file system's clock
    np.save(path, values)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(path).st_size == before.st_size


def entries():
    return [path for path in Path("cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("options", [{}, {"bag_per_group": True}, {"position_columns": 2}])
def test_an_unchanged_cohort_is_not_read_again(reads, options):
    bags = write_cohort()
    np.save("f/s3.npy", bags[0][::-1])  # a twin
    np.save("f/s11.npy", np.zeros((0, 6)))
    first = all_that_is_asked(load(drop_empty=True, **options))
    reads.clear()
    again = load(drop_empty=True, **options)
    assert all_that_is_asked(again) == first and not reads and again.ties
    spots = [bag_digest(again.coordinates[index]) for index in range(len(again))]
    assert again.layout_fingerprint == digest([spots, again.slides])


def test_centred_files_and_patch_labels_are_not_read_again(reads):
    bags = write_cohort(lambda bag: bag + np.array([1e9, 0, 0, 0, 0, 0]))
    for index, bag in enumerate(bags):
        os.remove(f"f/s{index}.npy")
        np.savez(f"f/s{index}.npz", features=bag, patch_labels=np.arange(len(bag)) % 2)
    first = load()
    reads.clear()
    again = load()
    assert (again.fingerprint, again.instance_labels[0].tolist()) == (first.fingerprint, [0, 1, 0, 1, 0])
    centred = MemoryBags(bag - again.bags.offsets for bag in bags)
    scalings = [fit_scaling(each, np.arange(8), standardise=True) for each in (again.bags.centred, centred)]
    assert not reads and again.bags.fingerprint == centred.fingerprint
    assert scalings[0].mean.tolist() == scalings[1].mean.tolist()


def test_changed_files_are_noticed_and_replace_their_entries(reads):
    bags = write_cohort()
    first = load()
    count = len(entries())
    bags[2] = bags[2] + 1
    rewrite("f/s2.npy", bags[2])
    rewrite("f/coords/s5.npy", np.load("f/coords/s5.npy") + 1)
    reads.clear()
    second = load()
    assert set(reads) == {"s2.npy", "s5.npy"} and len(entries()) == count
    assert second.bags.fingerprint == MemoryBags(bags).fingerprint
    assert second.layout_fingerprint != first.layout_fingerprint
    with pytest.raises(InputError, match=r"s5\.npy has changed"):
        first.coordinates[5]
    os.remove("f/coords/s5.npy")
    assert load().coordinates[5] is None


def test_a_file_changed_within_the_step_of_the_clock_is_noticed(monkeypatch):
    bags = write_cohort()
    now = (time.time_ns(), 0, 0, 0)
    monkeypatch.setattr(file_facts, "_CLOCK_STEP_NS", 10**12)
    for module in (file_facts, feature_files):
        monkeypatch.setattr(module, "state_of", lambda _: now)
    first = load()
    bags[2] = bags[2] + 1
    np.save("f/s2.npy", bags[2])
    assert load().bags.fingerprint == MemoryBags(bags).fingerprint
    with pytest.raises(InputError, match="has changed"):
        first.bags.stored(2, np.array([1]))


def test_a_file_changed_while_it_is_read_is_not_kept(monkeypatch):
    bags = write_cohort()
    summarised = file_facts.summarised
    with monkeypatch.context() as patch:
        patch.setattr(file_facts, "summarised", lambda bag: rewrite("f/s0.npy", bags[0] + 1) or summarised(bag))
        FileBags([Path("f/s0.npy")], ReadOptions())
    assert not entries()


DAMAGE = {
    "cut": lambda content: content[:-3],
    "empty": lambda _: b"",
    "a bit": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "a pickle": lambda _: pickle.dumps({"size": 3}),
}


@pytest.mark.parametrize("damage", [*DAMAGE, "version", "unwritable"])
def test_a_bad_cache_costs_only_time(reads, monkeypatch, damage):
    write_cohort()
    first = load()
    wanted, mean = all_that_is_asked(first), fit_scaling(first.bags, np.arange(8), standardise=True).mean
    if damage == "version":
        monkeypatch.setattr(cache, "FORMAT", -1)
    elif damage == "unwritable":
        monkeypatch.setenv("MIL_BENCH_CACHE", str(Path("t.csv").absolute()))
    else:
        for entry in entries():
            entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    reads.clear()
    assert fit_scaling(first.bags, np.arange(8), standardise=True).mean.tolist() == mean.tolist()
    assert all_that_is_asked(load()) == wanted and len(set(reads)) == COUNT


def test_runs_may_fill_the_cache_together_and_on_threads(reads, monkeypatch):
    wanted = MemoryBags(write_cohort()).fingerprint
    monkeypatch.setattr(survey, "_threads", lambda _: 3)
    paths = [Path(f"f/s{index}.npy") for index in range(COUNT)]
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: FileBags(paths, ReadOptions()).fingerprint, range(3))) == {wanted}
    reads.clear()
    assert FileBags(paths, ReadOptions()).fingerprint == wanted and not reads


@pytest.mark.parametrize(("terminal", "quiet"), [(False, False), (True, False), (False, True), (True, True)])
def test_long_work_shows_progress(monkeypatch, capsys, terminal, quiet):
    write_cohort()
    monkeypatch.setattr(survey, "_LINE_EVERY_SECONDS", -1)
    monkeypatch.setattr(survey, "_BAR_AFTER_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    with read_once(quiet):
        load()
    shown = capsys.readouterr().err
    assert not shown if quiet else ("Checking feature files" if terminal else "Checked 12 of 12 feature") in shown


def dense(bag):
    return np.column_stack([bag + 1e4, np.full(len(bag), 0.1)]).astype("f4")


def mostly_zero(bag):
    return np.column_stack([bag[:, 0] + 1e3, bag[:, 1:] > 1, np.zeros((len(bag), 40))]).astype("f4")


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("change", [dense, mostly_zero])
def test_scaling_needs_no_pass_and_only_training_bags(reads, change, joined):
    write_cohort(change)
    bags, train = pickle.loads(pickle.dumps(load(bag_per_group=joined).bags)), np.array([0, 2, 3])
    wanted = fit_scaling(MemoryBags(bags[index] for index in train), np.arange(3), standardise=True, rescale=True)
    reads.clear()
    found = fit_scaling(bags, train, standardise=True, rescale=True)
    assert not reads and found.sparse == wanted.sparse == (change is mostly_zero)
    assert (found.mean.tolist(), found.scale.tolist()) == (wanted.mean.tolist(), wanted.scale.tolist())
    assert found.divisor == pytest.approx(wanted.divisor, rel=1e-6) and found.scale[-1] == 1


def test_a_sketch_is_whole_only_where_the_bag_is():
    bag = np.arange(60, dtype="f4").reshape(20, 3)
    bag[17, 1] = 7.5
    sketch = summaries.sketch_of(bag)
    assert (sketch.min(0).tolist(), sketch.max(0).tolist()) == ([0, 1, 2], [57, 58, 59])
    assert (sketch == sketch.round()).all(0).tolist() == [True, False, True]


def save_h5(path, bag, **layout):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("features", data=bag, **layout)


def test_a_file_that_links_to_a_changed_one_is_read_again(reads):
    with h5py.File("a.h5", "w") as file:
        file["features"] = h5py.ExternalLink("target.h5", "features")
    for bag in (np.ones((2, 3)), np.zeros((2, 3))):
        save_h5("target.h5", bag)
        for name in ("a.h5", "target.h5"):
            assert FileBags([Path(name)], ReadOptions()).fingerprint == MemoryBags([bag]).fingerprint
    reads.clear()
    FileBags([Path("a.h5"), Path("target.h5")], ReadOptions())
    assert reads == ["a.h5"]
    bags = FileBags([Path("a.h5")], ReadOptions())
    assert not bags[0].any()
    save_h5("target.h5", np.ones((2, 3)))
    with pytest.raises(InputError, match="has changed"):
        bags[0]


def save_deflated(path, bag):
    torch.save(torch.tensor(bag), "plain.pt")
    with zipfile.ZipFile("plain.pt") as plain, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))


FORMS = [
    ("a.npy", "float32", np.save),
    ("a.npy", "float16", lambda path, bag: np.save(path, np.asfortranarray(bag, ">f2"))),
    ("a.npz", "float16", lambda path, bag: np.savez(path, features=bag.astype("f2"))),
    ("a.pt", "float16", lambda path, bag: torch.save({"features": torch.tensor(bag)[None].half()}, path)),
    ("a.pt", "bfloat16", lambda path, bag: torch.save(torch.tensor(bag).bfloat16(), path)),
    ("a.pt", "float16", lambda path, bag: torch.save(list(torch.tensor(bag).half()), path)),
    ("a.pt", "float32", lambda path, bag: torch.save(torch.tensor(bag), path, _use_new_zipfile_serialization=False)),
    ("a.pt", "float32", save_deflated),
    ("a.h5", "float32", lambda path, bag: save_h5(path, bag.astype(float)[None])),
    ("a.h5", "float32", lambda path, bag: save_h5(path, bag.astype(">f4"))),
    ("a.h5", "float32", lambda path, bag: save_h5(path, bag[None], chunks=(1, 2, 2))),
    ("a.h5", "float16", lambda path, bag: save_h5(path, bag.astype("f2"), chunks=(1, 3))),
    ("a.h5", "float32", lambda path, bag: save_h5(path, bag, chunks=(20, 3), compression="gzip")),
]


@pytest.mark.parametrize(("name", "precision", "save"), FORMS)
def test_bags_as_they_are_stored(monkeypatch, name, precision, save):
    monkeypatch.setattr(arrays, "_MAPPED_FROM_BYTES", 0)
    bag, rows = np.arange(120, dtype="f4").reshape(40, 3), np.array([1, 7, 39])
    save(name, bag)
    bags = pickle.loads(pickle.dumps(FileBags([Path(name)], ReadOptions())))
    with monkeypatch.context() as patch:
        patch.setattr(feature_files, "bag_digest", None)  # an unchanged file is not hashed again
        whole, part = bags.stored(0), bags.stored(0, rows)
    time.sleep(0.02)
    save(name, bag + 1)
    assert (whole.tolist(), part.tolist(), bags.precision) == (bag.tolist(), bag[rows].tolist(), precision)
    for values in (whole, part):
        assert values.flags.writeable and values.dtype in (np.float16, np.float32)
    assert whole.dtype == np.float32 or precision == "float16"
    with pytest.raises(InputError, match="has changed since the dataset was opened"):
        bags.stored(0, rows)
    save(name, bag)
    assert bags.stored(0, rows).tolist() == bag[rows].tolist()


def test_files_of_two_precisions_are_float32():
    np.save("a.npy", np.ones((2, 3), "f2"))
    torch.save(torch.ones(2, 3).bfloat16(), "b.pt")
    assert FileBags([Path("a.npy"), Path("b.pt")], ReadOptions()).precision == "float32"
