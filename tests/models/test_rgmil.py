from functools import partial

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv

from baselines import rgmil as module
from mil_bench import BagSet, Batch
from mil_bench.training.trainer import Stepper
from models.harness import (
    SIZES,
    build,
    check_both_modes,
    check_evaluation,
    close,
    fit,
    logits_of,
    random_bags,
    spy,
    training_set,
)
from models.literal import Result, euclidean, leaky, lin, lin0, logit_pair


def similarity(x):
    gaps = euclidean(x, x)
    return (-3 * gaps / gaps.max()).exp() if gaps.any() else torch.ones_like(gaps)


def rgmil(model, x, case, threshold=0.65, depth=2):
    joined, h, residual = similarity(x) >= threshold, x, x
    for number in range(1, depth + 1):
        layer = model.layers[number - 1]
        v, (a, c) = lin0(layer.linear, h), layer.scorers.T
        g = torch.stack([leaky(a @ v[i] + v[row] @ c, 0.2).softmax(0) @ v[row] for i, row in enumerate(joined)])
        g = g + layer.bias
        if number % 2 == 0:
            g = residual = g + residual
        h = case.drop(leaky(g, 0.1), 0.2)
    attention = lin0(model.attention_score, lin(model.attention_hidden, h).tanh())[:, 0].softmax(0)
    logits = logit_pair(leaky(lin(model.classifier, leaky(lin(model.hidden, attention @ h), 0.1)), 0.1))
    return Result(logits, attention, case.cross_entropy(logits))


@pytest.mark.parametrize(
    ("options", "classes", "sizes"),
    [({}, 2, SIZES), ({"threshold": 0.15, "depth": 5}, 3, SIZES), ({"threshold": 0.2, "depth": 1}, 2, (4, 120, 6))],
)
def test_follows_its_equations(options, classes, sizes, fixed_dropout):
    bags = [*random_bags(sizes), torch.ones(3, 12, dtype=torch.float64)]
    check_both_modes(build("rgmil", classes, search=False, **options), partial(rgmil, **options), bags, classes)


def test_edges_shrink_as_the_threshold_rises_and_come_back_as_it_falls():
    model, batch, edges = build("rgmil"), Batch.of(random_bags([20], 12)), []
    model.layers[0].register_forward_pre_hook(lambda _, inputs: edges.append(inputs[1][0] == 0))
    for threshold in [*(slot / 20 for slot in range(1, 21)), 0.05]:
        model.threshold = threshold
        model(batch)
    assert (torch.stack(edges[:20]).int().diff(dim=0) <= 0).all()
    assert edges[0].sum() in range(21, 399)  # the farthest pair is never joined
    assert torch.equal(edges[19], torch.eye(20, dtype=torch.bool))
    assert torch.equal(edges[20], edges[0])


@torch.no_grad()
def test_a_layer_is_gatconv():
    layer, (bag,), oracle = build("rgmil").layers[0], random_bags([15]), GATConv(12, 12).double()
    oracle.lin.weight, oracle.bias = layer.linear.weight, layer.bias
    oracle.att_dst.copy_(layer.scorers[:, 0])
    oracle.att_src.copy_(layer.scorers[:, 1])
    joined = similarity(bag) >= 0.15
    close(layer(bag[None], joined.double().log()[None])[0], oracle(bag, joined.nonzero().T))


def test_the_search_trains_one_deep_network_on_eight_blocks_and_validates_on_the_ninth(monkeypatch):
    (bags, labels), model = training_set(27), build("rgmil")
    observed, epochs = spy(monkeypatch, module, "observe"), spy(monkeypatch, Stepper, "__call__")
    untrained = model.classifier.weight.clone()

    def scripted(observations, trial, most_steps, random):
        assert most_steps == 150
        trial(0.2, 3, True)
        stepper, blocks = epochs[0][0][0], observed[0][0][0]
        network, before = stepper.model, [layer.bias.clone() for layer in stepper.model.layers]
        accuracy = trial(0.1, 4, True)
        moved = [not torch.equal(layer.bias, old) for layer, old in zip(network.layers, before, strict=True)]
        assert moved == [True] * 4 + [False] * 6
        assert [bag.size for bag in stepper.train.bags] == [len(bags[i]) for i in np.concatenate(blocks[:8])]
        predicted = logits_of(network, *(bags[i] for i in blocks[8])).argmax(1).numpy()
        assert accuracy == trial(0.1, 4, False) == np.mean(predicted == np.array(labels)[blocks[8]])
        return 0.35, 7, 3

    monkeypatch.setattr(module, "search", scripted)
    assert fit(model, bags, labels, epochs=100) == {"threshold": 0.35, "depth": 7, "search_steps": 3}
    assert len(epochs) == 2
    blocks, _, mean_similarities, sums = observed[0][0]
    assert len(blocks) == 9
    assert sorted(np.concatenate(blocks)) == list(range(27))
    close(torch.tensor(mean_similarities), torch.stack([similarity(bag).mean() for bag in bags]))
    close(torch.tensor(sums), torch.stack([bag.sum(0) for bag in bags]))
    assert len(model.layers) == 7
    assert torch.equal(model.classifier.weight, untrained)
    assert not any(layer.bias.any() for layer in model.layers)
    check_evaluation(model, partial(rgmil, threshold=0.35, depth=7), random_bags())


def test_a_seeded_search_ignores_the_held_out_bags():
    (bags, labels), notes = training_set(18), []
    for seed in (1, 2):
        torch.manual_seed(0)
        notes.append(fit(build("rgmil"), bags, labels, BagSet.of(random_bags(seed=seed)), epochs=3))
    assert notes[0] == notes[1]
    assert notes[0]["threshold"] in [slot / 20 for slot in range(1, 21)]
    assert notes[0]["depth"] in range(1, 11)
    assert notes[0]["search_steps"] <= 15


def test_under_eighteen_bags_the_search_is_skipped():
    with pytest.warns(UserWarning, match="too few training bags"):
        notes = fit(build("rgmil"), *training_set(17))
    assert notes == {"threshold": 0.65, "depth": 2, "search": "skipped"}


def test_a_saved_model_brings_its_threshold_and_depth():
    saved, restored = build("rgmil", search=False, threshold=0.15, depth=3), build("rgmil")
    restored.restore(saved.state_dict())
    close(logits_of(restored, *random_bags()), logits_of(saved, *random_bags()))
