"""What is kept of a bag on disk, so that scaling and doubts need not read it: its moments, norms and sketch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

_BLOCK_VALUES = 2**17  # worked on at a time, so that no copy of a whole bag is made


def blocks(bag: np.ndarray) -> Iterator[np.ndarray]:
    """A few rows at a time."""
    rows = max(1, _BLOCK_VALUES * len(bag) // max(bag.size, 1))
    return (bag[start : start + rows] for start in range(0, len(bag), rows))


@dataclass(frozen=True)
class Moments:
    """Of each feature, over some instances. A constant has exactly its value as the mean, and no deviation."""

    count: int
    mean: np.ndarray
    deviations: np.ndarray  # the sum of their squares
    nonzeros: np.ndarray

    @classmethod
    def of(cls, bag: np.ndarray) -> "Moments":
        return cls.joined(map(cls._of_block, blocks(bag)))

    @classmethod
    def _of_block(cls, block: np.ndarray) -> "Moments":
        values = block.astype(np.float64)
        mean = values.sum(0) / len(values)  # the sum of so few equal float32 values is exact
        values -= mean
        return cls(len(values), mean, np.einsum("ij,ij->j", values, values), (block != 0).sum(0, dtype=np.int32))

    @classmethod
    def joined(cls, parts: Iterable["Moments"]) -> "Moments":
        """Of all their instances together, by Chan, Golub and LeVeque's update, in which nothing cancels."""
        remaining = iter(parts)
        first = next(remaining)
        count, mean, deviations = first.count, first.mean.copy(), first.deviations.copy()
        nonzeros = first.nonzeros.astype(np.int64)
        for part in remaining:
            gap = part.mean - mean
            share = part.count / (count + part.count)
            mean += gap * share
            deviations += part.deviations + gap * gap * (count * share)
            nonzeros += part.nonzeros
            count += part.count
        return cls(count, mean, deviations, nonzeros)

    def squares(self, about: np.ndarray | float = 0.0) -> np.ndarray:
        """The sum of the squared distances from a point."""
        return np.asarray(self.deviations + self.count * (self.mean - about) ** 2)


def norms_of(bag: np.ndarray) -> np.ndarray:
    """The smallest, the largest, the mean and the standard deviation of the Euclidean norms of its instances."""
    norms = np.sqrt(np.concatenate([np.einsum("ij,ij->i", block, block, dtype=np.float64) for block in blocks(bag)]))
    return np.array([norms.min(), norms.max(), norms.mean(), norms.std()])


def joined_norms(parts: list[np.ndarray], sizes: np.ndarray) -> np.ndarray:
    """The `norms_of` a bag that is joined from parts of these sizes, from those of the parts."""
    smallest, largest, means, deviations = np.transpose(parts)
    mean = np.average(means, weights=sizes)
    variance = np.average(deviations**2 + (means - mean) ** 2, weights=sizes)
    return np.array([smallest.min(), largest.max(), mean, np.sqrt(variance)])


def sketch_of(bag: np.ndarray) -> np.ndarray:
    """Three rows of each feature's values: its smallest, its largest, and one that is not whole, if it has any."""
    fractional = bag[0].copy()
    for block in blocks(bag):
        if not len(whole := np.flatnonzero(fractional == fractional.round())):
            break
        values = block[:, whole]
        fractional[whole] = values[(values != values.round()).argmax(0), np.arange(len(whole))]
    return np.stack([bag.min(0), bag.max(0), fractional])
