"""How many weights each model has, and how they start."""

import math
from fnmatch import fnmatch

import pytest
import torch

from mil_bench import create_model, list_models
from mil_bench.layers.basic import InputLinear

COUNTS = {
    "meanmil": 103_938,
    "maxmil": 103_938,
    "abmil": 169_731,
    "gamil": 235_395,
    "clamsb": 368_903,
    "clammb": 369_160,
    "dsmil": 43_444,
    "transmil": 2_250_258,
    "dtfdmil": 367_366,
    "acmil": 240_529,
    "frmil": 1_160_707,
    "dgrmil": 3_785_210,
    "camil": 1_809_290,
    "baggraph": 58_881,
    "dkmil": 496_727,
    "milgnn": 183_108,
    "rgmil": 60_601 + 2 * 40_600,
    "tadgraph": 227_204,
    "wikg": 1_287_171,
    "gdfmil": 581_389,
}


def fresh(name, **options):
    model = create_model(name, in_dim=200, num_classes=2, **options)
    if name == "dkmil":
        model.take_knowledge(torch.randn(60, 200), torch.randn(456, 200), torch.full([57], 8))
    return model


def trainable(model):
    return sum(parameter.numel() for group in model.parameter_groups() for parameter in group["params"])


@pytest.mark.parametrize("name", list_models("paper"))
def test_trainable_count(name):
    assert trainable(fresh(name)) == COUNTS[name]


def test_counts_at_other_settings():
    assert sum(parameter.numel() for parameter in fresh("dkmil").parameters()) == 1_083_453
    assert trainable(fresh("tadgraph", width=512)) == 2_479_364
    assert [trainable(fresh("rgmil", search=False, depth=depth)) for depth in (1, 10)] == [101_201, 466_601]


# A rule maps a weight's fan-in and fan-out to a distribution and its bound, deviation or value.
def default(fan_in, fan_out):
    return "uniform", fan_in**-0.5


def glorot(fan_in, fan_out):
    return "uniform", math.sqrt(6 / (fan_in + fan_out))


def xavier_normal(fan_in, fan_out):
    return "normal", math.sqrt(2 / (fan_in + fan_out))


def fixed(kind, scale):
    return lambda fan_in, fan_out: (kind, scale)


ZERO, ONE, STANDARD = fixed("constant", 0), fixed("constant", 1), fixed("normal", 1)
NORMS = {"*norm*.weight": ONE, "*norm*.bias": ZERO}
XAVIER, GLOROT = {"*bias": ZERO, "*": xavier_normal}, {"*bias": ZERO, "*": glorot}
PROJECTION = fixed("uniform", math.sqrt(3 / 1024))

# The first pattern that fits a parameter's name gives its rule. With none, the rule is PyTorch's default.
STARTS = {
    **dict.fromkeys(["meanmil", "maxmil", "abmil", "gamil"], XAVIER),
    "transmil": {"class_token": fixed("normal", 1e-6), **XAVIER},
    "frmil": {
        "class_token": fixed("uniform", math.sqrt(6 / 1024)),
        "convolution.weight": fixed("uniform", math.sqrt(6 / 4617)),
    },
    "dgrmil": {
        "global_vectors": STANDARD,
        "class_token": STANDARD,
        "query.weight": PROJECTION,
        "cross_attention.*.weight": PROJECTION,
        "cross_output.weight": glorot,
        "cross_output.bias": ZERO,
    },
    "camil": {"*convolution.weight": default, **GLOROT},
    "baggraph": GLOROT,
    "dkmil": GLOROT,
    "rgmil": {"layers.*.scorers": fixed("uniform", math.sqrt(6 / 201)), "layers.*.bias": ZERO, "layers.*": glorot},
    "tadgraph": {
        "encoder.*_table": STANDARD,
        "encoder.bias": ZERO,
        **{f"encoder.{layer}.weight": glorot for layer in ("source", "target", "edge", "score")},
    },
}


def pieces(model):
    """Each parameter with its layer's fans. DKMIL's three joined maps come apart."""
    for name, values in model.named_parameters():
        layer = model.get_submodule(name.rpartition(".")[0])
        if fnmatch(name, "*.mix_*.linear.weight"):
            yield from ((name, part, part.shape[::-1]) for part in values.split([16, 16, len(values) - 32]))
        elif isinstance(layer, InputLinear):
            yield name, values, layer.weight.shape
        elif isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            yield name, values, (layer.weight[0].numel(), layer.weight[:, 0].numel())
        else:
            yield name, values, (None, None)


@pytest.mark.parametrize("name", list_models("paper"))
@torch.no_grad()
def test_initial_distributions(name):
    rules = {**NORMS, **STARTS.get(name, {})}
    for label, values, fans in pieces(fresh(name)):
        kind, scale = next((rule for pattern, rule in rules.items() if fnmatch(label, pattern)), default)(*fans)
        if kind == "constant":
            assert (values == scale).all(), label
            continue
        deviation = scale / math.sqrt(3) if kind == "uniform" else scale
        assert values.any(), label
        slack = (2 if kind == "uniform" else 3.2) / math.sqrt(values.numel())  # 4.5 standard errors
        assert abs(values.square().mean().sqrt() / deviation - 1) < slack, label
        if kind == "uniform" or values.numel() > 100:  # a normal draw soon passes the bound of its uniform twin
            assert (values.abs().max() <= 1.0001 * math.sqrt(3) * deviation) == (kind == "uniform"), label
