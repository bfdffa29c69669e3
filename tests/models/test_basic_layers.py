"""The fast dropout and tanh."""

import pytest
import torch

from mil_bench.layers.attention import GatedScores
from mil_bench.layers.basic import Dropout, RowDropout, tanh
from models.harness import close


@pytest.mark.parametrize("rate", [0.1, 0.4375, 0.9])
@pytest.mark.parametrize("shape", [(9, 111), (1001, 333)], ids=["small", "large"])
def test_dropout_has_its_rate_and_scale(rate, shape):
    values = (torch.rand(shape) + 1).requires_grad_()
    dropped = Dropout(rate)(values)
    kept = dropped != 0
    assert abs(kept.double().mean() - (1 - rate)) < 4 * (rate * (1 - rate) / kept.numel()) ** 0.5
    close(dropped, values * kept / (1 - rate), 1e-4)
    close(torch.autograd.grad(dropped.sum(), values)[0], kept / (1 - rate), 1e-4)


def test_dropout_decisions_are_independent_within_and_between_calls():
    dropout, count = Dropout(0.3), 50_000
    lanes = torch.cat([(dropout(torch.ones(count, 8)) == 0).double() for _ in range(2)], 1)
    assert (lanes.mean(0) - 0.3).abs().max() < 4 * (0.21 / count) ** 0.5
    assert (lanes.T.corrcoef() - torch.eye(16)).abs().max() < 4.5 / count**0.5


def test_dropout_follows_the_seed():
    masks = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        masks.append(Dropout(0.5)(torch.ones(100, 100)))
    assert torch.equal(masks[0], masks[1])
    assert not torch.equal(masks[0], masks[2])


@pytest.mark.parametrize("kind", [Dropout, RowDropout])
def test_nothing_is_dropped_at_evaluation_or_at_rate_zero(kind):
    values = torch.randn(100, 100)
    assert torch.equal(kind(0.5).eval()(values), values)
    assert torch.equal(kind(0.0)(values), values)


@pytest.mark.parametrize("rate", [-0.1, 1.0])
def test_an_impossible_rate_is_refused(rate):
    with pytest.raises(ValueError, match="dropout rate"):
        Dropout(rate)


@pytest.mark.parametrize("rows", [2000, 20_000])
def test_row_dropout_drops_whole_rows(rows):
    dropped = RowDropout(0.4)(torch.ones(rows, 5))
    assert (dropped == dropped[:, :1]).all()
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.6], rel=1e-4)
    assert abs((dropped == 0).double().mean() - 0.4) < 4 * (0.24 / rows) ** 0.5


def test_gated_scores_keep_a_unit_when_both_its_branches_survive():
    scores = GatedScores(3, 1, dropout=0.25, bias=False)
    values = torch.randn(20_000, 3)
    ratios = (scores(values) / scores.eval()(values)).detach()
    assert float((ratios != 0).double().mean()) == pytest.approx(0.75**2, abs=0.015)
    close(ratios[ratios != 0], torch.full_like(ratios[ratios != 0], 0.75**-2), 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
@pytest.mark.parametrize("count", [101, 20_001])
def test_tanh_and_its_gradient(dtype, tolerance, count):
    values = torch.cat([torch.linspace(-12, 12, count), torch.tensor([-1e30, 1e30])]).to(dtype).requires_grad_()
    before, probe = values.detach().clone(), torch.rand_like(values)
    fast, plain = tanh(values), values.tanh()
    close(fast, plain, tolerance)
    close(torch.autograd.grad(fast, values, probe), torch.autograd.grad(plain, values, probe), tolerance)
    assert torch.equal(values, before)
