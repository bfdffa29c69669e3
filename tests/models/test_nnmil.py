from functools import partial

import pytest
import torch

from mil_bench import Batch, create_model
from mil_bench.batches.objective import Objective
from models.harness import WIDTH, check_both_modes, close, random_bags, randomise, spy
from models.literal import Result, lin

WINDOWS = {16: [0], 12: [0], 8: [0, 2, 4], 9: [0, 2, 3], 3: range(10)}  # where each starts, among 12 features


def built(width, outputs=3):
    return randomise(create_model("nnmil", WIDTH, outputs, width=width).double()).eval()


def one_pass(model, x, subset, case=None):
    drop = partial(case.drop, rate=0.25) if case else lambda values: values
    content, gate = (x[:, subset] @ model.branches.weight[subset] + model.branches.bias).chunk(2, 1)
    attention = lin(model.score, drop(content.tanh()) * drop(gate.sigmoid()))[:, 0].softmax(0)
    return lin(model.classifier, attention @ x), attention


def windows(width):
    shuffled = torch.randperm(WIDTH, generator=torch.Generator().manual_seed(42))
    return [shuffled[start : start + width] for start in WINDOWS[width]]


def nnmil(model, x, case, draws):
    subsets = [draws[-1][1][: model.width]] if case.training and model.width < WIDTH else windows(model.width)
    logits, attention = zip(*(one_pass(model, x, subset, case) for subset in subsets), strict=True)
    mean = sum(logits) / len(subsets)
    return Result(mean, sum(attention) / len(subsets), case.cross_entropy(mean))


@pytest.mark.parametrize("width", WINDOWS)
def test_follows_its_equations(width, fixed_dropout, monkeypatch):
    check_both_modes(built(width), partial(nnmil, draws=spy(monkeypatch, torch, "randperm")), classes=3)


def test_each_batch_draws_its_own_features():
    model, bags = built(8).train(), Batch.of(random_bags())
    assert len({frozenset(model.subsets(bags)[0].tolist()) for _ in range(10)}) > 5


def test_under_coxs_loss_the_hazards_are_averaged():
    model, (bag,) = built(8, outputs=1), random_bags([9])
    bags = Batch.of([bag])
    bags.objective = Objective(has_classes=False, couples_bags=True)
    close(model(bags).logits[0].exp(), sum(one_pass(model, bag, subset)[0].exp() for subset in windows(8)) / 3)
