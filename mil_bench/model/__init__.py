"""The contract between a model and the harness. docs/add-a-model.md shows it in use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from mil_bench.batches.bagset import BagSet
from mil_bench.batches.batch import Batch
from mil_bench.batches.coupling import accumulate_in_two_passes
from mil_bench.batches.objective import CROSS_ENTROPY, Objective

# What tuning searches for a model that declares no `search_space`.
DEFAULT_SPACE = {"lr": (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1), "rescale": (False, True)}


@dataclass
class Output:
    logits: Tensor  # [B, C]
    instance_scores: Tensor | None = None  # [T], in input order; higher means more evidence
    # Scalars, each a mean over the batch and already weighted. They are added to the task's loss on the logits,
    # except that one named "bag" takes its place.
    losses: dict[str, Tensor] = field(default_factory=dict)

    def loss(self, labels: Tensor | None, objective: Objective = CROSS_ENTROPY) -> Tensor:
        assert labels is not None
        first, *others = [*([] if "bag" in self.losses else [objective(self.logits, labels)]), *self.losses.values()]
        return sum(others, first)


@dataclass(frozen=True)
class TrainingFold:
    """All that a model may know before its gradient steps. No held-out label is in here."""

    train: BagSet
    unlabelled: BagSet | None  # the held-out bags, for a transductive model only
    epochs: int
    random: np.random.Generator
    # k -> up to k disjoint parts of `train`, stratified and with each group in one part
    inner_folds: Callable[[int], list[np.ndarray]]
    # (model, bags) -> a function that trains that model for one more epoch, by this run's recipe at a constant rate
    stepper: Callable[["MILModel", BagSet], Callable[[], float]]

    @property
    def class_weights(self) -> dict[int, float] | None:
        """Under --class-weights, as scikit-learn takes them."""
        return dict(enumerate(self.train.objective.class_weights or ())) or None


class MILModel(nn.Module):
    """Built as `Model(in_dim, num_classes, **options)`. Only `forward` must be written.

    A class may set any of the `Traits` as attributes, such as `order_dependent = True`.
    """

    run_epochs = 30  # set by the trainer, for a schedule that must fit the run's length

    def forward(self, bags: Batch) -> Output:
        raise NotImplementedError

    def __call__(self, bags: Any) -> Output:
        """Takes a `Batch`, a list of n×d bags, or one such bag."""
        if not isinstance(bags, Batch):
            bags = Batch.of([bags] if getattr(bags, "ndim", None) == 2 else bags)
        return super().__call__(bags)

    # The hooks, in the order in which the trainer calls them.

    def fit(self, fold: TrainingFold) -> dict[str, Any] | None:
        """Learn what needs no gradient step of this model. What it returns is stored as the record's notes."""
        return None

    def parameter_groups(self) -> list[dict[str, Any]]:
        """As for a torch optimiser. A group may set its own `weight_decay`."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def plan_epoch(
        self, train: BagSet, order: np.ndarray, batch_size: int, random: np.random.Generator
    ) -> list[np.ndarray]:
        """The steps of an epoch, each a matrix of bag indices. The bags of a row always share a batch, side by side."""
        return np.split(order[:, None], range(batch_size, len(order), batch_size))

    def accumulate(self, train: BagSet, step: np.ndarray, epoch: int) -> Tensor:
        """Leave one step's gradients on the parameters, and return its loss."""
        if train.needs_two_passes(step):
            return accumulate_in_two_passes(self, train, step, epoch)
        losses = []
        for batch, share in train.pieces(step, epoch):
            loss = self(batch).loss(batch.targets, batch.objective)
            loss = loss if share == 1 else loss * share
            loss.backward()
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def predict(self, bags: BagSet) -> Output:
        """The output for held-out bags, in their order. Called in evaluation mode, without gradients."""
        outputs = [self(batch) for batch in bags.batches()]
        scores = [output.instance_scores for output in outputs if output.instance_scores is not None]
        return Output(bags.by_bag([output.logits for output in outputs]), bags.by_instance(scores) if scores else None)

    def finish(self, train: BagSet) -> None:
        """Called after the last step, in evaluation mode, on a model that will be kept."""

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load a saved `state_dict`. Buffers take the shapes that fitting gave them."""
        for name, buffer in self.named_buffers():
            if name in state:
                buffer.data = state[name].clone()
        self.load_state_dict(state)


def require(condition: bool, message: str) -> None:
    """Refuse a bad option in a model's constructor."""
    if not condition:
        raise ValueError(message)
