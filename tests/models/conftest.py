import pytest
import torch

from mil_bench.layers.basic import Dropout
from models.literal import stand_in_dropout


@pytest.fixture(autouse=True)
def one_seeded_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def fixed_dropout(monkeypatch):
    """Swap every dropout for the deterministic stand-in that the references use."""
    monkeypatch.setattr(
        Dropout, "forward", lambda self, values: stand_in_dropout(values, self.p) if self.training else values
    )


@pytest.fixture
def uniform_draws(monkeypatch):
    """A copy of each tensor that `torch.rand_like` returns, so that a reference can use the same noise."""
    draws, original = [], torch.rand_like

    def recording(*arguments, **keywords):
        draws.append(original(*arguments, **keywords))
        return draws[-1].clone()

    monkeypatch.setattr(torch, "rand_like", recording)
    return draws
