"""Doubts: what in the input would probably make a table wrong, and has no single right reading.

A doubt stops a run before any training, unless `--accept` names it. To add one, write a function under `@doubt` in the
module that fits. It reads the dataset and its `origin`, and the record and the report need no change.
"""

from collections.abc import Sequence
from dataclasses import replace

from mil_bench.data.dataset import Dataset
from mil_bench.data.doubts import features, leaks, models, rows, sharing  # noqa: F401
from mil_bench.data.doubts.checks import Doubt, Scope, check_names, find, stop_for

__all__ = ["Doubt", "check_names", "doubts_of", "find", "settle"]


def doubts_of(dataset: Dataset, with_folds: bool = True) -> list[Doubt]:
    """Those of a dataset and of its external cohort, accepted or not."""
    scopes: list[Scope] = ["dataset"]
    if dataset.origin.for_training:
        scopes += ["training", "folds"] if with_folds else ["training"]
    found = find(scopes, dataset.name, dataset)
    return found + (doubts_of(dataset.external) if dataset.external else [])


def settle(
    datasets: Sequence[Dataset], further: Sequence[Doubt] = (), accepted: Sequence[str] = (), *, with_folds: bool = True
) -> list[Dataset]:
    """The datasets, each with its accepted doubts. Any others stop the run, all in one error.

    `further` doubts count for every dataset, as do the `accepted` names beside those that it was read with.
    Without `with_folds`, all the bags are trained on, so it does not matter which belong together.
    """
    settled, unsettled = [], []
    for dataset in datasets:
        findings: dict[str, list[str]] = {}
        for each in [*doubts_of(dataset, with_folds), *further]:
            if each.name not in [*accepted, *dataset.origin.options.accept]:
                unsettled.append(each)
            where = "" if each.subject == dataset.name else f"in {each.subject}, "
            findings.setdefault(each.name, []).append(where + each.finding.what)
        settled.append(replace(dataset, accepted={name: "; ".join(texts) for name, texts in findings.items()}))
    stop_for(unsettled)
    return settled
