"""Choose each neural model's `fair` learning rate: three rates, on three of the `dev` datasets.

    python benchmarks/tune_rates.py [--models NAME ...] [--plugin FILE.py]

The rate with the best mean of accuracy and AUC wins, and the lower on a tie. The folds are kept in results/tuning,
so with the committed ones this trains nothing. The exit status is 1 if a model's default is not its winner.
"""

import argparse
from collections import defaultdict
from statistics import fmean

from tabulate import tabulate

import mil_bench
from mil_bench.registry import find
from mil_bench.training.protocols import FAIR

RATES = (3e-4, 1e-3, 3e-3)
DATASETS = ("news.cg", "news.ra", "mutagenesis2")  # none is among the paper's 24, and the last is dense


def merits(records: list[mil_bench.Record]) -> dict[str, dict[float, float]]:
    """For each model and rate, the mean over all folds. A fold that failed counts as 0."""
    values: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        merit = fmean(record.scores.get(metric) or 0 for metric in ("acc", "auc"))
        values[record.model.name][record.settings["lr"]].append(merit)
    return {model: {rate: round(fmean(by_rate[rate]), 9) for rate in RATES} for model, by_rate in values.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["paper"])
    parser.add_argument("--plugin", nargs="+")
    parser.add_argument("--results", default="results/tuning")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    records = [record for rate in RATES for record in mil_bench.run(DATASETS, lr=rate, reports=None, **vars(args))]
    rows = []
    for model, by_rate in merits(records).items():
        default = FAIR.recipe_for(find(model).model_class, {}).lr
        rows.append([model, *(f"{by_rate[rate]:.3f}" for rate in RATES), max(RATES, key=by_rate.__getitem__), default])
    print(tabulate(rows, ["model", *map(str, RATES), "winner", "default"], "github", disable_numparse=True))
    return int(any(winner != default for *_, winner, default in rows))


if __name__ == "__main__":
    raise SystemExit(main())
