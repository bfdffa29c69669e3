"""A step under Cox's loss that is cut in pieces has the loss and the gradients of the whole step."""

import random
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import mil_bench
from mil_bench.model.plain import as_model_class
from mil_bench.tasks import Survival
from mil_bench.training.trainer import seeded

SIZES = [9, 2, 30, 5, 3, 14, 7, 22]
STEP = np.arange(len(SIZES))[:, None]


def cox_bags(batch_instances=24):
    task, generator = Survival(1, []), torch.Generator().manual_seed(0)
    bags = mil_bench.BagSet.of([torch.randn(size, 6, generator=generator).double() for size in SIZES])
    labels = task.encode(np.column_stack([[3, 1, 4, 1, 5, 9, 2, 6], [1, 1, 0, 1, 1, 0, 1, 1]]).astype(float))
    return replace(bags, labels=labels, objective=task.objective(), batch_instances=batch_instances)


def after_a_step(model, bags):
    """The loss, the gradients and the state. The model is left as it was."""

    def state():
        return {name: value.clone() for name, value in model.state_dict().items()}

    before = state()
    with seeded(0):
        loss = model.accumulate(bags, STEP, 0)
    results = loss, {name: weight.grad for name, weight in model.named_parameters()}, state()
    model.load_state_dict(before)
    model.zero_grad()
    return results


def assert_cut_equals_whole(model):
    assert cox_bags().needs_two_passes(STEP) and not cox_bags(1000).needs_two_passes(STEP)
    whole = after_a_step(model, cox_bags(1000))
    assert any(gradient is not None and gradient.abs().max() > 1e-4 for gradient in whole[1].values())
    torch.testing.assert_close(after_a_step(model, cox_bags()), whole)


@pytest.mark.parametrize("name", ["abmil", "dsmil", "acmil", "aem", "dtfdmil"])
def test_models_with_several_heads_and_extra_losses(name):
    """In evaluation mode, as their random draws follow the batch's shape."""
    assert_cut_equals_whole(mil_bench.create_model(name, in_dim=6, num_classes=1).double().eval())


class Noisy(nn.Module):
    """It draws from three generators, keeps running statistics, and has a loss of its own."""

    def __init__(self, in_dim, num_classes):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(in_dim, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(0.5))
        self.head = nn.Linear(16, num_classes)

    def forward(self, bag):
        vector = self.embed(bag).amax(0) * (random.random() + np.random.rand())
        return {"logits": self.head(vector), "losses": {"size": vector.square().mean()}}


def test_a_plain_module_with_dropout_and_batch_norm():
    assert_cut_equals_whole(as_model_class(Noisy)(6, 1).double().train())


def test_a_torchmil_model():
    models = pytest.importorskip("torchmil.models")
    adapter = type("Adapter", (mil_bench.TorchMIL,), {"model": models.ABMIL})
    assert_cut_equals_whole(adapter(6, 1).double().train())


def test_dropout_over_a_whole_batch_is_the_same_in_both_passes():
    model, bags = mil_bench.create_model("abmil", in_dim=6, num_classes=1).double().train(), cox_bags()
    loss, gradients, _ = after_a_step(model, bags)
    with seeded(0):
        batches = [batch for batch, _ in bags.pieces(STEP, 0, uncoupled=True)]
        risks = torch.cat([model(batch).logits for batch in batches])
    expected = bags.objective(risks, torch.cat([batch.targets for batch in batches]))
    expected.backward()
    assert not torch.equal(model(batches[0]).logits, model(batches[0]).logits)
    torch.testing.assert_close([loss, gradients], [expected, {n: w.grad for n, w in model.named_parameters()}])


class WithLoss(mil_bench.MILModel):
    def __init__(self, losses):
        super().__init__()
        self.head, self.scale, self.losses = nn.Linear(6, 1).double(), nn.Parameter(torch.tensor(0.7).double()), losses

    def forward(self, bags):
        logits = bags.mean(self.head(bags.dense.tanh()))
        return mil_bench.Output(logits, losses=self.losses(self, bags, logits))


def test_a_learned_weight_of_the_loss():
    assert_cut_equals_whole(WithLoss(lambda model, bags, logits: {"bag": model.scale.exp() * bags.loss(logits)}))


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        (lambda _, bags, logits: {"bag": bags.loss(logits).square()}, "no weighted sum"),
        (lambda _, bags, logits: {"more": bags.loss(logits)} if bags.count > 1 else {}, "more often on some pieces"),
    ],
)
def test_a_loss_that_two_passes_cannot_give_is_refused(losses, message):
    with pytest.raises(ValueError, match=f"{message}.*--survival-loss hazards"):
        after_a_step(WithLoss(losses), cox_bags())


def test_one_piece_is_in_memory_at_a_time():
    graphs, held = [], []

    def watch(model, bags, logits):
        held.append(sum(graph() is not None for graph in graphs))
        graphs.extend([weakref.ref(bags), weakref.ref(logits)])
        return {}

    after_a_step(WithLoss(watch), cox_bags())
    assert held == [0] * 2 * len(list(cox_bags().pieces(STEP, 0, uncoupled=True)))
