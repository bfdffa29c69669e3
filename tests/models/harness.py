"""Build models and bags in float64, and compare a batched model with a one-bag reference."""

from dataclasses import replace

import numpy as np
import torch

from mil_bench import BagSet, Batch, create_model
from mil_bench.model.traits import traits_of
from mil_bench.settings.protocols import FAIR, PAPER
from mil_bench.training.trainer import prepare
from models.literal import Case

WIDTH = 12
SIZES = (5, 1, 23, 2, 9, 17)


def close(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def differ(first, second):
    return bool((first - second).abs().max() > 1e-6)


def random_bags(sizes=SIZES, width=WIDTH, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(size, width, dtype=torch.float64, generator=generator) for size in sizes]


def labels_for(bags, classes=2):
    return [(index + 1) % classes for index in range(len(bags))]


def training_set(count, width=WIDTH, classes=2, seed=2):
    """Bags of 2 to 7 instances, with the first instance shifted by the bag's class."""
    bags = random_bags(np.random.default_rng(seed).integers(2, 8, count), width, seed)
    labels = labels_for(bags, classes)
    for bag, label in zip(bags, labels, strict=True):
        bag[0, label] += 3
    return bags, labels


@torch.no_grad()
def randomise(module, skip=()):
    """Move every weight and running statistic off its start, so that zero biases and unit gains hide nothing."""
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if any(part in name for part in skip):
            continue
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith("running_mean") or isinstance(tensor, torch.nn.Parameter):
            noise = torch.randn(tensor.shape)
            tensor.add_(noise * (tensor.std() if tensor.ndim > 1 and tensor.numel() > 1 else 0.1))
    return module


def build(name, classes=2, width=WIDTH, **options):
    return randomise(create_model(name, in_dim=width, num_classes=classes, **options).double()).eval()


def build_for_paper(name, classes=2):
    with torch.device("meta"):
        options = PAPER.options_for(traits_of(create_model(name, in_dim=WIDTH, num_classes=classes)))
    return build(name, classes, **options)


def fit(model, bags, labels, held_out=None, seed=0, **recipe):
    """Run the model's `fit` under the default protocol, and return its notes."""
    recipe = replace(FAIR.recipe_for(traits_of(model), {}), **recipe)
    return prepare(model, BagSet.of(bags, labels), recipe, np.random.default_rng(seed), held_out=held_out)


@torch.no_grad()
def logits_of(model, *bags):
    return model.eval()(list(bags)).logits


def gradients(loss, module):
    """By name, with zeros for the trainable parameters that the loss does not reach."""
    names, weights = zip(*((n, p) for n, p in module.named_parameters() if p.requires_grad), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True), strict=True))


def reached(loss, module):
    """The top-level layers that get a gradient."""
    return {name.split(".")[0] for name, gradient in gradients(loss, module).items() if gradient.any()}


@torch.no_grad()
def check_evaluation(model, reference, bags):
    """`reference(model, bag, case)` returns a `Result`. Instance scores are compared where it gives them."""
    output = model.eval()(Batch.of(bags))
    results = [reference(model, bag, Case(index)) for index, bag in enumerate(bags)]
    close(output.logits, torch.stack([result.logits for result in results]))
    if results[0].scores is not None:
        close(output.instance_scores, torch.cat([result.scores for result in results]))


def check_loss(model, actual, expected):
    close(actual, expected)
    close(gradients(actual, model), gradients(expected, model), 1e-8)


def check_training(model, reference, bags, labels, epoch=0):
    """The logits, the mean loss and all its gradients. Needs the `fixed_dropout` fixture. The model runs first."""
    batch = Batch.of(bags, labels, epoch=epoch)
    output = model.train()(batch)
    results = [reference(model, bag, Case(index, labels[index])) for index, bag in enumerate(bags)]
    close(output.logits, torch.stack([result.logits for result in results]))
    check_loss(model, output.loss(batch.labels), torch.stack([result.loss for result in results]).mean())


def check_both_modes(model, reference, bags=None, classes=2):
    bags = bags or random_bags()
    check_evaluation(model, reference, bags)
    check_training(model, reference, bags, labels_for(bags, classes))


def spy(monkeypatch, owner, name):
    """Let a function run as usual, and collect the positional arguments and the result of each call."""
    calls, original = [], getattr(owner, name)

    def recording(*arguments, **keywords):
        calls.append((arguments, original(*arguments, **keywords)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recording)
    return calls
