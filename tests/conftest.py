import pytest
import torch

from mil_bench import registry
from mil_bench.catalogue.datasets import catalogue
from mil_bench.data.catalogue import data_folder
from mil_bench.metrics import METRICS

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def data_dir():
    folder = data_folder(None, catalogue()["musk1"])
    if not (folder / "musk1.mat").exists():
        pytest.skip("MIL_BENCH_DATA does not point at the benchmark files")
    return folder.resolve()


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers is gone after it."""
    registry.list_models()
    monkeypatch.setattr(registry.names, "entries", dict(registry.names.entries))
    before = dict(METRICS)
    yield
    METRICS.clear()
    METRICS.update(before)
