"""What models share: packed batches, pooling, attention and neighbour search."""

from mil_bench.layers.basic import InputLinear

__all__ = ["InputLinear"]
