"""Whether one column follows another more closely than chance would have it, even among many columns."""

import numpy as np
from scipy.special import bdtrc, gammaln

RARE = 0.01  # the chance that any column of an honest table meets a test


def codes_of(values: np.ndarray) -> np.ndarray:
    """Each value's place among the different values, in their order."""
    return np.unique(values, axis=0, return_inverse=True)[1].ravel()


def _firsts(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_index=True)[1]


def determines(cause: np.ndarray, effect: np.ndarray, columns: int) -> bool:
    """Whether bags with the same `cause` always have the same `effect`. Both are codes, and `columns` were tried."""
    firsts = _firsts(cause)
    if (effect != effect[firsts][cause]).any():
        return False
    log_shares = np.log(np.bincount(effect)[effect] / len(effect))
    return bool(log_shares.sum() - log_shares[firsts].sum() < np.log(RARE / columns))


def mostly_agree(cause: np.ndarray, effect: np.ndarray, columns: int, usual: float = 0.0) -> bool:
    """Whether nine in ten bags that repeat a `cause` repeat its `effect` too.

    `usual` is the share that would agree anyway, where that is known to be more than among unrelated bags.
    """
    firsts = _firsts(cause)
    repeats = len(cause) - len(firsts)
    agreeing = int(np.sum(effect == effect[firsts][cause])) - len(firsts)
    shares = np.bincount(effect) / len(effect)
    chance = max(usual, float(shares @ shares))
    return repeats > 0 and agreeing >= 0.9 * repeats and bdtrc(agreeing - 1, repeats, chance) < RARE / 10 / columns


def is_monotone(values: np.ndarray, along: np.ndarray, columns: int) -> bool:
    """Whether the values only rise, or only fall, as `along` rises."""
    if len(values) < 2:
        return False
    if not any((np.diff(signed[np.lexsort((signed, along))]) >= 0).all() for signed in (values, -values)):
        return False

    def log_orders(tied: np.ndarray) -> float:
        """Of the orders that bags can take among those that have the same value."""
        return float(gammaln(np.unique(tied, axis=0, return_counts=True)[1] + 1).sum())

    fitting = log_orders(values) + log_orders(along) - log_orders(np.column_stack([values, along]))
    return bool(np.log(2) + fitting - gammaln(len(values) + 1) < np.log(RARE / columns))
