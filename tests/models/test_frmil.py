import math

import numpy as np
import pytest
import torch

from mil_bench import BagSet, Batch
from mil_bench.layers.grid import SquareGrid
from models.harness import (
    SIZES,
    build,
    build_for_paper,
    check_both_modes,
    check_evaluation,
    check_loss,
    differ,
    fit,
    gradients,
    logits_of,
    random_bags,
    reached,
    spy,
)
from models.literal import Case, Result, depthwise, lin, square

LABELS = [1, 0, 0, 0, 1, 0]


def recalibrate(model, x):
    h = lin(model.embed, x)
    probabilities = lin(model.scorer, h)[:, 0].sigmoid()
    critical = h[probabilities.argmax()]
    return probabilities, critical, (h - critical).relu()


def frmil(model, x, case):
    probabilities, critical, r = recalibrate(model, x)
    u = torch.cat([model.class_token[None], square(r) + depthwise(model.convolution, square(r))])
    parts = lin(model.query, critical), lin(model.attention.key, u), lin(model.attention.value, u)
    heads = zip(*(part.split(64, -1) for part in parts), strict=True)
    o = torch.cat([q + (k @ q / math.sqrt(512)).softmax(0) @ v for q, k, v in heads])
    logits = lin(model.classifier, o + lin(model.feed_forward, o).relu())
    return Result(logits, probabilities, case.cross_entropy(logits))


def pair_loss(model, positive, negative, margin):
    positives, negatives = LABELS.count(1), LABELS.count(0)
    bag = (
        frmil(model, positive, Case(label=1)).loss / positives + frmil(model, negative, Case(label=0)).loss / negatives
    )
    (p_positive, _, r_positive), (p_negative, _, r_negative) = (
        recalibrate(model, positive),
        recalibrate(model, negative),
    )
    critical = -(p_positive.max().log() + (1 - p_negative.max()).log()) / 2
    magnitude = ((margin - r_positive.mean(0).norm()).relu() + r_negative.mean(0).norm()) ** 2
    return (bag / (1 / positives + 1 / negatives) + negatives / positives * critical + magnitude / max(SIZES)) / 3


@pytest.mark.parametrize("classes", [2, 3])
def test_evaluation_follows_its_equations(classes):
    check_evaluation(build("frmil", classes), frmil, random_bags())


@pytest.mark.parametrize(("options", "margin"), [({}, 8.48), ({"margin": 30.0}, 30.0)])
def test_a_training_step_has_all_three_losses(options, margin, fixed_dropout):
    model, bags = build("frmil", **options).train(), [bag / 2 for bag in random_bags()]
    fit(model, bags, LABELS)
    loss = model.accumulate(BagSet.of(bags, LABELS), np.array([[0, 2], [1, 4], [5, 0]]), 0)
    expected = sum(pair_loss(model, bags[p], bags[n], margin) for p, n in [(0, 2), (4, 1), (0, 5)]) / 3
    torch.testing.assert_close(loss, expected.detach(), rtol=1e-9, atol=1e-9)
    left = {name: parameter.grad for name, parameter in model.named_parameters()}
    torch.testing.assert_close(left, gradients(expected, model), rtol=1e-8, atol=1e-8)


def test_a_lone_positive_instance_has_finite_gradients(fixed_dropout):
    model, bags = build("frmil").train(), random_bags()
    fit(model, bags, LABELS)
    batch = Batch.of([bags[1], bags[0]], [1, 0])
    check_loss(model, model(batch).loss(batch.labels), pair_loss(model, bags[1], bags[0], 8.48))


def test_the_paper_protocol_has_the_bag_loss_alone_and_no_pairs(fixed_dropout):
    model = build_for_paper("frmil")
    check_both_modes(model, frmil)
    steps = model.plan_epoch(BagSet.of(random_bags(), LABELS), np.arange(6), 1, np.random.default_rng(0))
    assert [step.tolist() for step in steps] == [[[bag]] for bag in range(6)]


def test_each_bag_is_paired_with_any_bag_of_the_other_class():
    model, train, random = build("frmil"), BagSet.of(random_bags(), LABELS), np.random.default_rng(0)
    order = random.permutation(6)
    epochs = np.stack([np.vstack(model.plan_epoch(train, order, 4, random)) for _ in range(60)])
    assert (epochs[:, :, 0] == order).all()
    expected = {(a, b) for a in range(6) for b in range(6) if LABELS[a] != LABELS[b]}
    assert set(map(tuple, epochs.reshape(-1, 2).tolist())) == expected


def test_order_changes_the_logits_but_not_the_critical_instance(monkeypatch):
    model, (bag,), fills = build("frmil"), random_bags([7]), spy(monkeypatch, SquareGrid, "fill")
    assert differ(*logits_of(model, bag, bag.flip(0)))
    (_, _, recalibrated), critical = fills[0][0], int(recalibrate(model, bag)[0].argmax())
    assert recalibrated.min() == 0
    assert (recalibrated == 0).all(1).nonzero().flatten().tolist() == [critical, 13 - critical]


def test_no_magnitude_loss_for_a_large_positive_and_a_flat_negative():
    positive, negative = random_bags([9, 1])
    losses = build("frmil").train()(Batch.of([100 * positive, negative], [1, 0])).losses
    assert losses["magnitude"] == 0


def test_the_scorer_learns_from_the_critical_loss_alone():
    model = build("frmil").train()
    losses = model(Batch.of(random_bags([9, 4]), [1, 0])).losses
    assert [name for name, loss in losses.items() if "scorer" in reached(loss, model)] == ["critical"]
