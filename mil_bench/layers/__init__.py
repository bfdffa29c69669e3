"""The layers that models share: pooling, attention, neighbour search and quick products."""
