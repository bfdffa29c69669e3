"""What models share: packed batches, pooling, attention and neighbour search."""
