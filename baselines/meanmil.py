"""MeanMIL: classify every instance, and average the logits.

A classical pooling baseline with no single source; the widths and dropout are those of the MIL_BASELINE framework.
"""

from torch import Tensor

from mil_bench.batches.batch import Batch
from mil_bench.layers.basic import Dropout, InputLinear, evidence, xavier
from mil_bench.layers.products import Linear
from mil_bench.model import MILModel, Output
from mil_bench.registry import register


@register("meanmil")
class MeanMIL(MILModel):
    display_name = "MeanMIL"
    citation = "Classical pooling, as in the MIL_BASELINE framework"
    revision = 1
    checked_against = "Its equations"
    groups = ("paper", "slides")
    recipe = {"lr": 1e-2}

    def __init__(self, in_dim: int, num_classes: int, width: int = 512, dropout: float = 0.1) -> None:
        super().__init__()
        self.embed = InputLinear(in_dim, width)
        self.dropout = Dropout(dropout)
        self.classifier = Linear(width, num_classes)
        xavier(self)

    def pool(self, instance_logits: Tensor, bags: Batch) -> Tensor:
        return bags.mean(instance_logits)

    def forward(self, bags: Batch) -> Output:
        instance_logits = self.classifier(self.dropout(self.embed(bags).relu_()))
        logits = self.pool(instance_logits, bags)
        return Output(logits, evidence(instance_logits.detach(), logits, bags))
