"""MeanMIL, MaxMIL, ABMIL and GAMIL."""

from functools import partial

import pytest
import torch

from models.harness import SIZES, build, build_for_paper, check_both_modes, close, logits_of, random_bags
from models.literal import Result, gate, lean, lin


def embed(model, x, case):
    return case.drop(lin(model.embed, x).relu(), 0.1)


def pooled_logits(model, x, case, pool):
    instance_logits = lin(model.classifier, embed(model, x, case))
    logits = pool(instance_logits, 0)
    return Result(logits, lean(instance_logits, logits), case.cross_entropy(logits))


def abmil(model, x, case):
    h = embed(model, x, case)
    attention = lin(model.score, lin(model.hidden, h).tanh())[:, 0].softmax(0)
    logits = lin(model.classifier, attention @ h)
    return Result(logits, attention, case.cross_entropy(logits))


def gamil(model, x, case, activation=torch.tanh):
    h = embed(model, x, case)
    attention = gate(model.scores, h, case, 0.25, activation)[:, 0].softmax(0)
    logits = lin(model.classifier, attention @ h)
    return Result(logits, attention, case.cross_entropy(logits))


REFERENCES = {
    "meanmil": partial(pooled_logits, pool=torch.mean),
    "maxmil": partial(pooled_logits, pool=torch.amax),
    "abmil": abmil,
    "gamil": gamil,
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", REFERENCES)
def test_follows_its_equations(name, classes, fixed_dropout):
    check_both_modes(build(name, classes), REFERENCES[name], classes=classes)


def test_gamil_has_relu_under_the_paper_protocol(fixed_dropout):
    check_both_modes(build_for_paper("gamil"), partial(gamil, activation=torch.relu))


@pytest.mark.parametrize("name", ["meanmil", "abmil"])
def test_repeating_the_bag_changes_nothing(name):
    (bag,) = random_bags([7])
    close(*logits_of(build(name), bag, bag.repeat(3, 1)))


def test_meanmil_averages_its_one_instance_bags():
    model, (bag,) = build("meanmil"), random_bags([7])
    close(logits_of(model, bag)[0], logits_of(model, *bag.split(1)).mean(0))


def test_maxmil_ignores_duplicates_and_never_falls_as_a_bag_grows():
    model, (bag,) = build("maxmil"), random_bags([12])
    close(*logits_of(model, bag, torch.cat([bag, bag[3:4]])))
    steps = logits_of(model, *(bag[:size] for size in range(1, 13))).diff(dim=0)
    assert steps.min() >= -1e-12
    assert steps.max() > 0


def test_maxmil_is_meanmil_on_one_instance():
    maxmil, meanmil, bags = build("maxmil"), build("meanmil"), random_bags([1, 1])
    meanmil.load_state_dict(maxmil.state_dict())
    close(logits_of(maxmil, *bags), logits_of(meanmil, *bags))


def test_abmil_with_no_scores_is_meanmil():
    model, meanmil = build("abmil"), build("meanmil")
    meanmil.embed, meanmil.classifier = model.embed, model.classifier
    torch.nn.init.zeros_(model.score.weight)
    close(logits_of(model, *random_bags()), logits_of(meanmil, *random_bags()))


def test_gamil_with_an_open_gate_is_abmil():
    model, plain = build("gamil"), build("abmil")
    plain.embed, plain.classifier = model.embed, model.classifier
    plain.hidden, plain.score = model.scores.content, model.scores.score
    torch.nn.init.constant_(model.scores.gate.bias, 100)
    close(logits_of(model, *random_bags()), logits_of(plain, *random_bags()))


def test_gamil_attention_sums_to_one_in_each_bag():
    attention = build("gamil")(random_bags()).instance_scores.detach()
    assert [float(part.sum()) for part in attention.split(SIZES)] == pytest.approx([1] * len(SIZES))
