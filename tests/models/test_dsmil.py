import math

import pytest
import torch

from mil_bench import Batch
from models.harness import build, check_both_modes, random_bags, reached
from models.literal import Result, lin, main_class


def dsmil(model, x, case):
    instance_logits = lin(model.instance_classifier, x)
    queries = lin(model.query, lin(model.embed, x).relu()).tanh()
    attention = [(queries @ queries[i] / math.sqrt(128)).softmax(0) for i in instance_logits.argmax(0)]
    logits = lin(model.classifier, torch.cat([weights @ x for weights in attention]))
    loss = (case.cross_entropy(logits) + case.cross_entropy(instance_logits.amax(0))) / 2 if case.training else None
    return Result(logits, attention[main_class(logits)], loss)


@pytest.mark.parametrize("classes", [2, 3])
def test_follows_its_equations(classes, fixed_dropout):
    check_both_modes(build("dsmil", classes), dsmil, classes=classes)


def test_the_bag_loss_does_not_train_the_instance_stream():
    model = build("dsmil").train()
    losses = model(Batch.of(random_bags([5, 8]), [0, 1])).losses
    assert reached(losses["bag"], model) == {"embed", "query", "classifier"}
    assert reached(losses["critical"], model) == {"instance_classifier"}


def test_pooled_vectors_lie_within_the_bag():
    model, bags, seen = build("dsmil"), random_bags(), []
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(bags)
    for bag, vectors in zip(bags, seen[0].unflatten(1, (2, -1)), strict=True):
        assert ((bag.amin(0) - 1e-12 <= vectors) & (vectors <= bag.amax(0) + 1e-12)).all()
