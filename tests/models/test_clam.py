from functools import partial

import pytest
import torch
import torch.nn.functional as F

from baselines.clam import extremes
from mil_bench import Batch
from models.harness import SIZES, build, build_for_paper, check_both_modes, close, gradients, logits_of, random_bags
from models.literal import Result, gate, lin, main_class

BOTH = pytest.mark.parametrize("name", ["clamsb", "clammb"])


def clam(model, x, case, name, instance_loss=True):
    h = case.drop(lin(model.embed, x).relu(), 0.1)
    attention, classes = gate(model.scores, h, case, 0.25).softmax(0).T, model.classifier.out_features
    assert len(attention) == (classes if name == "clammb" else 1)
    attention = attention.expand(classes, -1)
    logits = torch.stack([lin(model.classifier, attention[c] @ h)[c] for c in range(classes)])
    loss = case.cross_entropy(logits)
    if case.training and instance_loss:
        k, ranked = min(8, len(x) // 2), attention[case.label].argsort(descending=True).tolist()
        votes = lin(model.instance_heads, h)[:, 2 * case.label : 2 * case.label + 2]
        targets = [(i, 1) for i in ranked[:k]] + [(i, 0) for i in ranked[::-1][:k]]
        terms = [F.softplus(1 + votes[i, 1 - target] - votes[i, target]) for i, target in targets]
        loss = 0.7 * loss + 0.3 * sum(terms) / max(2 * k, 1)
    return Result(logits, attention[main_class(logits)], loss)


@BOTH
@pytest.mark.parametrize("classes", [2, 3])
def test_follows_its_equations(name, classes, fixed_dropout):
    check_both_modes(build(name, classes), partial(clam, name=name), classes=classes)


@BOTH
def test_the_paper_protocol_has_the_bag_loss_alone(name, fixed_dropout):
    check_both_modes(build_for_paper(name), partial(clam, name=name, instance_loss=False))


@BOTH
def test_logits_ignore_the_label(name):
    model, bags = build(name), random_bags([6, 9])
    close(model(Batch.of(bags, [0, 1])).logits, model(Batch.of(bags, [1, 0])).logits)


def test_the_two_ends_are_disjoint_and_inside_the_bag():
    batch = Batch.of(random_bags())
    rows, weights = extremes(torch.ones(batch.total, dtype=torch.float64), batch)  # every instance ties
    for start, size, own, used in zip(batch.host_starts, SIZES, rows, weights > 0, strict=True):
        picked = own[used].tolist()
        assert len(picked) == len(set(picked)) == 2 * min(8, size // 2)
        assert all(start <= row < start + size for row in picked)


@BOTH
def test_only_the_true_class_has_its_head_trained(name):
    model, batch = build(name, 3).train(), Batch.of(random_bags([9]), [1])
    gradient = gradients(model(batch).loss(batch.labels), model)["instance_heads.weight"]
    assert gradient.view(3, -1).any(1).tolist() == [False, True, False]


def test_equal_branches_make_the_single_branch_model():
    single, multiple = build("clamsb"), build("clammb")
    shapes = multiple.state_dict()
    multiple.load_state_dict({name: value.expand_as(shapes[name]) for name, value in single.state_dict().items()})
    close(logits_of(multiple, *random_bags()), logits_of(single, *random_bags()))
