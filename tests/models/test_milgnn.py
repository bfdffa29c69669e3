import numpy as np
import pytest
import torch
from torch_geometric.nn import SAGEConv, dense_diff_pool

from baselines import milgnn as module
from mil_bench import BagSet, Batch
from mil_bench.model.traits import traits_of
from mil_bench.settings.protocols import FAIR, PAPER
from models.harness import SIZES, build, build_for_paper, check_loss, close, labels_for, random_bags
from models.literal import Case, batch_norm, euclidean, leaky, lean, lin


def graph(x):
    gaps, own = euclidean(x, x), torch.eye(len(x), dtype=torch.bool)
    return (own | (gaps < gaps[~own].mean())).double()


def sage(layer, graphs, inputs, training):
    """Over all the bags at once, since they share the normalisation."""
    rows = torch.cat([torch.diag(1 / a.sum(1)) @ a @ z for a, z in zip(graphs, inputs, strict=True)])
    return batch_norm(layer.norm, leaky(lin(layer.linear, rows)), training).split([len(z) for z in inputs])


def milgnn(model, bags, training):
    """The nodes, each bag's inputs to the three heads, and its link penalty."""
    graphs = [graph(x) for x in bags]
    nodes = sage(model.node_layer, graphs, bags, training)
    shares = [
        leaky(lin(model.cluster_scores, z)).softmax(1) for z in sage(model.assignment_layer, graphs, bags, training)
    ]
    clusters = [s.T @ z for s, z in zip(shares, nodes, strict=True)]
    pooled_graphs = [s.T @ a @ s + torch.eye(2) for s, a in zip(shares, graphs, strict=True)]
    mixed = sage(model.cluster_layer, pooled_graphs, clusters, training)
    links = torch.stack([(a - s @ s.T).norm() / len(a) ** 2 for s, a in zip(shares, graphs, strict=True)])
    return nodes, [torch.stack([z.amax(0) for z in level]) for level in (nodes, clusters, mixed)], links


def head(layers, rows):
    return lin(layers[2], leaky(lin(layers[0], rows)))


def mean_loss(logits, labels):
    return sum(Case(label=label).cross_entropy(row) for row, label in zip(logits, labels, strict=True)) / len(labels)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("sizes", [SIZES, (3, 210, 6)], ids=str)
def test_follows_its_equations(classes, sizes):
    model, bags = build("milgnn", classes), random_bags(sizes)
    nodes, summaries, _ = milgnn(model, bags, False)
    expected = (sum(head(*pair).softmax(1) for pair in zip(model.heads, summaries, strict=True)) / 3).log()
    output = model(bags)
    close(output.logits, expected)
    scores = [lean(head(model.heads[0], z), logits) for z, logits in zip(nodes, expected, strict=True)]
    close(output.instance_scores, torch.cat(scores))

    labels = labels_for(bags, classes)
    _, summaries, links = milgnn(model, bags, True)
    loss = sum(mean_loss(head(*pair), labels) for pair in zip(model.heads, summaries, strict=True)) + 0.5 * links.mean()
    batch = Batch.of(bags, labels)
    check_loss(model, model.train()(batch).loss(batch.labels), loss)


def test_the_paper_protocol_has_the_last_head_alone():
    model, bags = build_for_paper("milgnn").train(), random_bags()
    batch, (last,) = Batch.of(bags, labels_for(bags)), model.heads
    expected = mean_loss(head(last, milgnn(model, bags, True)[1][2]), labels_for(bags))
    check_loss(model, model(batch).loss(batch.labels), expected)


@torch.no_grad()
def test_the_first_layer_is_sageconv_with_no_root_weight():
    model, (bag,) = build("milgnn"), random_bags([15])
    joined, means = model.bag_graph(Batch.of([bag]))
    oracle = SAGEConv(12, 12, aggr="mean", root_weight=False).double()
    oracle.lin_l.load_state_dict(model.node_layer.linear.state_dict())
    close(model.node_layer.linear(means), oracle(bag, joined.nonzero().T))


@torch.no_grad()
def test_pooling_and_the_link_penalty_are_dense_diff_pool():
    model, (bag,), seen = build("milgnn"), random_bags([15]), {}
    for layer in (model.node_layer, model.cluster_scores, model.cluster_layer):
        layer.register_forward_hook(lambda layer, inputs, output: seen.update({layer: (inputs[0], output.clone())}))
    losses = model(Batch.of([bag], [1])).losses
    nodes, scores = seen[model.node_layer][1], leaky(seen[model.cluster_scores][1])
    (clusters,), (pooled,), link, _ = dense_diff_pool(nodes, graph(bag), scores)
    close(losses["link"], 0.5 * link)
    looped = pooled + torch.eye(2)
    close(seen[model.cluster_layer][0], looped @ clusters / looped.sum(1, keepdim=True))
    # Undoing the model's mean shows that pooling kept the sum of the nodes.
    close(torch.linalg.solve(looped / looped.sum(1, keepdim=True), seen[model.cluster_layer][0]).sum(0), nodes.sum(0))


def test_extreme_radii_and_tiny_bags(monkeypatch):
    bag, pair, single = random_bags([9, 2, 1])
    for features, radius in ((bag, 0), (pair, None), (single, None)):
        assert torch.equal(module.adjacency(features, radius), torch.eye(len(features), dtype=torch.bool))
    complete = module.adjacency(bag, torch.inf)
    monkeypatch.setattr(module, "adjacency", lambda features: complete)
    model = build("milgnn")
    nodes = model.node_layer(model.bag_graph(Batch.of([bag]))[1])
    close(nodes, nodes[0].expand_as(nodes))


@torch.no_grad()
def test_running_statistics_count_real_nodes_alone():
    model, bags = build("milgnn").train(), random_bags()
    norm = model.node_layer.norm
    rows = leaky(lin(model.node_layer.linear, torch.cat([graph(x) @ x / graph(x).sum(1, keepdim=True) for x in bags])))
    expected = [0.9 * norm.running_mean + 0.1 * rows.mean(0), 0.9 * norm.running_var + 0.1 * rows.var(0)]
    model(bags)
    close([norm.running_mean, norm.running_var], expected)


@pytest.mark.parametrize("protocol", [FAIR, PAPER], ids=["fair", "paper"])
@pytest.mark.parametrize(("count", "steps"), [(32, [16, 16]), (33, [16, 17]), (34, [16, 16, 2])])
def test_steps_are_whole_shuffled_batches_of_sixteen_and_never_one_bag(protocol, count, steps):
    model, bags = build("milgnn"), random_bags([2000, *[3] * (count - 1)], 1)
    recipe, train = protocol.recipe_for(traits_of(model), {}), BagSet.of(bags, labels_for(bags))
    plan = model.plan_epoch(train, np.arange(count), recipe.batch_size, np.random.default_rng(0))
    assert recipe.shuffle
    assert sorted(np.hstack(plan).ravel()) == list(range(count))
    assert [batch.count for step in plan for batch, _ in train.pieces(step, 0)] == steps
