"""The tests of Demšar (JMLR 2006), and the corrected resampled t-test of Nadeau and Bengio (Machine Learning 2003)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
FEWEST_DATASETS = 6  # with five, even five wins give a two-sided Wilcoxon p of 0.0625
FEWEST_MODELS = 3  # for Friedman's test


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


def corrected_margin(values: np.ndarray, test_to_train: float) -> float:
    """Half the width of the 95% interval for the mean of two or more folds whose training sets overlap."""
    variance = (1 / len(values) + test_to_train) * values.var(ddof=1)
    return float(stats.t.ppf(1 - ALPHA / 2, len(values) - 1) * np.sqrt(variance))
