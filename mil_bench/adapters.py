"""Other libraries' models, as models of the harness. Nothing here imports those libraries."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mil_bench.layers.basic import as_logits, logit_count
from mil_bench.layers.batch import Batch
from mil_bench.layers.neighbors import symmetric_graph
from mil_bench.model import MILModel, Output


class TorchMIL(MILModel):
    """Subclass this, and set `model` to a class of torchmil.models and `arguments` to any of its keywords.

    torchmil's models have one logit. With two classes one is trained, on all its own losses. Otherwise there is a copy
    for each output, trained on the task's loss alone. Each bag goes in alone, with an adjacency if the model takes one.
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

    def inputs(self, bag: Batch) -> dict[str, Tensor]:
        given = {"X": bag.dense[None], "mask": bag.dense.new_ones(1, bag.total, dtype=torch.bool)}
        if "adj" in self.takes:
            (neighbors,), (weights,) = bag.remember(symmetric_graph)
            half = weights.new_zeros(bag.total, bag.total).scatter_add(1, neighbors, weights)
            given["adj"] = (half + half.T)[None]
        if "coords" in self.takes:
            if bag.coordinates is None:
                raise ValueError("this model needs coordinates, and the bags have none")
            given["coords"] = bag.coordinates[None]
        return {name: value for name, value in given.items() if name in self.takes}

    def forward(self, bags: Batch) -> Output:
        logits, scores, losses = [], [], list[Tensor]()
        for index, bag in enumerate(bags.bags):
            given = self.inputs(Batch([bag], bags.width, bags.device, bags.dtype))
            if self.binary and bags.labels is not None:
                logit, own = self.copies[0].compute_loss(bags.labels[index, None].to(bags.dtype), **given)
                weight = (bags.objective.class_weights or (1, 1))[int(bags.labels[index])]
                logits.append(logit.reshape(1))
                losses.append(weight * torch.stack([loss.mean() for loss in own.values()]).sum())
            elif "return_att" in self.takes and not self.training:
                results = [copy(**given, return_att=True) for copy in self.copies]
                logits.append(torch.cat([result[0].reshape(1) for result in results]))
                scores.append(torch.stack([result[1].reshape(-1) for result in results]).mean(0))
            else:
                logits.append(torch.cat([copy(**given).reshape(1) for copy in self.copies]))
        output = Output(as_logits(torch.stack(logits)), torch.cat(scores) if scores else None)
        output.losses = {"bag": torch.stack(losses).mean()} if losses else {}
        return output
