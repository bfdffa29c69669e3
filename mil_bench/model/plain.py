"""A plain `nn.Module` that takes one bag, as a model of the harness."""

import inspect
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mil_bench.batches.batch import Batch
from mil_bench.layers.basic import as_logits
from mil_bench.model import MILModel, Output


def _losses_among(parts: Mapping[Any, Any], size: int) -> list[str]:
    """The results with a gradient that are called a loss, or are a scalar, which in a bag of one may be attention."""
    found = []
    for name, value in parts.items():
        if isinstance(value, Mapping):
            found += _losses_among(value, size)
        elif isinstance(value, Tensor) and value.requires_grad:
            is_scalar = value.ndim == 0 and size > 1
            if is_scalar or "loss" in str(name).lower():
                found.append(str(name))
    return found


class PlainModel(MILModel):
    """Calls the module on each n×d bag, with `label` (one value) or `labels` (a batch of one) if it takes either.

    The module may return [C] or [1, C] logits, one logit for two classes, a tuple that starts with the logits, or an
    `Output` or dict that has "logits" and perhaps "losses" and "instance_scores".
    """

    module_class: ClassVar[Any]

    def __init__(self, in_dim: int, num_classes: int, **options: Any) -> None:
        super().__init__()
        self.module = type(self).module_class(in_dim, num_classes, **options)
        self.num_classes = num_classes
        self.logit_count = 0
        self.label_names = self.label_parameters()

    @classmethod
    def label_parameters(cls) -> set[str]:
        return {"label", "labels"} & set(list(inspect.signature(cls.module_class.forward).parameters)[2:])

    def forward(self, bags: Batch) -> Output:
        rows = []
        scores = []
        losses = defaultdict(list)
        for index, bag in enumerate(bags.dense.split(bags.sizes.tolist())):
            label = bags.labels[index] if self.label_names and bags.labels is not None else None
            given = {name: label if label is None or name == "label" else label[None] for name in self.label_names}
            output = self._read(self.module(bag.clone(), **given), len(bag))  # a copy, as it may write to its input
            rows.append(output.logits)
            if output.instance_scores is not None:
                scores.append(output.instance_scores)
            for name, loss in output.losses.items():
                losses[name].append(loss)
        means = {name: torch.stack(parts).sum() / bags.count for name, parts in losses.items()}
        return Output(torch.stack(rows), torch.cat(scores) if len(scores) == bags.count else None, means)

    def _read(self, result: Any, size: int) -> Output:
        """What the module returned for one bag."""
        if isinstance(result, tuple | list):
            result = {"logits": result[0], **{f"item {place}": item for place, item in enumerate(result) if place}}
        parts = dict(vars(result) if isinstance(result, Output) else result if isinstance(result, Mapping) else {})
        if parts and "logits" not in parts:
            raise ValueError(f"the module returned {', '.join(map(repr, parts))}, but no 'logits'")
        logits = parts.pop("logits", result)
        losses = parts.pop("losses", None)
        scores = parts.pop("instance_scores", None)
        row = logits.reshape(-1) if self.num_classes == 1 else as_logits(logits.reshape(-1))
        if len(row) != self.num_classes or logits.squeeze().ndim > 1:
            raise ValueError(
                f"the module returned shape {tuple(logits.shape)} for one bag, not {self.num_classes} logits"
            )
        self.logit_count = self.logit_count or logits.numel()
        if logits.numel() != self.logit_count:
            raise ValueError("the module must return its logits first, whether or not it is given a label")
        if unused := _losses_among(parts, size):
            raise ValueError(
                f"the module's result {unused[0]!r} looks like a loss, and would not be trained. Return "
                '{"logits": logits, "losses": {"name": loss}}, or detach it if it is no loss'
            )
        if scores is not None and not (isinstance(scores, Tensor) and scores.numel() == size):
            raise ValueError(
                f'the module\'s "instance_scores" must be a tensor of one value for each of {size} instances. '
                "Choose one class or head, or leave them out"
            )
        if not isinstance(losses, Mapping):
            losses = dict(enumerate(losses)) if isinstance(losses, tuple | list) else {"extra": losses}
        means = {str(name): torch.as_tensor(loss).to(row).mean() for name, loss in losses.items() if loss is not None}
        return Output(row, None if scores is None else scores.detach().reshape(-1), means)


def as_model_class(cls: type[nn.Module]) -> type[MILModel]:
    """The class itself if it keeps the full contract, or else a `PlainModel` around it."""
    return cls if issubclass(cls, MILModel) else type(cls.__name__, (PlainModel,), {"module_class": cls})
