"""Features that vary too little around a large value for float32's seven digits, such as times in seconds.

Their smallest value is subtracted before they are rounded. A saved model keeps these offsets, for new bags.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

_BLURRED = 1e-5  # a range below this share of the values leaves fewer than 200 steps in float32
_ROUNDING = 1e-13  # a range below this share is float64's own rounding of a constant


@dataclass(frozen=True)
class Ranges:
    """The smallest and the largest value of each feature."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, bag: np.ndarray) -> "Ranges":
        return cls(bag.min(0).astype(float), bag.max(0).astype(float))

    @classmethod
    def joined(cls, parts: Iterable["Ranges"]) -> "Ranges":
        """Of several bags together."""
        remaining = iter(parts)
        whole = next(remaining)
        for part in remaining:
            whole = cls(np.minimum(whole.low, part.low), np.maximum(whole.high, part.high))
        return whole

    @property
    def largest(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    def offsets(self) -> np.ndarray:
        """What to subtract from each feature: 0 wherever float32 holds it well."""
        spread = self.high - self.low
        blurred = (_ROUNDING * self.largest < spread) & (spread < _BLURRED * self.largest)
        return np.where(blurred, self.low, 0.0)


@dataclass(frozen=True)
class Features:
    """The features that a model was trained on, in whose terms new bags are read."""

    width: int
    names: Sequence[str] | None = None
    offsets: Sequence[float] | None = None

    def offsets_for(self, names: Sequence[str] | None, width: int) -> np.ndarray:
        """In the order of the new bags' features. Features that do not match are refused later."""
        if self.offsets and self.names and names and tuple(names) != tuple(self.names):
            by_name = dict(zip(map(str.casefold, self.names), self.offsets, strict=True))
            return np.array([by_name.get(name.casefold(), 0.0) for name in names])
        return np.array(self.offsets) if self.offsets and width == self.width else np.zeros(width)


def choose_offsets(ranges: Ranges, names: Sequence[str] | None, like: Features | None) -> np.ndarray:
    """Those of training if the bags are new, and otherwise their own."""
    return like.offsets_for(names, len(ranges.low)) if like else ranges.offsets()


def centred(bag: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return bag - offsets if offsets.any() else bag


def as_field(offsets: np.ndarray) -> tuple[float, ...] | None:
    """As a dataset holds them."""
    return tuple(offsets.tolist()) if offsets.any() else None
