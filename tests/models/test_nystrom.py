import copy
from functools import cache

import pytest
import torch

from mil_bench import Batch
from mil_bench.layers.nystrom import NystromAttention
from models.harness import close, random_bags, randomise
from models.literal_nystrom import literal_first_weights, literal_nystrom, merged_nystrom

LENGTHS = (1, 2, 6, 50, 255, 256, 257, 600)
BATCHES = [*((length,) for length in LENGTHS), (1, 2, 6, 50), (50, 257, 2, 6, 256, 1)]


@cache
def layer():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return randomise(NystromAttention().double())


def sequence(length):
    """Some tokens, and the weights that turn their outputs into one number to differentiate."""
    return random_bags([length, length], 512, seed=length)


def derivatives(module, tokens, outputs, probe):
    return torch.autograd.grad((outputs * probe).sum(), [tokens, *module.parameters()], retain_graph=True)


@cache
def literal(length):
    """The outputs and the gradients, through all the tokens and through the first alone."""
    tokens, probe = sequence(length)
    outputs = literal_nystrom(layer(), tokens.requires_grad_())
    whole = outputs.detach(), *derivatives(layer(), tokens, outputs, probe)
    first = whole if length == 1 else (outputs[:1].detach(), *derivatives(layer(), tokens, outputs[:1], probe[:1]))
    return {"forward": whole, "first": first}


def expected(lengths, method):
    outputs, by_token, *by_weight = zip(*(literal(length)[method] for length in lengths), strict=True)
    return [torch.cat(outputs), torch.cat(by_token), *map(sum, by_weight)]


def actual(lengths, method, dtype):
    module = copy.deepcopy(layer()).to(dtype)
    sequences, probes = zip(*([part.to(dtype) for part in sequence(length)] for length in lengths), strict=True)
    tokens, layout = torch.cat(sequences).requires_grad_(), Batch.of(sequences)
    if method == "first":
        outputs, probes = module.first(tokens, layout)[0], [probe[:1] for probe in probes]
    else:
        outputs = module(tokens, layout)
    return [outputs.detach(), *derivatives(module, tokens, outputs, torch.cat(probes))]


@pytest.mark.parametrize("method", ["forward", "first"])
@pytest.mark.parametrize("lengths", BATCHES, ids=str)
def test_values_and_gradients_equal_the_literal_form(lengths, method):
    close(actual(lengths, method, torch.float64), expected(lengths, method))


@pytest.mark.parametrize("method", ["forward", "first"])
@pytest.mark.parametrize("lengths", [(1, 2, 6, 50), (255,), (257,)], ids=str)
def test_float32_stays_close(lengths, method):
    for single, double in zip(actual(lengths, method, torch.float32), expected(lengths, method), strict=True):
        assert (single - double).norm() < 1e-4 * double.norm()


@pytest.mark.parametrize("length", [1, 6, 50])
def test_the_merged_form_in_the_models_references_equals_the_literal_form(length):
    tokens, probe = sequence(length)
    outputs = merged_nystrom(layer(), tokens.requires_grad_())
    close((outputs, *derivatives(layer(), tokens, outputs, probe)), literal(length)["forward"])


@torch.no_grad()
def test_the_first_token_reports_its_attention():
    sequences = [sequence(length)[0] for length in (6, 257)]
    _, weights = layer().first(torch.cat(sequences), Batch.of(sequences))
    close(weights, torch.cat([literal_first_weights(layer(), tokens) for tokens in sequences]))
