"""A step under a loss that compares its bags, such as Cox's, when it is too large for one batch.

Only one piece is in memory at a time, and each goes through the model twice. The first pass notes the outputs that the
model hands to the task's loss, for each use of that loss: a model with several heads has several. The second pass,
with the same random draws, sets a piece's outputs among those of the other pieces and takes the step's gradient.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from mil_bench.batches.bagset import BagSet
from mil_bench.batches.batch import Batch

_ADVICE = "Use --survival-loss hazards, or make a step fit one batch with --sample-instances."


@dataclass(frozen=True)
class _Use:
    """One use of the task's loss, on one piece."""

    outputs: Tensor
    targets: Tensor
    weights: Tensor  # [B] how much each bag's term counts in the step's loss


@contextmanager
def _rehearsal(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Afterwards the random generators and the model's buffers, such as a batch norm's, are as they were."""
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers() if not is_lazy(buffer)}
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    for name, before in buffers.items():
        model.get_buffer(name).data = before


def _loss(model: nn.Module, batch: Batch, terms: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The model's whole loss on a piece, with `terms` in place of the task's."""
    batch.objective = replace(batch.objective, terms=terms)
    return model(batch).loss(batch.targets, batch.objective)


def _first_pass(model: nn.Module, batch: Batch, share: float) -> list[_Use]:
    """Each term is a stand-in, whose gradient is its weight. No gradient goes back through the model."""
    seen = []
    stand_ins = []

    def terms(outputs: Tensor, targets: Tensor) -> Tensor:
        seen.append((outputs.detach().clone(), targets))
        stand_ins.append(outputs.new_ones(len(outputs), requires_grad=True))
        return stand_ins[-1].clone()

    loss = share * _loss(model, batch, terms)
    weights = torch.autograd.grad(loss, stand_ins, materialize_grads=True) if stand_ins else ()
    return [_Use(outputs, targets, weight) for (outputs, targets), weight in zip(seen, weights, strict=True)]


def _second_pass(
    model: nn.Module, batch: Batch, share: float, place: int, uses: list[tuple[_Use, ...]]
) -> tuple[Tensor, Tensor]:
    """Add the gradient that reaches the piece at `place`. `uses` has each use of the loss, piece by piece.

    Returns its part of the step's loss, and whether its terms still have the weights of the first pass.
    """
    objective = batch.objective
    totals: list[Tensor] = []  # for each use, the weighted sum of all terms, as this piece's outputs are in them all
    stand_ins = []

    def terms(outputs: Tensor, _: Tensor) -> Tensor:
        pieces = uses[len(totals)]
        all_outputs = torch.cat([outputs if number == place else each.outputs for number, each in enumerate(pieces)])
        all_terms = objective.each(all_outputs, torch.cat([each.targets for each in pieces]))
        totals.append((all_terms * torch.cat([each.weights for each in pieces])).sum())
        own_terms = all_terms.detach().split([len(each.outputs) for each in pieces])[place]
        stand_ins.append(own_terms.requires_grad_())
        return own_terms.clone()

    loss = share * _loss(model, batch, terms)
    sum(totals, loss).backward()
    steady = loss.new_ones((), dtype=torch.bool)
    for stand_in, pieces in zip(stand_ins, uses, strict=True):
        if stand_in.grad is not None:
            steady &= stand_in.grad.isclose(pieces[place].weights, rtol=1e-2, equal_nan=True).all()
    return loss.detach(), steady


def accumulate_in_two_passes(model: nn.Module, train: BagSet, step: np.ndarray, epoch: int) -> Tensor:
    """Leave on the parameters the gradients of the step as a whole, and return its loss."""
    with _rehearsal(model, train.device):
        by_piece = [_first_pass(model, batch, share) for batch, share in train.pieces(step, epoch, uncoupled=True)]
    if len(set(map(len, by_piece))) > 1:
        raise ValueError(
            f"the model uses the task's loss more often on some pieces of a step than on others. {_ADVICE}"
        )
    uses = list(zip(*by_piece, strict=True))
    pieces = enumerate(train.pieces(step, epoch, uncoupled=True))
    results = [_second_pass(model, batch, share, place, uses) for place, (batch, share) in pieces]
    losses, steady = zip(*results, strict=True)
    if not torch.stack(steady).all():
        raise ValueError(f"the model's loss is no weighted sum of the task's, so a step cannot be split. {_ADVICE}")
    return torch.stack(losses).sum()
