import copy

import numpy as np
import pytest
import torch

from mil_bench import BagSet, Batch, create_model
from mil_bench.settings.protocols import FAIR
from mil_bench.training.trainer import Stepper
from models.harness import WIDTH, check_both_modes, close, fit, logits_of, random_bags, randomise, training_set
from models.literal import Result, batch_norm, euclidean, leaky, lin, logit_pair

REFERENCE_SIZES = [3, 1, 7, 4]
FROZEN = ("mix_bag", "mix_knowledge", "rank")


def with_knowledge(classes=2):
    model = create_model("dkmil", in_dim=WIDTH, num_classes=classes).double()
    model.take_knowledge(*random_bags([14, sum(REFERENCE_SIZES)], seed=3), torch.tensor(REFERENCE_SIZES))
    return randomise(model, skip=["mix_knowledge"])  # whose output is already cached


def mix(block, z, training):
    parts = slice(16), slice(16, 32), slice(32, None)
    u, v, w = (batch_norm(block.norm, leaky(lin(block.linear, z)[:, part]), training, part) for part in parts)
    return z + (u @ v.T).softmax(0) @ w


def rank(block, table, case):
    u, v = leaky(case.drop(lin(block.left, table), 0.1)), case.drop(lin(block.right, table), 0.1).tanh()
    return lin(block.score, leaky(case.drop(lin(block.back, u.T @ v), 0.1)).T)[:, 0]


def pool(block, z, case):
    h = leaky(case.drop(lin(block.embed, z), 0.1))
    f = case.drop(lin(block.content, h), 0.1).tanh() * leaky(case.drop(lin(block.gate, h), 0.1))
    attention = leaky(case.drop(lin(block.score, f), 0.1))[:, 0].softmax(0)
    return leaky(lin(block.output, attention @ h)), attention


def compare(block, x, case):
    gaps = euclidean(mix(block.mix_bag, x, case.training), mix(block.mix_knowledge, block.knowledge, True))
    table = mix(block.mix_table, gaps.detach(), case.training)
    return table, rank(block.rank, table, case)


def dkmil(model, bag, case):
    x = bag.repeat(2, 1) if len(bag) == 1 else bag
    table, scores = compare(model.to_prototypes, x, case)
    by_prototype = table[:, scores.argsort(descending=True)[:10]].softmax(1)
    table, scores = compare(model.to_references, x, case)
    best = [int(columns[scores[columns].argmax()]) for columns in torch.arange(len(scores)).split(REFERENCE_SIZES)]
    z = leaky(lin(model.fuse, torch.cat([x, by_prototype, table[:, best].softmax(1)], 1)))
    h, attention = pool(model.second_pool, torch.cat([z, pool(model.first_pool, z, case)[0].expand_as(z)], 1), case)
    logits = logit_pair(lin(model.classifier, leaky(case.drop(lin(model.hidden, h), 0.1))))
    return Result(logits, attention.view(-1, len(bag)).sum(0), case.cross_entropy(logits))


@pytest.mark.parametrize("classes", [2, 3])
def test_follows_its_equations(classes, fixed_dropout):
    check_both_modes(with_knowledge(classes), dkmil, classes=classes)


def test_running_statistics_move_as_if_the_bags_came_one_at_a_time():
    together, bags = with_knowledge().train(), random_bags()
    apart, before = copy.deepcopy(together), together.to_prototypes.mix_bag.norm.running_mean.clone()
    together(bags)
    for bag in bags:
        apart(bag)
    close(together.state_dict(), apart.state_dict())
    block = together.to_prototypes.mix_bag
    for bag in bags:
        before = 0.9 * before + 0.1 * leaky(lin(block.linear, bag)).mean(0)
    close(block.norm.running_mean, before)


def test_knowledge_features_are_distributions_over_ten_prototypes_and_the_reference_bags():
    batch = Batch.of(random_bags([4, 9]))
    for features, columns in zip(with_knowledge().knowledge_features(batch.dense, batch), (10, 4), strict=True):
        assert features.shape == (13, columns)
        assert features.sum(1).tolist() == pytest.approx([1] * 13)


def test_an_update_moves_every_block_but_the_six_frozen_ones():
    model, (bags, labels) = create_model("dkmil", in_dim=WIDTH, num_classes=2), training_set(10)
    fit(model, bags, labels)
    before = copy.deepcopy(model)
    Stepper(model, BagSet.of(bags, labels), FAIR.recipe, np.random.default_rng(0))()
    for name, weight in model.named_parameters():
        if name.endswith("weight") or any(block in name for block in FROZEN):
            assert torch.equal(weight, before.get_parameter(name)) == any(block in name for block in FROZEN), name


def test_the_knowledge_ignores_labels_and_held_out_bags():
    (bags, labels), knowledge = training_set(12), []
    for classes, seed in ((labels, 1), (labels[::-1], 2)):
        model = create_model("dkmil", in_dim=WIDTH, num_classes=2)
        fit(model, bags, classes, BagSet.of(random_bags(seed=seed)))
        knowledge.append([model.to_prototypes.knowledge, model.to_references.knowledge, model.reference_sizes])
    close(*knowledge, 0)


def test_a_saved_model_brings_its_knowledge():
    saved, restored = with_knowledge(), create_model("dkmil", in_dim=WIDTH, num_classes=2).double()
    with pytest.raises(RuntimeError, match="must be fitted"):
        restored(random_bags())
    restored.restore(saved.state_dict())
    close(logits_of(restored, *random_bags()), logits_of(saved, *random_bags()))
