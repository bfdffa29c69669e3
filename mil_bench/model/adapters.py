"""Other libraries' models, as models of the harness. Nothing here imports those libraries."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from mil_bench.batches.bagset import BagSet
from mil_bench.batches.batch import Batch
from mil_bench.layers.basic import as_logits, logit_count
from mil_bench.layers.neighbors import grid_cells, symmetric_graph
from mil_bench.model import MILModel, Output


class TorchMIL(MILModel):
    """Subclass this, and set `model` to a class of torchmil.models and `arguments` to any of its keywords.

    torchmil's models have one logit. With two classes one is trained, on all its own losses. Otherwise there is a copy
    for each output, trained on the task's loss alone. Each bag goes in alone, with an adjacency or its cells on a
    grid if the model takes them.
    """

    model: ClassVar[Callable[..., Any]]
    arguments: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, in_dim: int, num_classes: int) -> None:
        super().__init__()
        self.binary = num_classes == 2
        build = type(self).model
        self.copies: Any = nn.ModuleList(
            build(in_shape=(in_dim,), **self.arguments) for _ in range(logit_count(num_classes))
        )
        self.takes = inspect.signature(self.copies[0].forward).parameters
        self.has_prototypes = hasattr(self.copies[0], "update_prototypes")

    @classmethod
    def needs_more_than_forward(cls) -> bool:
        """Whether the model takes grid cells, has prototypes to update, or predicts from its instances' logits too."""
        forward = getattr(getattr(cls, "model", None), "forward", None)
        return not forward or bool({"coords", "return_inst_pred"} & inspect.signature(forward).parameters.keys())

    def plan_epoch(
        self, train: BagSet, order: np.ndarray, batch_size: int, random: np.random.Generator
    ) -> list[np.ndarray]:
        """torchmil leaves it to the caller to move the prototypes, and advises against doing so at every step.

        It takes a tenth of the instances that it is given, so the bags of a step go in together.
        """
        steps = super().plan_epoch(train, order, batch_size, random)
        if self.binary and self.has_prototypes:
            with torch.no_grad():
                for step in steps:
                    for bags, _ in train.pieces(step, 0):
                        self.copies[0].update_prototypes(bags.pad(bags.dense), bags.mask)
        return steps

    def inputs(self, bag: Batch) -> dict[str, Tensor]:
        given = {"X": bag.dense[None], "mask": bag.dense.new_ones(1, bag.total, dtype=torch.bool)}
        if "adj" in self.takes:
            (neighbors,), (weights,) = bag.remember(symmetric_graph)
            half = weights.new_zeros(bag.total, bag.total).scatter_add(1, neighbors, weights)
            given["adj"] = (half + half.T)[None]
        if "coords" in self.takes:
            if bag.coordinates is None:
                raise ValueError("this model needs coordinates, and the bags have none")
            (cells,) = bag.remember(grid_cells)[0]
            given["coords"] = cells[None]
        return {name: value for name, value in given.items() if name in self.takes}

    def apply_copy(self, copy: Any, given: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """A bag's logit, and its instances' scores if the model has any that follow the label."""
        if self.has_prototypes:  # its instance classifier never sees a label, so its sign is arbitrary
            return copy(**given), None
        if "return_inst_pred" in self.takes:  # `forward` gives only one of the two logits that `predict` averages
            return copy.predict(**given, return_inst_pred=True)
        if "return_att" in self.takes and not self.training and not getattr(copy, "use_pmf", False):  # all zero there
            return copy(**given, return_att=True)
        return copy(**given), None

    def forward(self, bags: Batch) -> Output:
        logits = []
        scores = []
        losses = list[Tensor]()
        for index, bag in enumerate(bags.bags):
            given = self.inputs(Batch([bag], bags.width, bags.device, bags.dtype))
            if self.binary and bags.objective.has_classes and bags.labels is not None:
                logit, parts = self.copies[0].compute_loss(bags.labels[index, None].to(bags.dtype), **given)
                weight = (bags.objective.class_weights or (1, 1))[int(bags.labels[index])]
                logits.append(logit.reshape(1))
                losses.append(weight * torch.stack([loss.mean() for loss in parts.values()]).sum())
            else:
                results = [self.apply_copy(copy, given) for copy in self.copies]
                logits.append(torch.cat([logit.reshape(1) for logit, _ in results]))
                if by_copy := [each.reshape(-1) for _, each in results if each is not None]:
                    scores.append(torch.stack(by_copy).mean(0))
        output = Output(as_logits(torch.stack(logits)), torch.cat(scores) if scores else None)
        output.losses = {"bag": torch.stack(losses).mean()} if losses else {}
        return output
