"""The tests of Demšar (JMLR 2006), and the corrected resampled t-test of Nadeau and Bengio (Machine Learning 2003)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

ALPHA = 0.05
FEWEST_DATASETS = 6  # with five, even five wins give a two-sided Wilcoxon p of 0.0625
FEWEST_MODELS = 3  # for Friedman's test
MOST_FREEDOM = 100  # beyond this, a t distribution is as good as normal


@dataclass(frozen=True)
class Friedman:
    statistic: float
    p: float
    critical_difference: float  # of mean ranks, by Nemenyi's test at ALPHA
    nemenyi: pd.DataFrame  # the p-value of each pair of models


def friedman(block: pd.DataFrame) -> Friedman | None:
    """For models by datasets with no gap. None if there are too few of either."""
    models, datasets = block.shape
    if models < FEWEST_MODELS or datasets < FEWEST_DATASETS:
        return None
    import scikit_posthocs  # takes seconds, which a small report is spared

    all_tied = (block.nunique() == 1).all()
    statistic, p = (0.0, 1.0) if all_tied else stats.friedmanchisquare(*block.to_numpy())
    quantile = stats.studentized_range.ppf(1 - ALPHA, models, np.inf) / np.sqrt(2)
    pairs = scikit_posthocs.posthoc_nemenyi_friedman(block.to_numpy().T).to_numpy()
    return Friedman(
        float(statistic),
        float(p),
        float(quantile * np.sqrt(models * (models + 1) / (6 * datasets))),
        pd.DataFrame(pairs, block.index, block.index),
    )


def signed_ranks(differences: np.ndarray) -> np.ndarray:
    nonzero = differences[differences != 0]
    return stats.rankdata(np.abs(nonzero)) * np.sign(nonzero)


def wilcoxon(differences: np.ndarray) -> float | None:
    """The two-sided p-value, with zero differences dropped. None if there are too few datasets."""
    if len(differences) < FEWEST_DATASETS:
        return None
    nonzero = differences[differences != 0]
    if len(nonzero) < 2:
        return 1.0
    if len(nonzero) > 13:
        return float(stats.wilcoxon(nonzero).pvalue)

    # scipy's own exact answer for tied ranks, but ranking once and not for each of the 2^n sign patterns
    ranks = signed_ranks(nonzero)
    return float(stats.permutation_test([ranks], np.sum, permutation_type="samples", n_resamples=np.inf).pvalue)


def holm(p_values: dict[str, float]) -> dict[str, float]:
    adjusted, floor = {}, 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        floor = max(floor, min(1.0, (len(p_values) - place) * p_values[name]))
        adjusted[name] = floor
    return adjusted


def least_holm_p(datasets: int, tests: int) -> float:
    """What Wilcoxon's test with Holm's correction gives if one model wins on every dataset."""
    return min(1.0, tests * 2.0 ** (1 - datasets))


class Estimate(NamedTuple):
    value: float
    variance: float
    freedom: int  # the degrees of freedom of its t distribution

    def margin(self, comparisons: int = 1) -> float:
        """Half the width of the 95% interval, with Bonferroni's correction for this many comparisons."""
        return float(special.stdtrit(self.freedom, 1 - ALPHA / 2 / comparisons) * np.sqrt(self.variance))

    @property
    def ends(self) -> tuple[float, float]:
        return self.value - self.margin(), self.value + self.margin()


class Term(NamedTuple):
    """One dataset's part in a mean over several."""

    estimate: Estimate
    seeds: Sequence[Estimate] = ()  # the luck of each side's seeds, where the estimate leaves it out


def corrected_variance(values: np.ndarray, test_to_train: float) -> float:
    """The variance of the mean of two or more folds whose training sets overlap."""
    return float((1 / len(values) + test_to_train) * values.var(ddof=1))


def pooled(terms: Sequence[Term], weights: Sequence[float], samples: Sequence[int]) -> Estimate:
    """Their weighted sum, with Welch and Satterthwaite's degrees of freedom.

    The estimates from one of the `samples` are taken to err the same way. All other errors are independent.
    """
    values, variances, freedoms = np.array([term.estimate for term in terms]).T
    groups = [np.equal(samples, sample) for sample in dict.fromkeys(samples)]
    errors = [((np.abs(weights) * np.sqrt(variances))[group].sum() ** 2, freedoms[group].min()) for group in groups]
    for term, weight in zip(terms, weights, strict=True):
        errors += [(weight**2 * luck.variance, luck.freedom) for luck in term.seeds]
    parts, fewest = np.array(errors).T
    freedom = parts.sum() ** 2 / (parts**2 / fewest).sum() if parts.sum() > 0 else 1
    return Estimate(float(values @ weights), float(parts.sum()), min(int(freedom + 1e-9), MOST_FREEDOM))
