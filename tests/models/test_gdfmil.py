from functools import partial

import numpy as np
import pytest
import torch
from torch_geometric.nn import SAGEConv

from gdfmil.dgsl import ClusterGraph, InstanceGraph
from mil_bench import Batch, create_model, list_models
from mil_bench.layers.basic import InputLinear
from mil_bench.settings.protocols import FAIR
from mil_bench.training.specs import parse_spec
from models.harness import SIZES, build, build_for_paper, check_both_modes, check_evaluation, close, random_bags
from models.literal import Result, gate, layer_norm, leaky, lin, lin0


def graph_vector(model, nodes, neighbors):
    layer, count = model.graph_learning, len(nodes)
    scores = lin(layer.query, nodes) @ lin(layer.key, nodes).T / 16
    chosen = [row.argsort(descending=True)[:neighbors].tolist() for row in scores]
    choosers = [[k for k in range(count) if j in chosen[k]] for j in range(count)]
    means = torch.stack([nodes[rows].mean(0) if rows else torch.zeros_like(nodes[0]) for rows in choosers])
    own = leaky(lin(layer.from_choosers, means) + lin0(layer.from_self, nodes))
    context = torch.stack([scores[k, rows].softmax(0) @ own[rows] for k, rows in enumerate(chosen)])
    g = lin(layer.gate, lin(layer.gate_own, own) + lin(layer.gate_context, context)).sigmoid()
    mixed = g * lin(layer.from_sum, own + context) + (1 - g) * lin(layer.from_product, own * context)
    nodes = layer_norm(layer.norm, own + leaky(mixed))
    return lin(model.graph_path.score, leaky(lin(model.graph_path.hidden, nodes)))[:, 0].softmax(0) @ nodes


def path_a(layer, h, case):
    refined = case.drop(lin(layer.refine, h).relu(), 0.1)
    attention = gate(layer.scores, refined, case, 0.25, torch.relu, lin0)[:, 0].softmax(0)
    return leaky(lin(layer.output, attention @ refined)), attention


def path_m(layer, h, case):
    heads = h.split(64, 1)
    attention = [(head @ query / 8).softmax(0) for head, query in zip(heads, layer.queries, strict=True)]
    joined = torch.cat([weights @ head for weights, head in zip(attention, heads, strict=True)])
    return leaky(lin(layer.output, joined)), sum(attention) / 4


def gdfmil(
    model, x, case, draws, graph="clusters", bag_path=path_a, neighbors=10, temperature=0.5, noisy=False, noise=0
):
    nodes = h = leaky(lin(model.embed, x))
    if graph == "clusters":
        scores = lin(model.mapping.cluster_scores, h) + noise
        if case.training or noisy:
            scores = scores - (-draws[-1].split(SIZES)[case.index].log()).log()
        nodes = (scores / temperature).softmax(1).T @ h
    g = graph_vector(model, nodes, neighbors) if graph else None
    r, attention = bag_path(model.bag_path, h, case) if bag_path else (None, None)
    if graph and bag_path:
        u = lin(model.fusion.gate, torch.cat([g, r])).sigmoid()
        b = u * g + (1 - u) * leaky(lin(model.fusion.blend, torch.cat([g, r])))
    else:
        b = g if graph else r
    logits = lin(model.classifier, case.drop(leaky(lin(model.hidden, b)), 0.1))
    return Result(logits, attention, case.cross_entropy(logits))


VARIANTS = {
    "gdfmil": {},
    "gdfmil-m": {"bag_path": path_m},
    "gdfmil-nobfep": {"bag_path": None},
    "gdfmil-nogfep": {"graph": None},
    "gdfmil-noabmm": {"graph": "instances"},
    "gdfmil-noabmm-m": {"graph": "instances", "bag_path": path_m},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_follows_its_equations(name, fixed_dropout, uniform_draws):
    check_both_modes(build(name, noise_at_evaluation=False), partial(gdfmil, draws=uniform_draws, **VARIANTS[name]))


def test_options_and_three_classes(fixed_dropout, uniform_draws):
    model = build("gdfmil", 3, clusters=20, neighbors=4, temperature=1.0, noise_at_evaluation=False)
    assert model.mapping.cluster_scores.out_features == 20
    check_both_modes(model, partial(gdfmil, draws=uniform_draws, neighbors=4, temperature=1.0), classes=3)


def test_the_paper_protocol_keeps_the_noise_at_evaluation(uniform_draws):
    check_evaluation(build_for_paper("gdfmil"), partial(gdfmil, draws=uniform_draws, noisy=True), random_bags())


def test_evaluation_averages_eight_seeded_draws_whatever_the_order_and_the_other_bags():
    def averaged(model, x, case):
        ranks = (x @ torch.tensor(np.random.RandomState(0).standard_normal(x.shape[1]))).argsort().argsort()
        noise = torch.tensor(np.random.RandomState(0).gumbel(size=(len(x), 8, 10)))[ranks]
        results = [gdfmil(model, x, case, None, noise=noise[:, draw]) for draw in range(8)]
        return Result(torch.stack([each.logits.softmax(0) for each in results]).mean(0).log(), results[0].scores)

    model, bags = build("gdfmil"), random_bags()
    check_evaluation(model, averaged, bags)
    close(model([bag.flip(0) for bag in bags]).logits, model(bags).logits)


@pytest.mark.parametrize(("text", "value"), [("no", False), ("FALSE", False), ("1", True)])
def test_the_noise_option_takes_any_spelling_of_a_switch(text, value):
    assert parse_spec(f"gdfmil:noise_at_evaluation={text}", FAIR, {}).options["noise_at_evaluation"] is value


def test_the_groups_hold_six_variants_and_thirty_settings():
    sizes = (10, 20, 50, 100, 200)
    pairs = [(clusters, neighbors) for index, clusters in enumerate(sizes) for neighbors in sizes[: index + 1]]
    grid = [f"{name}:clusters={c},neighbors={n}" for name in ("gdfmil", "gdfmil-m") for c, n in pairs]
    assert sorted(list_models("gdfmil-grid")) == sorted(grid)
    assert list_models("gdfmil-ablation") == list(VARIANTS)


AFFINE_MAPS = """
    embed mapping.cluster_scores graph_learning.query graph_learning.key graph_learning.from_choosers
    graph_learning.from_self graph_learning.gate_own graph_learning.gate_context graph_learning.gate
    graph_learning.from_sum graph_learning.from_product graph_path.hidden graph_path.score bag_path.refine
    bag_path.scores.content bag_path.scores.gate bag_path.scores.score bag_path.output fusion.gate fusion.blend
    hidden classifier
"""


@pytest.mark.parametrize(("neighbors", "logits"), [(10, [0.13167720, 0.42841029]), (4, [0.13083037, 0.42621266])])
@torch.no_grad()
def test_outputs_of_the_released_model(neighbors, logits):
    model = (
        create_model("gdfmil", in_dim=20, num_classes=2, neighbors=neighbors, noise_at_evaluation=False).double().eval()
    )
    for seed, name in enumerate(AFFINE_MAPS.split(), 1):
        layer, random = model.get_submodule(name), np.random.RandomState(seed)
        weight = layer.weight.T if isinstance(layer, InputLinear) else layer.weight
        weight.copy_(torch.tensor(random.standard_normal(weight.shape) / np.sqrt(weight.shape[1])))
        if layer.bias is not None:
            layer.bias.copy_(torch.tensor(0.1 * random.standard_normal(len(weight))))
    output = model(torch.tensor(np.random.RandomState(0).standard_normal((13, 20))))
    assert output.logits[0].tolist() == pytest.approx(logits, abs=1e-7)
    assert output.instance_scores[:3].tolist() == pytest.approx([0.06626243, 0.07735111, 0.06765768], abs=1e-7)


@pytest.mark.parametrize("over", ["clusters", "instances"])
def test_the_mean_of_choosers_is_sageconv(over):
    layer, (nodes,) = build("gdfmil").graph_learning, random_bags([12], 256)
    queries, keys = layer.query(nodes), layer.key(nodes)
    if over == "clusters":
        means = ClusterGraph(queries[None], keys[None], 2).mean_of_choosers(nodes[None])[0]
    else:
        means = InstanceGraph(queries, keys, 2, Batch.of([nodes])).mean_of_choosers(nodes)
    edges = torch.stack([torch.arange(12).repeat_interleave(2), (queries @ keys.T).topk(2).indices.flatten()])
    assert len(edges[1].unique()) < 12  # some node is chosen by no one
    oracle = SAGEConv(256, 128, aggr="mean").double()
    oracle.lin_l.load_state_dict(layer.from_choosers.state_dict())
    oracle.lin_r.load_state_dict(layer.from_self.state_dict())
    close(layer.from_choosers(means) + layer.from_self(nodes), oracle(nodes, edges))
