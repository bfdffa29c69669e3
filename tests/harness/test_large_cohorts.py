"""Features that stay on the device, in a shared copy or on disk, and training on samples of them."""

import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import mil_bench
from harness.support import CPU, NEURAL, outcomes, recipe_of, toy_dataset
from mil_bench import registry
from mil_bench.batches.reading import Deferred, ReadAhead
from mil_bench.batches.sampling import draw_samples, with_samples
from mil_bench.data.dataset import Bags, MemoryBags
from mil_bench.data.patients import JoinedBags, bag_per_group
from mil_bench.data.scaling import Scaling, fit_scaling
from mil_bench.data.splits import stratified_folds
from mil_bench.data.subsampling import SubsampledBags
from mil_bench.runner import local
from mil_bench.settings.protocols import FAIR
from mil_bench.training import memory, placement
from mil_bench.training.fold import FoldSettings, train_fold
from mil_bench.training.placement import place_dataset
from mil_bench.training.shared_copy import shared_copy
from mil_bench.training.supply import Residence
from mil_bench.training.trainer import Stepper, evaluate, prepare

GIB = 2**30


class Watched(Bags):
    """Bags as if in files of half precision, which note each reading: its thread, and how many rows."""

    in_files = True

    def __init__(self, bags, precision="float16"):
        self.values = [torch.tensor(bag).to(getattr(torch, precision)).float().numpy() for bag in bags]
        self.sizes, self.width, self.fingerprint, self.precision = bags.sizes, bags.width, bags.fingerprint, precision
        self.readings = []

    def __getitem__(self, index):
        return self.values[index]

    def stored(self, index, rows=None):
        bag = super().stored(index, rows)
        self.readings.append((threading.current_thread(), len(bag)))
        return bag


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(placement, "SCALED_ONCE_BYTES", 0)


def watched(precision="float16"):
    dataset = toy_dataset(20)
    return replace(dataset, bags=Watched(dataset.bags, precision))


def predictions(dataset, name, residence, fold=0, **recipe):
    build, split = partial(registry.find(name).create), stratified_folds(dataset, 4, 0)[fold]
    settings = FoldSettings(FAIR, replace(FAIR.recipe, epochs=2, **recipe), (0, 0, fold))
    return train_fold(build, dataset, split, settings, CPU, residence=residence).trace.outputs[-1].tolist()


@pytest.mark.parametrize("sample", [None, 3])
@pytest.mark.parametrize(("name", "precision"), [("abmil", "bfloat16"), ("baggraph", "float16"), ("milgnn", "float32")])
def test_every_residence_gives_the_same_predictions(name, precision, sample, monkeypatch):
    dataset = watched(precision)
    wanted = predictions(dataset, name, None, sample_instances=sample)
    monkeypatch.setattr(placement, "SCALED_ONCE_BYTES", 0)
    half = int(dataset.bags.stored_bytes.sum()) // 2
    with shared_copy([dataset.bags]) as shared:
        for residence in (Residence(GIB), Residence(0), Residence(half), Residence(0, shared), Residence(half, shared)):
            assert predictions(dataset, name, residence, sample_instances=sample) == wanted


@pytest.mark.parametrize("scaling", [{"standardise": True}, {"standardise": False}])
def test_scaling_on_the_device_is_that_of_the_host_to_the_last_bit(scaling):
    dataset = toy_dataset(20, width=37)
    fitted = replace(fit_scaling(dataset.bags, np.arange(15), **scaling), divisor=1.7)
    for bag, placed in zip(dataset.bags, place_dataset(dataset, fitted, CPU).bags, strict=True):
        assert np.array_equal(placed.source.numpy(), fitted.apply(bag))


def test_kept_features_are_read_once_for_all_folds_and_models_and_stay_as_stored(as_if_large):
    dataset, residence = watched(), Residence(GIB)
    for fold, name in enumerate(["abmil", "maxmil"]):
        predictions(dataset, name, residence, fold)
    assert len(dataset.bags.readings) == 20
    assert {bag.dtype for bag in residence.kept.values()} == {torch.float16}


def test_workers_share_one_copy(as_if_large):
    dataset = watched()
    with shared_copy([dataset.bags]) as shared:
        for fold in range(2):  # each with a mapping of its own, as in another process
            residence = Residence(0, replace(shared))
            predictions(dataset, "abmil", residence, fold)
    assert len(dataset.bags.readings) == 20 and not residence.kept


def test_a_copy_that_is_too_small_or_out_of_reach_costs_only_readings(as_if_large, monkeypatch):
    dataset = watched()
    wanted = predictions(dataset, "abmil", Residence(0))
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 2000}))
    with shared_copy([dataset.bags]) as shared:
        assert 0 < len(shared.slots) < 20
        for copy in (shared, replace(shared, path="/no/such/file")):
            assert predictions(dataset, "abmil", Residence(0, copy)) == wanted


def test_nothing_is_shared_where_the_space_cannot_be_reserved(monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.posix_fallocate", full)
    with shared_copy([watched().bags]) as shared:
        assert shared is None


def test_the_limit_of_a_job_counts_as_the_memory(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("12345\n")
    monkeypatch.setattr(memory, "_GROUP_LIMITS", [(tmp_path, "memory.max")])
    assert memory.available_bytes() == 12345
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.available_bytes() > 12345


def test_a_model_that_writes_to_its_input_changes_nothing_that_is_kept(as_if_large):
    dataset = watched("float32")
    with shared_copy([dataset.bags]) as shared:
        for residence in (Residence(GIB), Residence(0, shared)):
            bags = place_dataset(dataset, Scaling(False), CPU, residence=residence)
            for _ in range(3):
                features = bags.batch([0]).dense
                assert features.any()
                features.zero_()


def test_another_cohort_takes_the_place_of_the_oldest_bags():
    residence = Residence(100, kept={name: torch.zeros(10) for name in "ab"})
    assert residence.reserve(["c"], np.array([20]), CPU).tolist() == [True] and list(residence.kept) == ["a", "b"]
    assert residence.reserve(["b", "c", "d"], np.array([40, 50, 50]), CPU).tolist() == [True, True, False]
    assert list(residence.kept) == ["b"]


def test_bags_on_disk_are_read_ahead_and_only_their_sampled_rows(as_if_large, monkeypatch):
    monkeypatch.setattr("mil_bench.batches.reading.AHEAD_BYTES", 300)
    dataset, model = watched(), mil_bench.create_model("abmil", 6, 2)
    bags = replace(place_dataset(dataset, Scaling(False), CPU), labels=dataset.labels)
    Stepper(model, bags, recipe_of(model, sample_instances=2), np.random.default_rng(0))()
    evaluate(model, bags)
    threads, sizes = zip(*dataset.bags.readings, strict=True)
    assert sizes == (2,) * 20 + tuple(sorted(dataset.bags.sizes)) and threading.current_thread() not in threads


def test_reading_ahead_holds_little_and_a_fault_reaches_the_fold(monkeypatch):
    def read(bag):
        begun.append(bag.index)
        return [1][bag.index == 3]

    monkeypatch.setattr("mil_bench.batches.reading.AHEAD_BYTES", 25)
    begun, reader, bags = [], ReadAhead(read, lambda _: 10), [Deferred(None, index) for index in range(9)]
    reader.expect(bags)
    reader.take(bags[1])
    reader.take(bags[2])
    with pytest.raises(IndexError):
        reader.take(bags[3])
    reader.take(bags[4])
    assert reader.take(bags[8]) == 1 and set(begun) <= {0, 1, 2, 3, 4, 5, 8}


@pytest.mark.parametrize(
    ("free", "cohort", "workers"), [(80, 1, 4), (80, 20, 3), (80, 60, 1), (80, 500, 4), (4, 50, 1)]
)
def test_a_gpu_gets_as_many_workers_as_can_keep_the_cohort(free, cohort, workers):
    assert local.workers_for_gpu(free * GIB, cohort * GIB) == workers


def test_each_worker_of_a_gpu_is_told_its_room(monkeypatch):
    monkeypatch.setattr(local, "in_a_worker", lambda *_: 40 * GIB)
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 16)
    gpus = [torch.device("cuda", number) for number in range(2)]
    usual, asked = local.LocalWorkers(gpus), local.LocalWorkers(gpus, wanted=8)
    assert (usual._divide_gpus(12 * GIB, jobs=50), usual.count()) == (16 * GIB, 4)
    assert (asked._divide_gpus(12 * GIB, jobs=50), asked.count()) == (7 * GIB, 8)


def test_rows_of_joined_and_subsampled_bags_are_those_of_the_whole():
    whole = MemoryBags(np.arange(size)[:, None] + 100.0 * size for size in (5, 7, 9))
    joined = JoinedBags(whole, [np.array([2, 0, 1])])
    for bags, rows in ((joined, [0, 8, 14, 20]), (joined, [9]), (SubsampledBags(joined, 10, 0), [1, 5, 9])):
        assert np.array_equal(bags.stored(0, np.array(rows)), bags[0][rows])


@pytest.mark.parametrize("form", ["dense", "sparse", "deferred"])
def test_a_sample_is_fresh_and_its_coordinates_slides_and_graphs_follow_it(form, monkeypatch):
    monkeypatch.setattr(placement, "SCALED_ONCE_BYTES", 0 if form == "deferred" else GIB)
    values = [np.column_stack([np.arange(30), np.full(30, slide)]).astype(float) for slide in range(2)]
    dataset = replace(toy_dataset(2), bags=MemoryBags(values), coordinates=values, groups=("p", "p"))
    patient = bag_per_group(replace(dataset, labels=np.zeros(2, int)))
    train, random = place_dataset(patient, Scaling(form == "sparse"), CPU), np.random.default_rng(0)

    def graph(bag):
        return (bag.dense,)

    train.batch([0]).remember(graph)
    seen = set()
    for _ in range(60):
        batch = with_samples(train, draw_samples(train, np.array([[0]]), 10, random)).batch([0])
        assert batch.total == len(batch.dense.unique(dim=0)) == 10 and batch.is_sparse == (form == "sparse")
        assert batch.coordinates.equal(batch.dense) and batch.remember(graph)[0][0].equal(batch.dense)
        assert batch.slides.tolist() == batch.dense[:, 1].tolist()
        seen |= set(map(tuple, batch.dense.tolist()))
    assert len(seen) == 60


@pytest.mark.parametrize("name", NEURAL)
def test_every_model_trains_on_samples(name, as_if_large):
    dataset = toy_dataset(6)
    bags = replace(place_dataset(dataset, Scaling(False), CPU), labels=dataset.labels)
    model, random = mil_bench.create_model(name, 6, 2), np.random.default_rng(0)
    recipe = recipe_of(model, sample_instances=2)
    prepare(model, bags, recipe, random)
    assert np.isfinite(Stepper(model, bags, recipe, random)())


def test_sampling_is_in_the_key_only_where_it_has_an_effect(tmp_path):
    def run(**keywords):
        quick = {"epochs": 2, "folds": 2, "device": "cpu", "results": tmp_path, "reports": None}
        return mil_bench.run(toy_dataset(), ["abmil", "mind"], **quick, **keywords)

    whole, few = run(), run(sample_instances=2)
    assert [record.key for record in run(sample_instances=5)] == [record.key for record in whole]
    assert run(max_instances=3, sample_instances=3)[0].key == run(max_instances=3)[0].key
    assert [one.key == other.key for one, other in zip(whole, few, strict=True)] == [False, False, True, True]
    assert few[0].overrides["sample_instances"] == 2 and outcomes(few[:2]) != outcomes(whole[:2])
    assert few[0].epoch == len(few[0].history["loss"]) == 2
