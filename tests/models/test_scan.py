import pytest
import torch

from mil_bench.layers import scan
from models.harness import close


def row_by_row(values, steps, rates, writes, reads, firsts):
    outputs, state = [], 0
    for t in range(len(values)):
        state = (0 if firsts[t] else (steps[t] * rates).exp() * state) + writes[t].outer(steps[t] * values[t])
        outputs.append(reads[t] @ state)
    return torch.stack(outputs)


@pytest.mark.parametrize("chunk_rows", [1, 4, 100])
@pytest.mark.parametrize("step_size", [0.01, 1, 1000])
def test_values_and_gradients_hold_for_any_chunk_and_decay(chunk_rows, step_size, monkeypatch):
    monkeypatch.setattr(scan, "CPU_CHUNK", chunk_rows * 3 * 5)
    values, steps, rates, writes, reads = (
        torch.randn(shape, dtype=torch.float64) for shape in [(23, 5), (23, 5), (3, 5), (23, 3), (23, 3)]
    )
    inputs = [
        each.requires_grad_() for each in (values / step_size, step_size * steps.abs(), -rates.exp(), writes, reads)
    ]
    firsts = torch.isin(torch.arange(23), torch.tensor([0, 1, 8, 14]))
    actual, expected = scan.selective_scan(*inputs, firsts), row_by_row(*inputs, firsts)
    close(actual, expected)
    gradient = torch.randn_like(actual)
    close(torch.autograd.grad(actual, inputs, gradient), torch.autograd.grad(expected, inputs, gradient))


class Elsewhere(torch.Tensor):
    is_cpu = False


@pytest.mark.parametrize("backwards", [False, True])
def test_a_gpus_rounds_give_what_the_cpus_loop_gives(backwards):
    for rows in range(1, 20):
        links, values = torch.rand(rows - 1, 3, dtype=torch.float64), torch.randn(rows, 3, dtype=torch.float64)
        in_rounds = scan._carry(links, values.clone().as_subclass(Elsewhere), backwards)
        close(in_rounds.as_subclass(torch.Tensor), scan._carry(links, values, backwards))


def test_the_backward_pass_is_left_one_state_a_chunk(monkeypatch):
    monkeypatch.setattr(scan, "CPU_CHUNK", 50 * 16 * 8)
    values, writes, kept = torch.rand(500, 8, requires_grad=True), torch.rand(500, 16), []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved.shape), lambda saved: saved):
        scan.selective_scan(values, values, -torch.ones(16, 8), writes, writes, torch.arange(500) == 0)
    assert [shape for shape in kept if len(shape) == 3] == [(11, 16, 8)]
