from torch import nn

import mil_bench


@mil_bench.register("mine", groups="ours", caveats="It is tiny.", citation="Doe, A Model, 2026", order_dependent=True)
class Mine(nn.Module):
    search_space = {"width": [2, 4]}

    def __init__(self, in_dim, num_classes, width=4):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(in_dim, width), nn.Tanh(), nn.Linear(width, num_classes))

    def forward(self, bag):
        return self.layers(bag).mean(0)


mil_bench.register("mine-narrow", options={"width": 2}, variant_of="mine", meaning="half as wide")(Mine)


@mil_bench.register("broken")
class Broken(mil_bench.MILModel):
    display_name = "Broken on purpose"

    def forward(self, bags):
        raise RuntimeError("it never works")

    def __init__(self, in_dim, num_classes):
        super().__init__()
        self.classifier = nn.Linear(in_dim, num_classes)
