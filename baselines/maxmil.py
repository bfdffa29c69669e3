"""MaxMIL: classify every instance, and take each class's highest logit. The network is MeanMIL's."""

from torch import Tensor

from mil_bench.batches.batch import Batch
from mil_bench.registry import register

from .meanmil import MeanMIL


@register("maxmil")
class MaxMIL(MeanMIL):
    display_name = "MaxMIL"
    revision = 1
    checked_against = "Its equations"
    groups = ("paper", "slides")
    recipe = {"lr": 3e-3, "rescale": True}

    def pool(self, instance_logits: Tensor, bags: Batch) -> Tensor:
        return bags.max(instance_logits)
