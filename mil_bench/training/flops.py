"""Floating-point operations by torch's counter, which takes a multiply-add of a product or a convolution as two.

The formulas here are for products that it has none for. With them, a count does not depend on which kernel ran.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count, sdpa_backward_flop_count, sdpa_flop_count

Shape = torch.Size


def _attention(query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    return int(sdpa_flop_count(query, key, value))


def _attention_backward(gradient: Shape, query: Shape, key: Shape, value: Shape, *_: Any, **__: Any) -> int:
    return int(sdpa_backward_flop_count(gradient, query, key, value))


def _convolution_backward(gradient: Shape, values: Shape, weight: Shape, *rest: Any, **_: Any) -> int:
    """Each gradient costs a forward pass. torch's own formula counts the weight's once for every group of channels."""
    transposed, wanted = rest[4], rest[7]
    return sum(wanted[:2]) * conv_flop_count(list(values), list(weight), list(gradient), transposed)


def _weighted_rows(matrix: Shape, rows: Shape, *_: Any, **__: Any) -> int:
    """`embedding_bag` is the product of a sparse matrix with a dense one, and so is each of its gradients."""
    return 2 * rows[0] * matrix[1]


def _weights_backward(gradient: Shape, matrix: Shape, rows: Shape, *_: Any, **__: Any) -> int:
    return _weighted_rows(matrix, rows)


def _with_vector(first: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(first)


def _added_with_vector(added: Shape, first: Shape, *_: Any, **__: Any) -> int:
    return _with_vector(first)


def _added_product(added: Shape, first: Shape, second: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(first) * second[-1]


def _distances(first: Shape, second: Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(first) * second[-2]


def _distances_backward(gradient: Shape, first: Shape, second: Shape, *_: Any, **__: Any) -> int:
    return _distances(first, second)


_FORMULAS: dict[str, Callable[..., int]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "convolution_backward": _convolution_backward,
    "_embedding_bag": _weighted_rows,
    "_embedding_bag_forward_only": _weighted_rows,
    "_embedding_bag_backward": _weighted_rows,
    "_embedding_bag_per_sample_weights_backward": _weights_backward,
    "mv": _with_vector,
    "dot": _with_vector,
    "addmv": _added_with_vector,
    "addmm_": _added_product,
    "baddbmm_": _added_product,
    "_euclidean_dist": _distances,
    "_cdist_forward": _distances,
    "_cdist_backward": _distances_backward,
}


def count_flops(work: Callable[[], object]) -> int:
    """Do the work once. It runs without oneDNN, for which products.py would add rows of zeros on some processors."""
    onednn: Any = torch.backends.mkldnn
    formulas = {getattr(torch.ops.aten, name): formula for name, formula in _FORMULAS.items()}
    enabled, onednn.enabled = onednn.enabled, False
    try:
        with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
            work()
    finally:
        onednn.enabled = enabled
    return counter.get_total_flops()
