"""The `tuned` protocol: for each fold, try some settings inside its training bags, and refit the best.

Every fit is an ordinary cell, so it is stored, resumed and sent to a cluster like any other.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset
from mil_bench.data.splits import Split, inner_folds
from mil_bench.metrics import merit
from mil_bench.runner.cell import Cell, Cohort, Fold
from mil_bench.runner.job import TIMED_OUT, Job, now
from mil_bench.runner.plan import Planner
from mil_bench.settings.recipe import Training
from mil_bench.settings.run import SETTINGS, RunSettings
from mil_bench.store.record import Place, Purpose, Record, Tuning
from mil_bench.tasks import TASKS
from mil_bench.training.search import nearby
from mil_bench.training.specs import Spec

INNER_FOLDS = 3  # where the outer folds cannot serve


@dataclass(frozen=True)
class InnerFold:
    split: Split
    held: np.ndarray  # those of its test bags on which this outer fold validates
    place: tuple[int, ...]  # which seeds its fits


def _inner_folds(dataset: Dataset, splits: Sequence[Split], fold: int, seed: int) -> list[InnerFold]:
    """They read no label of the fold's test bags."""
    own, task, everything = splits[fold], TASKS[dataset.task], np.arange(len(dataset))
    if len(own.validation):
        return [InnerFold(Split(own.train, own.validation), own.validation, (fold, 0, 1))]

    def trainable(inner: InnerFold) -> bool:
        return bool(len(inner.split.train)) and not task.what_is_missing(dataset, inner.split.train, inner.split.train)

    tested = np.sort(np.concatenate([split.test for split in splits]))
    if np.array_equal(tested, everything) and len(own.train) + len(own.test) == len(dataset):
        # One fit without folds i and j validates on j for i, and on i for j.
        found = []
        for other in (other for other in range(len(splits)) if other != fold):
            both = np.union1d(own.test, splits[other].test)
            split = Split(np.setdiff1d(everything, both), both)
            found.append(InnerFold(split, splits[other].test, (min(fold, other), max(fold, other))))
        if found and all(map(trainable, found)):
            return found
    random = np.random.default_rng([seed, fold])
    parts = inner_folds(task.strata(dataset)[own.train], dataset.group_numbers[own.train], INNER_FOLDS, random)
    found = [
        InnerFold(Split(np.delete(own.train, part), own.train[part]), own.train[part], (fold, number, 1))
        for number, part in enumerate(parts)
    ]
    if not (found := list(filter(trainable, found))):
        raise InputError(f"{dataset.name}: fold {fold} has too few training bags to tune on. Use --protocol fair.")
    return found


def _inner_fit(trial: Cell, outer: Fold, inner: InnerFold) -> Cell:
    """A trial's setting on one inner fold. Two outer folds that need the same fit get the same key."""
    split, seed = inner.split, (*outer.seed[:2], *inner.place)
    if trial.training.watch_validation:  # the outer fold's validation bags choose the epoch, and then the setting
        split = replace(split, validation=split.test)
    return replace(
        trial.only(Fold(outer.repeat, inner.place[0], split, seed)),
        purpose=Purpose.TRIAL,
        key=digest([trial.key, seed, split.train.tolist(), split.test.tolist()], 12),
        cohort=replace(trial.cohort, design={}, external=None),
        training=replace(trial.training, curves=False),
        keep_models=False,
    )


def _result(cell: Cell, finished: Mapping[Place, Record]) -> Record | None:
    """Of a cell that has one fold."""
    return finished.get(cell.record(cell.folds[0]).place)


@dataclass(frozen=True)
class TunedFold:
    cell: Cell  # the tuned one, which is never trained itself
    fold: Fold
    trials: list[Cell]  # each setting on this whole training fold. The first is the model's own, and a `fair` result.
    changes: list[dict[str, object]]  # what each trial changes
    inner: list[InnerFold]

    @cached_property
    def job(self) -> Job:
        return self.cell.job(self.fold)

    def keeping_model(self) -> Self:
        return replace(self, trials=[replace(trial, keep_models=True) for trial in self.trials])

    def first_cells(self) -> list[Cell]:
        """All that can be trained before the choice. The `fair` fold is among them, to show what tuning gained."""
        return [self.trials[0], *(_inner_fit(trial, self.fold, inner) for trial in self.trials for inner in self.inner)]

    def _pooled(self, trial: Cell, finished: Mapping[Place, Record]) -> tuple[list[list[float]] | None, str | None]:
        """A trial's predictions for the validation bags of all the inner folds, or else why it failed."""
        rows = []
        for inner in self.inner:
            fit = _result(_inner_fit(trial, self.fold, inner), finished)
            if fit is None or fit.error:
                return None, fit.error if fit else "it was not run"
            predicted = dict(zip(inner.split.test, fit.probabilities, strict=True))
            rows += [predicted[bag] for bag in inner.held]
        return rows, None

    def choose(self, finished: Mapping[Place, Record]) -> Tuning:
        """A trial that failed loses, and the earlier one wins a tie."""
        dataset, held = self.cell.cohort.dataset, np.concatenate([inner.held for inner in self.inner])
        labels, metrics = dataset.labels[held], TASKS[dataset.task].tuning_metrics(**self.cell.settings)
        if "select_metric" in self.cell.settings:
            metrics = [self.cell.settings["select_metric"]]
        pooled, errors = map(list, zip(*(self._pooled(trial, finished) for trial in self.trials), strict=True))
        merits = [None if rows is None else merit(metrics, labels, np.array(rows)) for rows in pooled]
        chosen = int(np.argmax([-np.inf if value is None else value for value in merits]))
        fair = _result(self.trials[0], finished)
        default = fair.probabilities if fair and not fair.error else None
        bags = [dataset.ids[bag] for bag in held]
        return Tuning(self.changes, merits, errors, pooled, bags, labels.tolist(), metrics, chosen, default)

    def complete(self, tuning: Tuning, finished: Mapping[Place, Record]) -> Record:
        """It fails if a trial ran out of time: the key has no --timeout, so the choice must not depend on one."""
        refit = _result(self.trials[tuning.chosen], finished)
        if late := [error for error in tuning.errors if error and error.startswith(TIMED_OUT)]:
            return self.job.completed(error=f"a trial failed, as {late[0]}")
        if all(tuning.errors) or refit is None:
            return self.job.completed(error=tuning.errors[0] or "its refit was not run")
        return replace(self.job.record.trained_as(refit), finished=now(), asked=self.cell.asked, tuning=tuning)


def is_settled(record: Record | None) -> bool:
    """Whether a stored tuned fold stands. A trial that diverged would do so again; any other failure is retried."""
    errors = record.tuning.errors if record and record.tuning else ["not stored"]
    return all(error is None or error.startswith(FloatingPointError.__name__) for error in errors)


def _tuned_folds(planner: Planner, cohort: Cohort, spec: Spec, inner: list[list[InnerFold]]) -> Iterator[TunedFold]:
    settings = planner.settings
    specs = list(islice(nearby(spec, cohort.dataset.sparse, settings.given_of(Training)), settings.trials))
    cells = [cell for each in specs if (cell := planner.cell(cohort, each))]
    if not cells:
        return
    own = spec.info.setting
    changes = [{name: value for name, value in each.info.setting.items() if value != own.get(name)} for each in specs]
    default, trials = cells[0], cells[:1]
    for cell, change in zip(cells[1:], changes[1:], strict=True):
        # Under the model that it tunes, so that --rerun finds it.
        trials.append(replace(cell, purpose=Purpose.TRIAL, model=default.model, overrides=change))
    budget = {} if settings.trials == SETTINGS["trials"].default else {"trials": settings.trials}
    metric = {"select_metric": settings.select_metric} if settings.select_metric else {}
    tuned = replace(
        default,
        key=digest([settings.trials, [cell.key for cell in cells], *metric.values()], 12),
        settings={**default.settings, "protocol": settings.protocol, "trials": settings.trials, **metric},
        overrides=default.overrides | budget | metric,
    )
    for fold, inner_of_fold in zip(cohort.folds, inner, strict=True):
        yield TunedFold(tuned, fold, [trial.only(fold) for trial in trials], changes, inner_of_fold)


def plan_tuning(datasets: list[Dataset], specs: list[Spec], settings: RunSettings) -> Iterator[TunedFold]:
    planner = Planner(settings)
    for cohort, admitted in (planner.admit(each, specs) for each in planner.cohorts(datasets)):
        inner = []
        for fold in cohort.folds:
            splits = [other.split for other in cohort.folds if other.repeat == fold.repeat]
            inner.append(_inner_folds(cohort.dataset, splits, fold.number, settings.seed + fold.repeat))
        for spec in admitted:
            yield from _tuned_folds(planner, cohort, spec, inner)
