import copy

import numpy as np
import pytest
import torch
from torch_geometric.nn import DenseGCNConv

from baselines import baggraph as module
from mil_bench import BagSet
from mil_bench.batches import bagset
from mil_bench.model.traits import traits_of
from mil_bench.settings.protocols import FAIR, PAPER
from mil_bench.training.trainer import Stepper, evaluate
from models.harness import build, close, differ, fit, gradients, logits_of, random_bags, spy, training_set
from models.literal import Case, lean, lin, logit_pair

TRAINING = Case(label=0)


def activations(stage, x):
    return [x := lin(layer, x).relu() for layer in stage.layers]


def embeddings(stage, bags, case):
    return torch.stack([sum(case.drop(h, 0.5).mean(0) for h in activations(stage, x)) for x in bags])


def normalised(adjacency):
    root = torch.diag(torch.as_tensor(adjacency).sum(1) ** -0.5)
    return root @ torch.as_tensor(adjacency) @ root


def graph_logits(stage, bags, adjacency, case):
    outputs = lin(stage.classifier, normalised(adjacency) @ embeddings(stage, bags, case))
    return torch.stack([logit_pair(row) for row in outputs])


def mean_loss(logits, labels):
    return sum(Case(label=label).cross_entropy(logits[index]) for index, label in enumerate(labels)) / len(labels)


class Fold:
    """A model after its first two stages, with twelve training bags and four held out."""

    def __init__(self, monkeypatch, classes=2):
        self.graphs, self.model = spy(monkeypatch, module, "infer_graph"), build("baggraph", classes)
        self.start = copy.deepcopy(self.model)
        (self.bags, self.labels), self.others = training_set(12, classes=classes), random_bags([6, 1, 3, 9])
        self.train, self.held_out = BagSet.of(self.bags, self.labels), BagSet.of(self.others)
        fit(self.model, self.bags, self.labels, self.held_out, epochs=3, lr=1e-3)
        self.adjacency = self.graphs[0][1]

    def stepper(self):
        return Stepper(
            self.model, self.train, FAIR.recipe_for(traits_of(self.model), {"lr": 1e-3}), np.random.default_rng(0)
        )


def literal_training(stage, bags, labels, adjacency, epochs):
    """Full-batch Adam at a constant rate, with decay on the biases alone. Returns each epoch's probabilities."""
    optimizer, passes = torch.optim.Adam(stage.requires_grad_().parameters(), lr=1e-3), []
    for _ in range(epochs):
        logits = graph_logits(stage, bags, adjacency, TRAINING)
        decay = sum(layer.bias.square().sum() for layer in [*stage.layers, stage.classifier])
        optimizer.zero_grad()
        (mean_loss(logits, labels) + 1e-3 * decay / 2).backward()
        optimizer.step()
        passes.append(logits.detach().softmax(1))
    return torch.stack(passes)


def test_the_first_stage_trains_with_no_graph_and_embeds_every_bag(monkeypatch, fixed_dropout):
    fold = Fold(monkeypatch)
    stage = fold.start.without_graph
    literal_training(stage, fold.bags, fold.labels, np.eye(12), 3)
    close(fold.model.without_graph.state_dict(), stage.state_dict(), 1e-7)
    close(fold.model.with_graph.state_dict(), fold.start.with_graph.state_dict(), 0)
    given, degree, reach, _ = fold.graphs[0][0]
    close(torch.tensor(given), embeddings(stage, fold.bags + fold.others, Case()), 1e-7)
    assert (degree, reach) == (3, 10)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_last_stage_follows_its_equations(classes, monkeypatch, fixed_dropout):
    fold = Fold(monkeypatch, classes)
    stage = fold.model.train().with_graph
    expected = mean_loss(graph_logits(stage, fold.bags + fold.others, fold.adjacency, TRAINING), fold.labels)
    close(fold.model.accumulate(fold.train, np.arange(12)[:, None], 0), expected)
    close({name: parameter.grad for name, parameter in stage.named_parameters()}, gradients(expected, stage))


def test_the_prediction_is_the_mean_of_the_last_twenty_training_passes(monkeypatch, fixed_dropout):
    fold = Fold(monkeypatch)
    passes = literal_training(fold.start.with_graph, fold.bags + fold.others, fold.labels, fold.adjacency, 23)[:, 12:]
    train_epoch = fold.stepper()
    for epoch in range(1, 24):
        train_epoch()
        close(evaluate(fold.model, fold.held_out).logits.exp(), passes[:epoch][-20:].mean(0), 1e-7)
    part = evaluate(fold.model, fold.held_out.subset(np.array([3, 0])))
    close(part.logits.exp(), passes[-20:, [3, 0]].mean(0), 1e-7)


def test_recomputing_large_data_keeps_the_dropout_masks(monkeypatch):
    fold, results = Fold(monkeypatch), []
    for limit in (10**9, 0):
        monkeypatch.setattr(bagset, "_RECOMPUTE_ABOVE", limit)
        torch.manual_seed(1)
        fold.model.train().zero_grad()
        fold.model.accumulate(fold.train, np.arange(12)[:, None], 0)
        results.append([parameter.grad for parameter in fold.model.with_graph.parameters()])
    close(*results)


@torch.no_grad()
def test_the_graph_layer_is_densegcnconv(monkeypatch):
    fold = Fold(monkeypatch)
    stage, oracle = fold.model.with_graph, DenseGCNConv(128, 1).double()
    oracle.lin.weight, oracle.bias = stage.classifier.weight, stage.classifier.bias
    vectors = embeddings(stage, fold.bags + fold.others, Case())
    expected = oracle(vectors, torch.tensor(fold.adjacency), add_loop=False)[0]
    close(stage.classifier(fold.model.propagation @ vectors), expected)


def test_a_logit_depends_on_other_bags_through_the_graph_alone(monkeypatch, fixed_dropout):
    fold = Fold(monkeypatch)

    def with_neighbors_scaled(factor):
        fold.model.recent.clear()
        fold.model.train().accumulate(
            BagSet.of([factor * bag for bag in fold.bags], fold.labels), np.arange(12)[:, None], 0
        )
        return evaluate(fold.model, fold.held_out).logits

    assert differ(with_neighbors_scaled(1), with_neighbors_scaled(2))
    fold.model.propagation = torch.eye(16, dtype=torch.float64)
    close(with_neighbors_scaled(1), with_neighbors_scaled(2))
    close(logits_of(fold.model, *fold.others), graph_logits(fold.model.with_graph, fold.others, np.eye(4), Case()))


@torch.no_grad()
def test_new_bags_join_a_new_graph_and_average_dropout_passes(monkeypatch):
    fold, new = Fold(monkeypatch), random_bags([4, 7, 2], seed=9)
    monkeypatch.setattr(module, "PASSES", 300)  # enough to pin down the mean
    stage = fold.model.eval().with_graph
    fold.model.finish(fold.train)
    output = evaluate(fold.model, BagSet.of(new))
    (given, *_), adjacency = fold.graphs[-1]
    close(torch.tensor(given), embeddings(fold.model.without_graph, fold.bags + new, Case()))

    layers = [torch.stack(activations(stage, x)) for x in fold.bags + new]
    dropped = [(2 * h * torch.randint(2, (300, *h.shape))).sum(1).mean(1) for h in layers]
    expected = lin(stage.classifier, normalised(adjacency) @ torch.stack(dropped, 1)).sigmoid().mean(0)
    close(output.logits.exp()[:, 1:], expected[12:], 0.02)
    own = [torch.stack([logit_pair(row) for row in lin(stage.classifier, h.sum(0))]) for h in layers[12:]]
    close(output.instance_scores, torch.cat([lean(*pair) for pair in zip(own, output.logits, strict=True)]))


@pytest.mark.parametrize("protocol", [FAIR, PAPER], ids=["fair", "paper"])
def test_it_keeps_its_own_steps(protocol):
    recipe = protocol.recipe_for(traits_of(build("baggraph")), {})
    assert (recipe.epochs, recipe.optimizer, recipe.schedule, recipe.weight_decay) == (100, "adam", "constant", 1e-3)
