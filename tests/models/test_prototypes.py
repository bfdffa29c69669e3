"""PANTHER and DeepAttnMISL, which sort instances by the centres of the training bags."""

from functools import partial

import pytest
import torch
from torch.distributions import Normal

from mil_bench import BagSet
from models.harness import WIDTH, build, check_both_modes, close, fit, logits_of, random_bags, training_set
from models.literal import Result, euclidean, lin, lin0


def panther(model, x, case, steps=1, strength=1, variance=1):
    centres = model.centres
    shares, means, variances = x.new_ones(16) / 16, centres, torch.full_like(centres, variance)
    for _ in range(steps):
        joint = shares * Normal(means, variances.sqrt()).log_prob(x[:, None]).sum(2).exp()
        q = (joint / joint.sum(1, keepdim=True))[:, :, None]
        counts = q.sum(0) + strength
        shares = counts[:, 0] / (len(x) + 16 * strength)
        means = ((q * x[:, None]).sum(0) + strength * centres) / counts
        scatter = (q * (x[:, None] - means) ** 2).sum(0)
        variances = (scatter + strength * (variance + (centres - means) ** 2)) / counts
    logits = lin0(model.classifier, torch.cat([shares, *means, *variances]))
    return Result(logits, None, case.cross_entropy(logits))


def deepattnmisl(model, x, case):
    nearest = euclidean(x, model.centres.T).argmin(1)
    present, places, sizes = nearest.unique(return_inverse=True, return_counts=True)
    clusters = torch.stack([lin(model.embed, x[nearest == k]).relu().mean(0) for k in present])
    attention = lin(model.score, lin(model.hidden, clusters).tanh())[:, 0].softmax(0)
    logits = lin(model.classifier, case.drop(lin(model.head, attention @ clusters).relu(), 0.5))
    penalty = 1e-5 * sum(weight.abs().sum() for weight in model.parameters())
    return Result(logits, (attention / sizes)[places], case.cross_entropy(logits) + penalty if case.training else None)


def fitted(name, classes=2, **options):
    model = build(name, classes, **options)
    fit(model, *training_set(20))
    return model


@pytest.mark.parametrize("options", [{}, {"steps": 3, "strength": 0.1, "variance": 2.0}])
def test_panther_follows_its_equations(options, fixed_dropout):
    check_both_modes(fitted("panther", 3, **options), partial(panther, **options), classes=3)


@pytest.mark.parametrize("classes", [2, 3])
def test_deepattnmisl_follows_its_equations(classes, fixed_dropout):
    check_both_modes(fitted("deepattnmisl", classes), deepattnmisl, classes=classes)


@pytest.mark.parametrize(("name", "option"), [("panther", "prototypes"), ("deepattnmisl", "clusters")])
def test_the_centres_are_those_of_the_training_bags_alone(name, option):
    clouds = [bag + 20 * place for place, bag in enumerate(random_bags([9, 5, 7, 8]))]
    model = build(name, **{option: 3})
    fit(model, clouds[:3], [0, 1, 0], held_out=BagSet.of(clouds[3:]))
    centres = model.centres if name == "panther" else model.centres.T
    close(centres[centres[:, 0].argsort()], torch.stack([cloud.mean(0) for cloud in clouds[:3]]))


@pytest.mark.parametrize("name", ["panther", "deepattnmisl"])
def test_fewer_training_instances_than_centres(name):
    model = build(name)
    fit(model, [*random_bags([1]), torch.ones(2, WIDTH, dtype=torch.float64)], [0, 1])
    assert logits_of(model, *random_bags()).isfinite().all()
