import math
from functools import partial

import numpy as np
import pytest
import torch

from mil_bench import BagSet, Batch
from models.harness import (
    SIZES,
    build,
    build_for_paper,
    check_both_modes,
    close,
    differ,
    gradients,
    labels_for,
    logits_of,
    random_bags,
    reached,
    spy,
)
from models.literal import Case, Result, gate, lin, lin0


def dtfdmil(model, x, case, splits=None):
    """With no recorded `splits` this is the form of the paper protocol."""
    h, places = lin0(model.embed, x).relu(), torch.arange(len(x))
    if splits is None:
        groups = places // math.ceil(len(x) / 5)
    else:
        groups = splits[-1][1].split(SIZES)[case.index] if case.training else places % 5
    scores = gate(model.first_scores, h, case)[:, 0]
    first = torch.stack([scores.where(groups == m, -torch.inf).softmax(0) for m in groups.unique()])
    vectors = first @ h
    passed = h if splits is None else vectors.detach()
    second = gate(model.second_scores, passed, case)[:, 0].softmax(0)
    logits = lin(model.second_classifier, case.drop(second @ passed, 0.1))
    loss = case.cross_entropy(logits)
    if case.training:
        loss = loss + sum(map(case.cross_entropy, lin(model.first_classifier, case.drop(vectors, 0.1)))) / len(vectors)
    return Result(logits, second if splits is None else second @ first, loss)


@pytest.mark.parametrize("classes", [2, 3])
def test_follows_its_equations(classes, fixed_dropout, monkeypatch):
    model = build("dtfdmil", classes)
    check_both_modes(model, partial(dtfdmil, splits=spy(monkeypatch, model, "assign")), classes=classes)


def test_the_paper_protocol_has_fixed_runs_and_no_distillation(fixed_dropout):
    check_both_modes(build_for_paper("dtfdmil"), dtfdmil)


def test_training_splits_are_even_and_uniformly_random():
    model, batch = build("dtfdmil").train(), Batch.of(random_bags())
    draws = torch.stack([model.assign(batch) for _ in range(500)])
    for size, groups in zip(SIZES, draws.split(SIZES, 1), strict=True):
        even = torch.arange(size) % 5
        assert (groups.sort(1).values == even.sort().values).all()
        assert ((groups == 0).double().mean(0) - (even == 0).double().mean()).abs().max() < 0.1


def test_each_loss_trains_its_own_tier():
    model, batch = build("dtfdmil").train(), Batch.of(random_bags([9, 12]), [0, 1])
    output = model(batch)
    assert reached(output.logits.sum(), model) == {"second_scores", "second_classifier"}
    assert reached(output.losses["pseudo_bags"], model) == {"embed", "first_scores", "first_classifier"}


@torch.no_grad()
def test_up_to_five_instances_reach_the_second_tier_as_they_are():
    model, (bag, larger) = build("dtfdmil"), random_bags([5, 7])
    h = lin0(model.embed, bag).relu()
    expected = lin(model.second_classifier, gate(model.second_scores, h, Case())[:, 0].softmax(0) @ h)
    close(logits_of(model, bag, bag.flip(0)), expected.expand(2, -1))
    assert differ(*logits_of(model, larger, larger.roll(1, 0)))


@torch.no_grad()
def test_one_pseudo_bag_goes_straight_to_the_second_classifier():
    model, (bag,) = build("dtfdmil", pseudo_bags=1), random_bags([9])
    h = lin0(model.embed, bag).relu()
    vector = gate(model.first_scores, h, Case())[:, 0].softmax(0) @ h
    close(logits_of(model, bag)[0], lin(model.second_classifier, vector))


@pytest.mark.parametrize(("scale", "clipped"), [(0.1, 0), (30, 4)])
def test_four_groups_are_clipped_separately(scale, clipped):
    model, bags = build("dtfdmil"), [scale * bag for bag in random_bags()]
    batch = Batch.of(bags, labels_for(bags))
    raw = gradients(model(batch).loss(batch.labels), model)
    model.accumulate(BagSet.of(bags, labels_for(bags)), np.arange(len(bags))[:, None], 0)
    norms = []
    for prefix in ("embed", "first_scores", "first_classifier", "second_"):
        names = [name for name in raw if name.startswith(prefix)]
        group = torch.cat([raw[name].flatten() for name in names])
        norms.append(float(group.norm()))
        left = torch.cat([model.get_parameter(name).grad.flatten() for name in names])
        close(left, group * min(1, 5 / norms[-1]), 1e-6)
    assert sum(norm > 5 for norm in norms) == clipped
