import pytest
import torch
import torch.nn.functional as F

from baselines import mambamil as module
from mil_bench import create_model
from models.harness import build, check_both_modes, spy
from models.literal import Result, layer_norm, lin, lin0


def mamba(layer, rows):
    outputs, state = [], 0
    for t in range(len(rows)):
        u = F.silu(layer.bias + sum(layer.taps[3 - lag] * rows[t - lag] for lag in range(4) if lag <= t))
        selected = lin0(layer.select, u)
        step = lin(layer.step, selected[:-32]).exp().log1p()
        state = (-step * layer.log_rates.exp()).exp() * state + selected[-32:-16].outer(step * u)
        outputs.append(selected[-16:] @ state + layer.skip * u)
    return torch.stack(outputs)


def mambamil(model, x, case):
    h = case.drop(F.gelu(lin(model.embed, x)), 0.25)
    for layer in model.layers:
        u, z = lin0(layer.expand, layer_norm(layer.norm, h)).chunk(2, 1)
        filled = F.pad(u, (0, 0, 0, -len(u) % model.rate))
        order = torch.tensor([i for first in range(model.rate) for i in range(first, len(filled), model.rate)])
        reordered = mamba(layer.mambas[1], filled[order])[order.argsort()][: len(u)]
        h = h + lin0(layer.output, mamba(layer.mambas[0], u) * F.silu(z) + reordered * F.silu(z))
    h = layer_norm(model.norm, h)
    attention = lin(model.score, lin(model.hidden, h).tanh())[:, 0].softmax(0)
    logits = lin(model.classifier, attention @ h)
    return Result(logits, attention, case.cross_entropy(logits))


@pytest.mark.parametrize(("classes", "rate"), [(2, 5), (3, 2)])
def test_follows_its_equations(classes, rate, fixed_dropout):
    check_both_modes(build("mambamil", classes, rate=rate), mambamil, classes=classes)


def test_recomputing_a_large_batch_keeps_its_gradients(fixed_dropout, monkeypatch):
    monkeypatch.setattr(module, "RECOMPUTE_ABOVE", 10)
    recomputed = spy(monkeypatch, module, "checkpoint")
    check_both_modes(build("mambamil", layers=1), mambamil)
    assert len(recomputed) == 2


def test_it_has_the_released_size_from_256_features():
    assert sum(weight.numel() for weight in create_model("mambamil", 512, 3).parameters()) == 3_966_212
    assert [create_model("mambamil", d, 2).classifier.in_features for d in (7, 64, 256)] == [64, 128, 512]
    assert create_model("mambamil", 7, 2, width=512).classifier.in_features == 512
