"""The oneDNN route computes torch's linear map. The tests of the equations run in float64, which never takes it."""

import pytest
import torch
import torch.nn.functional as F

from mil_bench import Batch, create_model
from mil_bench.layers import products

pytestmark = pytest.mark.skipif(not products.keeps_float32(), reason="oneDNN would round here, so it is never used")


@pytest.fixture
def row_counts(monkeypatch):
    """Takes the route on any processor, and lists the sizes to which it fills."""
    counts, fill = [], products._filled
    monkeypatch.setattr(products, "_is_faster", lambda: True)
    monkeypatch.setattr(products, "_filled", lambda rows: counts.append(len(fill(rows))) or fill(rows))
    return counts


@pytest.mark.parametrize("shape", [(161,), (160,), (3, 59), (1101,)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("biased", [False, True])
def test_values_and_gradients_have_the_accuracy_of_float32(row_counts, shape, transposed, biased):
    torch.manual_seed(0)
    weight = torch.randn(200, 256).T if transposed else torch.randn(256, 200)
    inputs, direction = [torch.randn(*shape, 200), weight, torch.randn(256)][: 2 + biased], torch.randn(*shape, 256)

    def outcome(function, dtype):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in inputs]
        result = function(*leaves).mul_(2)  # models write to the result
        return result, *torch.autograd.grad(result, leaves, direction.to(dtype))

    for ours, exact in zip(outcome(products.linear, torch.float32), outcome(F.linear, torch.float64), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=5e-6 * float(exact.detach().abs().max()))
    assert len(row_counts) == 2


def test_torch_is_left_as_it_was_even_after_an_error(row_counts):
    before = torch.backends.mkldnn.matmul.fp32_precision
    with pytest.raises(RuntimeError):
        products.linear(torch.ones(160, 201), torch.ones(256, 200))
    assert row_counts == [160]
    assert torch.backends.mkldnn.matmul.fp32_precision == before
    assert torch.get_float32_matmul_precision() == "highest"


def test_a_library_that_rounds_is_not_used(row_counts, monkeypatch):
    monkeypatch.setattr(products, "_onednn", lambda: torch.autocast("cpu"))
    monkeypatch.setattr(products, "keeps_float32", products.keeps_float32.__wrapped__)
    rows, weight = torch.randn(160, 200), torch.randn(256, 200)
    assert torch.equal(products.linear(rows, weight), F.linear(rows, weight))
    assert not row_counts


def test_few_shapes_reach_the_library_and_little_is_wasted():
    filled = {rows: len(products._filled(torch.empty(rows, 1))) for rows in range(24, 16_385)}
    assert len(set(filled.values())) < 120
    assert all(rows <= size <= max(rows + 15, rows * 1.0625) for rows, size in filled.items())


@pytest.mark.parametrize("name", ["abmil", "transmil", "camil", "wikg", "gdfmil"])
def test_a_model_is_the_same_with_the_route_turned_off(row_counts, monkeypatch, name):
    torch.manual_seed(0)
    model, bags = create_model(name, in_dim=100, num_classes=2).eval(), [torch.randn(n, 100) for n in (41, 70, 32)]

    def outcome():
        batch = Batch.of(bags, [0, 1, 1])
        output = model(batch)
        gradients = torch.autograd.grad(output.loss(batch.labels), list(model.parameters()))
        return output.logits, torch.cat([gradient.flatten() for gradient in gradients])

    routed, calls = outcome(), len(row_counts)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    torch.testing.assert_close(routed, outcome(), rtol=1e-3, atol=1e-4)
    assert len(row_counts) == calls > 0
