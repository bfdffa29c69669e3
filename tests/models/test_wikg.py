import math
from functools import partial

import pytest
import torch
from torch_geometric.nn import AttentionalAggregation

from baselines import wikg as module
from mil_bench import Batch
from models.harness import SIZES, build, build_for_paper, check_both_modes, close, differ, logits_of, random_bags, spy
from models.literal import Case, Result, layer_norm, leaky, lin


def product_of_sums(tail, gates):
    return tail.sum() * gates.sum()


def node_vectors(model, x, neighbors=6, edge_score=product_of_sums):
    h = leaky(lin(model.embed, x))
    h = (h + h.mean(0)) / 2
    heads, tails, messages = lin(model.head, h), lin(model.tail, h), []
    for head in heads:
        scores, chosen = (tails @ head / math.sqrt(512)).topk(min(neighbors, len(x)))
        edges = zip(scores.softmax(0), tails[chosen], strict=True)
        u = torch.stack([edge_score(tail, (head + p * tail + (1 - p) * head).tanh()) for p, tail in edges])
        messages.append(u.softmax(0) @ tails[chosen])
    messages = torch.stack(messages)
    return leaky(lin(model.from_sum, heads + messages)) + leaky(lin(model.from_product, heads * messages))


def wikg(model, x, case, dropout=0.3, **options):
    z = case.drop(node_vectors(model, x, **options), dropout)
    attention = lin(model.score, leaky(lin(model.hidden, z)))[:, 0].softmax(0)
    logits = lin(model.classifier, layer_norm(model.norm, attention @ z))
    return Result(logits, attention, case.cross_entropy(logits))


@pytest.mark.parametrize(("options", "classes"), [({}, 2), ({"neighbors": 3}, 3)])
def test_follows_its_equations(options, classes, fixed_dropout):
    check_both_modes(build("wikg", classes, **options), partial(wikg, **options), classes=classes)


def test_the_paper_protocol_has_less_dropout(fixed_dropout):
    check_both_modes(build_for_paper("wikg"), partial(wikg, dropout=0.1), random_bags([3, 8]))


def test_the_edge_score_is_not_an_inner_product():
    model, (bag,) = build("wikg"), random_bags([9])
    assert differ(logits_of(model, bag)[0], wikg(model, bag, Case(), edge_score=torch.dot).logits)


def test_each_node_weighs_six_distinct_instances_of_its_own_bag(monkeypatch):
    calls, batch = spy(monkeypatch, module, "aggregate"), Batch.of(random_bags())
    build("wikg")(batch)
    heads, tails, scores, neighbors = calls[0][0]
    for owner, chosen, real in zip(batch.host_owners, neighbors, scores.isfinite(), strict=True):
        assert len(chosen[real]) == len(chosen[real].unique()) == min(6, SIZES[owner])
        assert (batch.owners[chosen] == owner).all()
    ones = torch.ones_like(tails)
    close(module.aggregate(heads, ones, scores, neighbors), ones)  # the weights sum to 1


def test_a_small_bag_is_unmoved_by_a_large_one():
    model, (small, large) = build("wikg"), random_bags([3, 220])
    close(logits_of(model, small)[0], logits_of(model, small, large)[0])


@torch.no_grad()
def test_the_readout_is_attentional_aggregation():
    model, bags = build("wikg"), random_bags()
    actual = logits_of(model, *bags)
    oracle = AttentionalAggregation(torch.nn.Sequential(model.hidden, torch.nn.LeakyReLU(), model.score))
    pooled = oracle(torch.cat([node_vectors(model, bag) for bag in bags]), Batch.of(bags).owners)
    close(actual, model.classifier(model.norm(pooled)))
