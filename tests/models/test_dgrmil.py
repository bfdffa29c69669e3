import copy

import numpy as np
import pytest
import torch

from baselines.dgrmil import alignment_loss, diversity_loss
from mil_bench import BagSet, Batch
from models.harness import (
    build,
    build_for_paper,
    check_evaluation,
    check_training,
    close,
    differ,
    logits_of,
    random_bags,
)
from models.literal import Result, cosine, layer_norm, lin
from models.literal_nystrom import merged_nystrom


class Reference:
    """Called on the bags of one batch in turn, it moves its own copy of the centres."""

    def __init__(self, model):
        self.centres = list(model.centres.clone())
        self.vectors = lin(model.refine, lin(model.embed, model.global_vectors).relu()).relu()
        self.tokens = torch.cat([model.class_token[None], self.vectors])
        self.update = merged_nystrom(model.global_attention, layer_norm(model.global_norm_in, self.tokens))

    def __call__(self, model, x, case):
        e = case.drop_rows(lin(model.refine, case.drop_rows(lin(model.embed, x).relu(), 0.1)).relu(), 0.1)
        update = merged_nystrom(model.instance_attention, layer_norm(model.instance_norm_in, e))
        h = layer_norm(model.instance_norm_out, e + case.drop_rows(update, 0.4))
        u = layer_norm(model.global_norm_out, self.tokens + case.drop_rows(self.update, 0.4))
        queries, keys = lin(model.query, u[0]).split(64), lin(model.cross_attention.key, h).split(64, 1)
        attention = [(k @ q / 8).softmax(0) for q, k in zip(queries, keys, strict=True)]
        values = lin(model.cross_attention.value, h).split(64, 1)
        o = lin(model.cross_output, torch.cat([case.drop(a, 0.4) @ v for a, v in zip(attention, values, strict=True)]))
        logits = lin(model.classifier, layer_norm(model.head_norm, lin(model.head, o)))
        loss = case.cross_entropy(logits) + self.extra_losses(e, case.label) if case.training else None
        return Result(logits, sum(attention) / 8, loss)

    def extra_losses(self, embedded, label):
        self.centres[label] = 0.4 * self.centres[label] + 0.6 * embedded.detach().mean(0)
        negative, positive = self.centres
        alignment = sum((1 - cosine(g, positive) + cosine(g, negative)).relu() for g in self.vectors) / 5
        units = self.vectors / self.vectors.norm(dim=1, keepdim=True)
        return 0.1 * alignment - 0.1 * torch.logdet(units @ units.T + 1e-10 * torch.eye(5, dtype=torch.float64))


def test_evaluation_follows_its_equations():
    model = build("dgrmil", 3)
    check_evaluation(model, Reference(model), random_bags([19, 1, 6]))


def test_training_follows_its_equations(fixed_dropout):
    model = build("dgrmil")
    reference = Reference(model)
    check_training(model, reference, random_bags([4, 18, 1, 3]), [1, 0, 1, 0], epoch=9)
    close(model.centres, torch.stack(reference.centres))


def test_the_bags_of_a_step_move_the_centres_in_the_order_of_the_step(fixed_dropout):
    together, bags, labels, order = build("dgrmil").train(), random_bags([2, 9, 4, 6]), [1, 1, 0, 1], [1, 3, 2, 0]
    apart = copy.deepcopy(together)
    loss = together.accumulate(BagSet.of(bags, labels), np.array(order)[:, None], 9)
    batches = [Batch.of([bags[index]], [labels[index]], epoch=9) for index in order]
    close(loss, sum(apart(batch).loss(batch.labels) for batch in batches) / 4)
    close(together.centres, apart.centres)


def test_the_extra_losses_wait_for_their_share_of_the_run_and_never_under_the_paper_protocol():
    def losses(model, epoch):
        return set(model.train()(Batch.of(random_bags([3]), [1], epoch=epoch)).losses)

    model = build("dgrmil")
    for model.run_epochs, first in ((200, 9), (30, 2)):
        assert [losses(model, epoch) for epoch in (0, first - 1, first)] == [set(), set(), {"alignment", "diversity"}]
    assert losses(build_for_paper("dgrmil"), 50) == set()


def test_a_bag_moves_the_centre_of_its_class_in_training_alone():
    model = build("dgrmil", 3)

    def moved(label, training):
        before = model.centres.clone()
        model.train(training)(Batch.of(random_bags([9]), [label]))
        return (model.centres != before).any(1).tolist()

    assert [moved(label, True) for label in range(3)] == [[True, False], [False, True], [False, True]]
    assert moved(1, False) == [False, False]


def test_order_matters():
    (bag,) = random_bags([7])
    assert differ(*logits_of(build("dgrmil"), bag, bag.flip(0)))


def test_the_diversity_loss_grows_from_zero_as_rows_align():
    losses = torch.stack([diversity_loss(3 * torch.eye(5, 8) + shared) for shared in (0.0, 0.3, 1.0, 10.0)])
    assert float(losses[0]) == pytest.approx(0, abs=1e-6)
    assert (losses.diff() > 0).all()
    assert losses[-1] < diversity_loss(torch.ones(5, 8)) < torch.inf


def test_the_alignment_loss_runs_from_zero_to_three():
    vectors, centres = torch.ones(5, 8), torch.stack([-torch.ones(8), torch.ones(8)])[None]
    assert alignment_loss(vectors, centres) == 0
    assert float(alignment_loss(-vectors, centres)) == pytest.approx(3)
