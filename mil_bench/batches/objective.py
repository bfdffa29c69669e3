"""What a task asks of a model's outputs. The default is plain classification."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Objective:
    terms: Callable[[Tensor, Tensor], Tensor] | None = None  # outputs [B, C] and targets -> [B]; None is cross-entropy
    has_classes: bool = True  # the outputs are logits of classes, and the targets are classes
    class_weights: tuple[float, ...] | None = None
    couples_bags: bool = False  # a bag's term depends on the others, so a large step takes two passes
    may_skip_classes: bool = True  # with no classes, a batch's `labels` are None; otherwise reading them is an error

    def each(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """[B] each bag's loss."""
        return self.terms(outputs, targets) if self.terms else F.cross_entropy(outputs, targets, reduction="none")

    def each_of_several(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """[B, K] the losses of K outputs a bag [B, K, C]."""
        if self.terms:
            return torch.stack([self.terms(one, targets) for one in outputs.unbind(1)], 1)
        return F.cross_entropy(outputs.mT, targets[:, None].expand(outputs.shape[:2]), reduction="none")

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.terms(outputs, targets).mean() if self.terms else F.cross_entropy(outputs, targets)

    def average(self, outputs: Tensor) -> Tensor:
        """[passes, B, C] -> [B, C]. For classes, the logarithm of the mean probabilities."""
        return outputs.log_softmax(2).logsumexp(0) - math.log(len(outputs)) if self.has_classes else outputs.mean(0)


CROSS_ENTROPY = Objective()
