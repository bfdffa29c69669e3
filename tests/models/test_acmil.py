from functools import partial
from itertools import combinations

import pytest
import torch

from baselines import acmil as module
from mil_bench import Batch
from models.harness import SIZES, build, build_for_paper, check_both_modes, random_bags, spy
from models.literal import Result, cosine, gate, lin, lin0


def acmil(model, x, case, maskings, extra_losses=True):
    h = lin0(model.embed, x).relu()
    scores = gate(model.scores, h, case)
    if case.training:
        scores = scores.masked_fill(maskings[-1][1].split(SIZES)[case.index] == -1e9, -1e9)
    attention = scores.softmax(0).T
    logits = lin(model.classifier, attention.mean(0) @ h)
    loss = case.cross_entropy(logits)
    if case.training and extra_losses:
        branches = [lin(model.branch_heads, attention[j] @ h).view(5, -1)[j] for j in range(5)]
        loss = loss + sum(map(case.cross_entropy, branches)) / 5
        loss = loss + sum(cosine(*pair) for pair in combinations(attention, 2)) / 10
    return Result(logits, attention.mean(0), loss)


@pytest.mark.parametrize("classes", [2, 3])
def test_follows_its_equations(classes, fixed_dropout, monkeypatch):
    reference = partial(acmil, maskings=spy(monkeypatch, module, "mask_top"))
    check_both_modes(build("acmil", classes), reference, classes=classes)


def test_the_paper_protocol_has_the_bag_loss_alone(fixed_dropout, monkeypatch):
    reference = partial(acmil, maskings=spy(monkeypatch, module, "mask_top"), extra_losses=False)
    check_both_modes(build_for_paper("acmil"), reference)


def test_each_branch_silences_three_fifths_of_its_top_ten_at_random():
    sizes, counts = [*range(1, 11), 25], [0, 1, 1, 2, 3, 3, 4, 4, 5, 6, 6]
    batch = Batch.of(random_bags(sizes, 5))
    silenced = torch.stack([batch.softmax(module.mask_top(batch.dense, batch)) == 0 for _ in range(600)])
    for scores, draws, count in zip(batch.dense.split(sizes), silenced.split(sizes, 1), counts, strict=True):
        in_top = scores.argsort(0, descending=True).argsort(0) < 10
        assert (draws.sum(1) == count).all()
        assert not draws[:, ~in_top].any()
        assert (draws[:, in_top].double().mean(0) - count / min(10, len(scores))).abs().max() < 0.1
    by_rank = draws.gather(1, scores.argsort(0).expand_as(draws))
    assert (by_rank[..., 0] != by_rank[..., 1]).any(1).double().mean() > 0.9  # the branches draw separately


def test_the_cosine_term_is_one_for_one_instance_and_less_otherwise():
    model = build("acmil").train()
    alone, larger = (model(Batch.of([bag], [1])).losses["diversity"].item() for bag in random_bags([1, 14]))
    assert alone == pytest.approx(1)
    assert 0 <= larger < 1
