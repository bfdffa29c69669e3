"""Nyström self-attention exactly as the method states it: 256 landmarks, unmasked filler rows, six iterations."""

import math

import torch
import torch.nn.functional as F


def _invert(a, scale):
    z, identity = a.mT / scale, torch.eye(a.shape[1], dtype=a.dtype, device=a.device)
    for _ in range(6):
        p = a @ z
        z = z @ (13 * identity - p @ (15 * identity - p @ (7 * identity - p))) / 4
    return z


def literal_mixing(queries, keys):
    """The factors F, Z and G of the attention, from heads [8, 256ℓ, 64] with the queries already scaled."""
    query_marks, key_marks = (rows.reshape(8, 256, -1, 64).mean(2) for rows in (queries, keys))
    f = (queries @ key_marks.mT).softmax(2)
    a = (query_marks @ key_marks.mT).softmax(2)
    g = (query_marks @ keys.mT).softmax(2)
    return f, _invert(a, a.sum(1).max() * a.sum(2).max()), g


def _heads(layer, tokens, filler=None):
    rows = F.pad(tokens, (0, 0, filler or 256 * math.ceil(len(tokens) / 256) - len(tokens), 0))
    queries, keys, values = (part.reshape(-1, 8, 64).transpose(0, 1) for part in layer.project(rows).chunk(3, 1))
    return queries / 8, keys, values


def _output(layer, mixed, values):
    mixed = mixed + F.conv2d(values[None], layer.convolution.weight, padding=(16, 0), groups=8)[0]
    return layer.output(mixed.transpose(0, 1).flatten(1))


def literal_nystrom(layer, tokens):
    """One sequence [T, 512] -> [T, 512], with the weights of a `NystromAttention`."""
    queries, keys, values = _heads(layer, tokens)
    f, z, g = literal_mixing(queries, keys)
    return _output(layer, f @ z @ (g @ values), values)[-len(tokens) :]


def merged_nystrom(layer, tokens):
    """The same function, with one weighted row for all the filler of a short sequence, which keeps tests quick."""
    if len(tokens) >= 256:
        return literal_nystrom(layer, tokens)
    queries, keys, values = _heads(layer, tokens, filler=1)
    w = tokens.new_tensor([256 - len(tokens)] + [1] * len(tokens))
    shares = (queries @ keys.mT + w.log()).softmax(2)
    a = w.sqrt()[:, None] * shares / w.sqrt()
    return _output(layer, a @ _invert(a, (w @ shares / w).max()) @ a @ values, values)[1:]


def literal_first_weights(layer, tokens):
    """[T] the weight that the first token gives each token, averaged over the heads."""
    f, z, g = literal_mixing(*_heads(layer, tokens)[:2])
    return (f[:, -len(tokens), None] @ z @ g).mean(0)[0, -len(tokens) :]
