"""The notation of the methods' equations. Layers lend their weights and are never called."""

import math
from dataclasses import dataclass

import torch

from mil_bench.layers.basic import InputLinear


def stand_in_dropout(values, rate):
    """A fixed factor for each column that reveals both the place and the rate of a dropout.

    Like real dropout, applying it to both sides of a product is applying it once at rate 1 − (1 − p)².
    """
    return values * (1 - rate) ** torch.arange(1, values.shape[-1] + 1, dtype=values.dtype).sin()


@dataclass
class Case:
    """One bag's place in a batch. It has a label in training alone."""

    index: int = 0
    label: int | None = None

    @property
    def training(self):
        return self.label is not None

    def drop(self, values, rate):
        return stand_in_dropout(values, rate) if self.training else values

    def drop_rows(self, values, rate):
        return values * self.drop(values.new_ones(1), rate)

    def cross_entropy(self, logits):
        return logits.logsumexp(0) - logits[self.label] if self.training else None


@dataclass
class Result:
    logits: torch.Tensor
    scores: torch.Tensor | None = None
    loss: torch.Tensor | None = None


def lin0(layer, values):
    return values @ (layer.weight if isinstance(layer, InputLinear) else layer.weight.T)


def lin(layer, values):
    return lin0(layer, values) + layer.bias


def leaky(values, slope=0.01):
    return torch.where(values > 0, values, slope * values)


def standardise(values, axis):
    centred = values - values.mean(axis, keepdim=True)
    return centred / (centred.square().mean(axis, keepdim=True) + 1e-5).sqrt()


def layer_norm(layer, values):
    return standardise(values, -1) * layer.weight + layer.bias


def batch_norm(layer, values, training, part=slice(None)):
    if training:
        values = standardise(values, 0)
    else:
        values = (values - layer.running_mean[part]) / (layer.running_var[part] + 1e-5).sqrt()
    return values * layer.weight[part] + layer.bias[part]


def gate(layer, values, case, rate=0.0, activation=torch.tanh, affine=lin):
    content = case.drop(activation(affine(layer.content, values)), rate)
    return affine(layer.score, content * case.drop(affine(layer.gate, values).sigmoid(), rate))


def cosine(first, second):
    return first @ second / (first.norm() * second.norm())


def euclidean(first, second):
    return (first[:, None] - second).square().sum(2).sqrt()


def nearest_others(features, count):
    """For each row, the indices of its nearest other rows, lowest index first on ties."""
    gaps = euclidean(features, features).tolist()
    places = range(len(features))
    return [sorted((j for j in places if j != i), key=gaps[i].__getitem__)[:count] for i in places]


def square(rows):
    side = math.ceil(math.sqrt(len(rows)))
    return torch.cat([rows, rows[: side**2 - len(rows)]])


def depthwise(layer, cells):
    """A size-preserving convolution of [s², channels], read as an image in row-major order."""
    side, size = math.isqrt(len(cells)), layer.weight.shape[-1]
    image = torch.nn.functional.pad(cells.view(side, side, -1), [0, 0] + [size // 2] * 4)
    taps = [image[a : a + side, b : b + side] * layer.weight[:, 0, a, b] for a in range(size) for b in range(size)]
    return (sum(taps) + layer.bias).flatten(0, 1)


def logit_pair(outputs):
    return torch.cat([outputs.new_zeros(1), outputs]) if len(outputs) == 1 else outputs


def main_class(logits):
    return 1 if len(logits) == 2 else int(logits.argmax())


def lean(instance_logits, logits):
    """Each instance's logit for the main class, less its mean logit."""
    return instance_logits[:, main_class(logits)] - instance_logits.mean(1)
