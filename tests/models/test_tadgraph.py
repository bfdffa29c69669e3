import math
from functools import partial

import pytest
import torch
from torch_geometric.nn import GATv2Conv, InstanceNorm

from baselines.tadgraph import information_loss, instance_norm, prior, uniformity_loss
from mil_bench import Batch
from models.harness import (
    SIZES,
    build,
    build_for_paper,
    check_evaluation,
    check_training,
    close,
    labels_for,
    random_bags,
)
from models.literal import Case, Result, euclidean, gate, leaky, lin, lin0, nearest_others, standardise


def edges(layer, x):
    """Each node's neighbours, and the features of the edges from them."""
    neighbors, gaps = nearest_others(x, 6), euclidean(x, x)
    longest = max((gaps[i, j] for i, others in enumerate(neighbors) for j in others), default=0)
    bins = [(10 * (gaps[i, others] / (longest or 1))).floor().long() for i, others in enumerate(neighbors)]
    return neighbors, [torch.cat([layer.length_table[b], layer.angle_table[torch.zeros_like(b)]], 1) for b in bins]


def encode(layer, x, z, case):
    h = case.drop(lin(layer.embed, z[:, None] * x).relu(), 0.25)
    v, u, rows = lin(layer.source, h), lin(layer.target, h), []
    for i, (others, features) in enumerate(zip(*edges(layer, x), strict=True)):
        sources, features = [*others, i], torch.cat([features, features.sum(0, keepdim=True) / max(len(others), 1)])
        attention = lin0(layer.score, leaky(u[i] + v[sources] + lin0(layer.edge, features), 0.2))[:, 0].softmax(0)
        rows.append((layer.bias + (attention * z[i] * z[sources]) @ v[sources]).relu())
    return torch.stack(rows)


def classify(model, nodes, case):
    attention = gate(model.scores, nodes, case, 0.25)[:, 0].softmax(0)
    return lin(model.classifier, case.drop(attention @ nodes, 0.2)), attention


def tadgraph(model, x, case, draws=None, rate=1.0, weights=(0.5, 0.5)):
    g = encode(model.encoder, x, x.new_ones(len(x)), case)
    g = g.detach() if model.detach_gate else g
    for layer in model.gate_layers:
        g = case.drop(standardise(lin(layer, g), 0).relu(), 0.2)
    g = lin(model.gate_score, g)[:, 0]
    if case.training:
        u = draws[-1].split(SIZES)[case.index]
        g = g + u.log() - (1 - u).log()
    z = g.sigmoid()
    logits, attention = classify(model, encode(model.encoder, x, z, case), case)
    if not case.training:
        return Result(logits, z * attention)
    information = (z * (z / rate + 1e-8).log() + (1 - z) * ((1 - z) / (1 - rate + 1e-8) + 1e-8).log()).mean()
    rest = classify(model, encode(model.encoder, x, 1 - z, case), case)[0].softmax(0)
    uniformity = ((1 / len(rest)) * ((1 / len(rest)) / rest).log()).sum()
    return Result(logits, loss=case.cross_entropy(logits) + weights[0] * information + weights[1] * uniformity)


def test_evaluation_follows_its_equations():
    tied = [torch.ones(4, 12, dtype=torch.float64), random_bags([12])[0].clamp(0, 1).round()]
    check_evaluation(build("tadgraph"), tadgraph, random_bags() + tied)


@pytest.mark.parametrize(("classes", "epoch", "rate", "detach"), [(2, 0, 1.0, False), (3, 7, 0.8, True)])
def test_training_follows_its_equations(classes, epoch, rate, detach, fixed_dropout, uniform_draws):
    reference, bags = partial(tadgraph, draws=uniform_draws, rate=rate), random_bags()
    check_training(build("tadgraph", classes, detach_gate=detach), reference, bags, labels_for(bags, classes), epoch)


def test_the_paper_protocol_has_a_tenth_of_the_information_loss_alone(fixed_dropout, uniform_draws):
    reference, bags = partial(tadgraph, draws=uniform_draws, weights=(0.1, 0)), random_bags()
    check_training(build_for_paper("tadgraph"), reference, bags, labels_for(bags))


@pytest.mark.parametrize("size", [3, 15])
@torch.no_grad()
def test_with_open_gates_the_encoder_is_gatv2conv(size):
    layer, (bag,) = build("tadgraph").encoder, random_bags([size])
    oracle = GATv2Conv(128, 128, edge_dim=256, fill_value="mean").double()
    for theirs, ours in ((oracle.lin_l, layer.source), (oracle.lin_r, layer.target), (oracle.lin_edge, layer.edge)):
        theirs.load_state_dict(ours.state_dict())
    oracle.att.copy_(layer.score.weight)
    oracle.bias = layer.bias
    neighbors, features = edges(layer, bag)
    index = torch.tensor([(j, i) for i, others in enumerate(neighbors) for j in others]).T
    expected = oracle(lin(layer.embed, bag).relu(), index, torch.cat(features)).relu()
    close(layer(layer.prepare(Batch.of([bag])), bag.new_ones(size)), expected)
    close(encode(layer, bag, bag.new_ones(size), Case()), expected)


def test_with_closed_gates_the_encoder_gives_its_bias():
    layer, (bag,) = build("tadgraph").encoder, random_bags([9])
    close(layer(layer.prepare(Batch.of([bag])), bag.new_zeros(9)), layer.bias.relu().expand(9, -1))


def test_the_normalisation_is_instancenorm():
    batch = Batch.of(random_bags())
    close(instance_norm(batch.dense, batch), InstanceNorm(12)(batch.dense, batch.owners))


def test_the_prior_falls_to_a_half():
    assert [prior(epoch) for epoch in (0, 4, 5, 49, 50, 99)] == pytest.approx([1, 1, 0.95, 0.55, 0.5, 0.5])


@pytest.mark.parametrize("rate", [1.0, 0.7])
def test_the_information_loss_vanishes_at_the_prior_and_is_finite_at_the_ends(rate):
    layout = Batch.of([torch.zeros(3, 1)])
    assert float(information_loss(torch.full([3], rate), rate, layout)) == pytest.approx(0, abs=1e-6)
    gates = torch.tensor([0.0, 0.5, 1.0], requires_grad=True)
    loss = information_loss(gates, rate, layout)
    assert 0 < loss < math.inf
    assert torch.autograd.grad(loss, gates)[0].isfinite().all()


def test_the_uniformity_loss_vanishes_for_equal_logits_alone():
    assert float(uniformity_loss(torch.full((2, 3), 4.0))) == pytest.approx(0, abs=1e-6)
    assert uniformity_loss(torch.tensor([[0.0, 1.0]])) > 0.1
