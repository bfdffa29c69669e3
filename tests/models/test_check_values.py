"""Outputs of the models' own published code, for weights and bags that follow from a formula."""

import numpy as np
import pytest
import torch
from torch import nn

from baselines import patchgcn
from baselines.misvm import MISVM, InstanceMISVM
from mil_bench import BagSet, Batch, create_model
from mil_bench.layers.basic import InputLinear


def bag(size, width=6):
    i, j = np.ogrid[:size, :width]
    return torch.tensor(np.cos(0.37 * i * (j + 1) + 0.11 * j))


def values(shape):
    i = np.arange(count := int(np.prod(shape)))
    last = shape[-1] if shape else 1
    return torch.tensor(1.5 * np.sin(0.1 * i**2 + 1.3 * i + 0.7 * count) / np.sqrt(last)).reshape(shape)


@torch.no_grad()
def filled(name, **options):
    model = create_model(name, 6, 2, **options).double().eval()
    for layer in model.modules():
        for kind, weight in layer.named_parameters(recurse=False):
            weight = weight.T if isinstance(layer, InputLinear) and kind == "weight" else weight
            weight.copy_(values(weight.shape) + (isinstance(layer, nn.LayerNorm) and kind == "weight"))
    return model


def close(actual, expected):
    assert torch.as_tensor(actual).flatten().tolist() == pytest.approx(np.ravel(expected).tolist(), abs=2e-5)


NARROW, SMALL = {"widths": (16, 12, 8)}, {"width": 8, "heads": 2}
ONE_LOGIT = [
    ("minet-instance", {**NARROW, "pooling": "max"}, [1.95148, 1.95148]),
    ("minet-instance", {**NARROW, "pooling": "mean"}, [1.67169, 1.65981]),
    ("minet-instance", {**NARROW, "pooling": "lse"}, [1.67366, 1.66146]),
    ("minet", {**NARROW, "pooling": "max"}, [2.02825, 2.03556]),
    ("minet", {**NARROW, "pooling": "mean"}, [1.68190, 1.66840]),
    ("minet", {**NARROW, "pooling": "lse"}, [1.71979, 1.70558]),
    ("minet", {**NARROW, "form": "deep"}, [1.21226, 1.18052]),
    ("minet", {"widths": (8, 8, 8), "form": "residual"}, [3.28960, 3.57891]),
]
RRT = {**SMALL, "kernel": 3}
LOGITS = [
    ("additive", {"width": 8, "hidden": 4}, [1.38238, 0.58187, 1.38339, 0.59017]),
    ("conjunctive", {"width": 8, "hidden": 4}, [1.14787, 0.50215, 1.16606, 0.51629]),
    ("rrtmil", RRT, [3.39122, 1.77878, 3.45552, 1.65324, 3.75712, 1.74401, 4.11905, 1.81449]),
    ("rrtmil", {**RRT, "shortcut": True}, [3.49800, 1.82452, 3.64106, 1.76087, 3.87221, 1.81510, 4.16929, 1.88137]),
    ("ilra", SMALL, [3.74004, 1.80958, 3.68562, 1.81993]),
    ("ilra", {**SMALL, "rank": 2}, [3.77338, 1.80182, 3.68488, 1.81746]),
    ("settransformer", {**SMALL, "points": 3}, [11.76440, 10.79634, 10.02320, 10.19851]),
    ("settransformer", {**SMALL, "points": 3, "norm": True}, [3.48009, 1.86290, 3.50175, 1.86022]),
    ("aem", {"width": 8, "hidden": 4}, [1.00000, 0.38335, 1.02937, 0.40429]),
    ("mhim", {"width": 8}, [1.65498, 0.75787, 1.64083, 0.76484]),
]


def test_the_formulas():
    assert bag(2)[1, :3].tolist() == pytest.approx([0.9323, 0.6600, 0.2385], abs=1e-4)
    assert values((2, 3))[1].tolist() == pytest.approx([0.3569, -0.8660, 0.5128], abs=1e-4)


@pytest.mark.parametrize(("name", "options", "expected"), ONE_LOGIT)
def test_one_logit(name, options, expected):
    close(filled(name, **options)([bag(7), bag(40)]).logits.diff(), expected)


@pytest.mark.parametrize(("name", "options", "expected"), LOGITS)
def test_logits(name, options, expected):
    close(filled(name, **options)([bag(size) for size in (7, 40, 70, 300)][: len(expected) // 2]).logits, expected)


@pytest.mark.parametrize(("size", "entropy"), [(7, -1.90407), (40, -3.65917)])
def test_aems_loss(size, entropy):
    close(filled("aem", width=8, hidden=4)(Batch.of([bag(size)], [0])).losses["entropy"], 0.1 * entropy)


def test_patchgcn(monkeypatch):
    line = Batch.of([bag(12)])
    line.bags[0].coordinates = lambda: np.column_stack([np.arange(12) ** 2, np.zeros(12)])
    senders, receivers = patchgcn.edges(line)[0]
    assert sorted(receivers[senders == 11].tolist()) == list(range(3, 11)) and 11 not in receivers[senders == 3]

    def forwards(one):
        pairs = [(i, i + step) for i in range(one.total) for step in (1, 2) if i + step < one.total]
        return (torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T,)

    monkeypatch.setattr(patchgcn, "edges", forwards)
    close(
        filled("patchgcn", width=8)([bag(1), bag(7), bag(40)]).logits,
        [1.01952, 0.84721, 0.87124, 1.14634, 0.80975, 1.12151],
    )


@pytest.mark.parametrize(
    ("place", "expected"), {"early": [1.71676, 1.60496], "mid": [1.72015, 1.58761], "late": [1.71717, 1.58706]}.items()
)
def test_smabmil_on_a_chain(place, expected):
    model, bags = filled("smabmil", width=8, hidden=4, place=place), Batch.of([bag(7), bag(40)])
    nn.init.ones_(model.fidelity)
    for each in bags.bags:
        each.coordinates = lambda size=each.size: np.column_stack([256 * np.arange(size), np.zeros(size)])
    close(model(bags).logits[:, 1], expected)


@pytest.mark.parametrize(
    ("size", "removed", "logits", "loss"),
    [
        (7, [2, 3, 5], [1.34120, 0.56395], 1.91000),
        (40, [3, 7, 14, 20, 24, 28, 31, 36, 37], [1.69526, 0.78911], 1.78360),
    ],
)
@torch.no_grad()
def test_mhims_masks(size, removed, logits, loss):
    options = {"random_ratio": 0, "low_ratio": 0.2, "high_ratio": 0.02, "high_share": 1, "consistency_weight": 1}
    model = filled("mhim", width=8, **options)
    output = model(Batch.of([bag(size)], [0]))
    assert (output.instance_scores == 0).nonzero().flatten().tolist() == removed
    close([*output.logits[0], output.losses["consistency"]], [*logits, loss])
    assert model(Batch.of([bag(2)], [0])).instance_scores.all()  # which the masks would empty


@pytest.mark.parametrize(
    ("repeats", "expected"), {0: [0.61416, 1.06642, 0.65886, 0.88645], 3: [2.02928, 1.44005, 1.97611, 1.40542]}.items()
)
def test_hopfield(repeats, expected):
    model = filled("hopfield", **SMALL, layers=1, head_width=3, beta=2, repeats=repeats)
    close(model.classifier(model.retrieve(Batch.of([bag(7), bag(40)]))[0]), expected)


@pytest.mark.parametrize(("model", "labels"), [(MISVM, [-1, -1, 0, 1, 1]), (InstanceMISVM, [-1, -1, -1, 1, 1])])
def test_both_svms_end_at_the_line_solved_by_hand(model, labels):
    points, owners = np.array([-1, -2, -1.5, 3, 5, -1, -2, 0.75, 5]), np.array([0, 1, 2, 2, 3, 0, 1, 2, 3])
    known = owners, owners > 1, np.arange(9) >= 5
    coefficients, intercept = model(1, 2).alternate(np.outer(points, points), *known, np.ones(9), 10)
    assert (coefficients @ points, intercept) == pytest.approx((0.5, -0.5), abs=1e-3)
    assert model.examples(0.5 * points - 0.5, *known).tolist() == [*labels, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "options", "kernel"),
    [("nsk", {}, 0.91364), ("migraph", {"threshold": 4}, 0.85963), ("migraph", {"threshold": 1e-9}, 0.91364)],
)
def test_set_kernels(name, options, kernel):
    model, first = create_model(name, 6, 2, **options), Batch.of([bag(7)])
    model.remember(BagSet.of([bag(40)]), [0.5])
    close(model.kernels(first), kernel)
    if name == "nsk":
        total = model.kernels(first) / model.normalised(first)[0] / model.shares[0]
        close([total, total / (7 * 40)], [41.99757, 0.14999])
    elif options["threshold"] == 4:
        close(1 / model.weights(torch.cdist(bag(7), bag(7)).square()), [1, 2, 2, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("mifv", 5, [0.28846, -0.33784, 0.47736, -0.41513, -0.46233, -0.15480, 0.26343, -0.30877]),
        ("mivlad", 2, [0.45753, 0.15521, 0.54400, -0.68603]),
    ],
)
def test_encodings(name, columns, expected):
    model = create_model(name, 2, 2)
    model.codebook = torch.tensor([[0.5, 0.5, 1, 0.5, 0.4], [-0.5, 0, 0.25, 1, 0.6]], dtype=torch.float64)[:, :columns]
    close(model.describe(Batch.of([bag(7, 2)])), expected)


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("minet", {}, 92_673),
        ("minet-instance", {}, 92_673),
        ("minet", {"form": "deep"}, 93_059),
        ("minet", {"form": "residual"}, 58_881),
        ("additive", {}, 108_051),
        ("conjunctive", {}, 108_051),
        ("rrtmil", {}, 2_275_586),
        ("ilra", {}, 2_843_906),
        ("ilra", {"rank": 2, "norm": False}, 2_839_298),
        ("settransformer", {}, 366_466),
        ("settransformer", {"width": 256, "points": 16}, 1_281_794),
        ("aem", {}, 117_635),
        ("patchgcn", {}, 1_277_702),
        ("smabmil", {}, 169_218),
        ("smabmil", {"width": 200}, 26_058 + 200 * 201),  # the first figure is without an encoder
        ("mhim", {}, 2 * 169_602),
        ("hopfield", {}, 175_362),
    ],
)
def test_parameter_counts(name, options, count):
    assert sum(weight.numel() for weight in create_model(name, 200, 2, **options).parameters()) == count
