import pytest
import torch
from harness.forking import fork_workers

from mil_bench import registry
from mil_bench.catalogue.datasets import catalogue
from mil_bench.data.catalogue import data_folder
from mil_bench.metrics import METRICS
from mil_bench.runner import job, local

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data_dir():
    folder = data_folder(None, catalogue()["musk1"])
    if not (folder / "musk1.mat").exists():
        pytest.skip("MIL_BENCH_DATA does not point at the benchmark files")
    return folder.resolve()


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Neither a test nor a process that it starts uses the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIL_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers is gone after it."""
    registry.list_models()
    monkeypatch.setattr(registry.names, "entries", dict(registry.names.entries))
    before = dict(METRICS)
    yield
    METRICS.clear()
    METRICS.update(before)


def _in_this_process(jobs, devices, workers, timeout=None):
    for each in jobs:
        yield job.execute(each, devices[0], workers)
        torch.set_flush_denormal(False)


@pytest.fixture(scope="session", autouse=True)
def no_workers():
    """A worker takes seconds to start, so folds are trained here unless a test asks for `real_workers`."""
    real = local.run_locally
    local.run_locally = _in_this_process
    job.release_memory = lambda: None  # a full collection after each fold is slow beside all that pytest holds
    return real


@pytest.fixture
def real_workers(no_workers, monkeypatch):
    monkeypatch.setattr(local, "run_locally", no_workers)


@pytest.fixture
def forked_workers(real_workers, monkeypatch):
    """Real processes that need not import torch, for a test that does not depend on how a worker starts."""
    fork_workers(monkeypatch)
