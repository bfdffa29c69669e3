import math

import pytest
import torch

from baselines.camil import fuse, neighbor_graph
from mil_bench import Batch
from models.harness import build, check_evaluation, check_training, close, differ, logits_of, random_bags
from models.literal import Result, cosine, gate, lin, lin0, nearest_others
from models.literal_nystrom import merged_nystrom


def neighbor_weights(x):
    omega = torch.eye(len(x), dtype=x.dtype)
    for i, others in enumerate(nearest_others(x, 15)):
        if others:
            gaps = torch.stack([1 - cosine(x[i], x[j]) for j in others]).nan_to_num(0)
            likeness = (-gaps / (gaps.norm() or 1)).exp()
            omega[i, others[:7]], omega[i, i] = likeness[:7], likeness.max()
    return omega


def camil(model, x, case):
    h = lin(model.embed, x)
    u = h + merged_nystrom(model.self_attention, h)
    agreement = (neighbor_weights(x) * (lin0(model.query, u) @ lin0(model.key, u).T)).sum(1) / 16
    local = agreement.softmax(0)[:, None] * lin(model.value, h)
    share = (-local).sigmoid() ** 2
    m = 2 * share * local + 2 * (1 - share) * u
    attention = gate(model.scores, m, case, affine=lin0)[:, 0].softmax(0)
    logits = lin(model.classifier, attention @ m)
    return Result(logits, attention, case.cross_entropy(logits))


def dense_graph(x):
    neighbors, weights = neighbor_graph(Batch.of([x]))
    return x.new_zeros(len(x), len(x)).scatter_add(1, neighbors, weights)


@pytest.mark.parametrize("width", [12, 300])  # the first layer is folded into the next ones on narrow input alone
def test_evaluation_follows_its_equations(width):
    check_evaluation(build("camil", width=width), camil, random_bags([20, 1, 7], width))


def test_training_follows_its_equations(fixed_dropout):
    check_training(build("camil"), camil, random_bags([4, 18, 1, 2]), [1, 0, 0, 1])


@pytest.mark.parametrize("size", [1, 2, 8, 9, 16, 30])
def test_neighbor_weights(size):
    (bag,) = random_bags([size])
    omega = dense_graph(bag)
    close(omega, neighbor_weights(bag))
    assert ((omega > 0).sum(1) == min(8, size)).all()
    assert 1 / math.e - 1e-12 <= omega[omega > 0].min() <= omega.max() <= 1
    assert (omega.diagonal() == omega.amax(1)).all()


def test_undefined_and_zero_cosine_distances_count_as_zero():
    (bag,) = random_bags([12])
    close(dense_graph(bag[:1].repeat(5, 1)), torch.ones(5, 5, dtype=torch.float64))
    bag[[2, 7]] = 0
    close(dense_graph(bag), neighbor_weights(bag))


def test_with_no_local_term_the_context_grows_by_half():
    context = torch.randn(3, 8)
    close(fuse(torch.zeros(3, 8), context), 1.5 * context, 1e-6)


def test_order_matters_through_the_convolution_alone():
    model, (bag,) = build("camil"), random_bags([20])
    assert differ(*logits_of(model, bag, bag.flip(0)))
    torch.nn.init.zeros_(model.self_attention.convolution.weight)
    close(*logits_of(model, bag, bag.flip(0)))
