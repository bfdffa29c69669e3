"""A bag read as a square image behind a class token, as TransMIL and FRMIL do."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mil_bench.batches.layout import Layout, join


class _Depthwise(torch.autograd.Function):
    """A zero-padded depthwise convolution whose gradients are convolutions too. torch's are far slower on a CPU."""

    @staticmethod
    def forward(context: Any, images: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(images, kernel)
        return F.conv2d(images, kernel, padding=kernel.shape[-1] // 2, groups=len(kernel))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (images, kernel) = context.saved_tensors
        side = gradient.shape[-1]
        margin = kernel.shape[-1] // 2
        channels = images.permute(2, 3, 0, 1).reshape(1, side, side, -1).permute(0, 3, 1, 2)  # of every image
        for_kernel = F.conv2d(channels, gradient.reshape(-1, 1, side, side), padding=margin, groups=channels.shape[1])
        for_images = F.conv2d(gradient, kernel.flip(2, 3), padding=margin, groups=len(kernel))
        return for_images, for_kernel.reshape(-1, *kernel.shape).sum(0)


class SquareGrid:
    """A bag of n rows becomes 1 + s² tokens, s = ⌈√n⌉: the class token, then cell j holding row j mod n."""

    def __init__(self, bags: Layout) -> None:
        self.bags = bags
        self.sides = np.ceil(np.sqrt(bags.sizes)).astype(np.int64)
        self.cells, self.tokens = bags.like(self.sides**2), bags.like(self.sides**2 + 1)
        owners = self.cells.host_owners
        self._sources = bags.host_starts[owners] + self.cells.host_positions % bags.sizes[owners]
        self._cell_tokens = np.arange(self.cells.total) + owners + 1

    def fill(self, class_token: Tensor, rows: Tensor) -> Tensor:
        """[h] and [T, h] -> the tokens of every bag, packed."""
        sources = np.zeros(self.tokens.total, dtype=np.int64)
        sources[self._cell_tokens] = self._sources + 1
        return torch.cat([class_token[None], rows]).index_select(0, self.bags.tensor(sources))

    def add_convolution(self, tokens: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        """Add a zero-padded depthwise convolution of each image to its cells. Class tokens pass unchanged."""
        cell_tokens = self.bags.tensor(self._cell_tokens)
        results = []
        for run, group, cells in self.cells.split(tokens.index_select(0, cell_tokens), slack=200_000):
            side = int(self.sides[run].max())
            row, column = np.divmod(group.host_positions, self.sides[run][group.host_owners])
            spots = group.tensor((group.host_owners * side + row) * side + column)
            canvas = cells.new_zeros(group.count * side * side, cells.shape[1]).index_copy_(0, spots, cells)
            images = canvas.view(group.count, side, side, -1).permute(0, 3, 1, 2)
            if images.is_cpu and kernel.shape[-1] > 3:
                images = _Depthwise.apply(images, kernel)
            else:
                images = F.conv2d(images, kernel, padding=kernel.shape[-1] // 2, groups=len(kernel))
            results.append(images.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, spots))
        return tokens.index_add(0, cell_tokens, join(results).add_(bias))

    def to_instances(self, token_weights: Tensor) -> Tensor:
        """One weight a token -> one an instance, that of its first cell."""
        rows = self.tokens.host_starts[self.bags.host_owners] + 1 + self.bags.host_positions
        return token_weights.index_select(0, self.bags.tensor(rows))
