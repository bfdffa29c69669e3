"""The `tuned` protocol: for each fold, try some settings inside its training bags, and refit the best.

Every fit is an ordinary job, so it is stored, resumed and sent to a cluster like any other.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset
from mil_bench.data.splits import Split, inner_folds
from mil_bench.metrics import merit
from mil_bench.runner.job import TIMED_OUT, Job, now
from mil_bench.runner.plan import plan
from mil_bench.settings.run import TRIALS, RunSettings
from mil_bench.store.record import TRIAL, ModelInfo, Record, Tuning
from mil_bench.tasks import TASKS
from mil_bench.training.search import nearby
from mil_bench.training.specs import Spec, for_task

INNER_FOLDS = 3  # where the outer folds cannot serve
Finished = Callable[[Job], Record | None]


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
        return bool(len(inner.split.train)) and not task.lack(dataset, inner.split.train, inner.split.train)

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


def _inner_job(refit: Job, inner: InnerFold) -> Job:
    split, seed = inner.split, (*refit.settings.seed[:2], *inner.place)
    record = replace(
        refit.record,
        key=digest([refit.record.key, seed, split.train.tolist(), split.test.tolist()], 12),
        settings={**refit.record.settings, "protocol": TRIAL},
        fold=inner.place[0],
        test=[refit.dataset.ids[bag] for bag in split.test],
        validation=[],
        train=None,
        train_size=len(split.train),
        constant=None,
        test_groups=None,
        external=None,
        design={},
    )
    cost = refit.cost * len(split.train) / len(refit.split.train)
    settings = replace(refit.settings, seed=seed, curves=False)
    return replace(refit, record=record, split=split, settings=settings, cost=cost, keep_model=False)


@dataclass(frozen=True)
class TunedFold:
    record: Record  # all that is known before training
    changes: list[dict[str, object]]  # of each trial
    refits: list[Job]  # of each trial on the whole training fold. The first is the `fair` fold.
    inner: list[InnerFold]

    def _fits(self, trial: int) -> list[Job]:
        return [_inner_job(self.refits[trial], inner) for inner in self.inner]

    def first_jobs(self) -> list[Job]:
        """All that can be trained before the choice. The `fair` fold is among them, to show what tuning gained."""
        return [self.refits[0], *(job for trial in range(len(self.refits)) for job in self._fits(trial))]

    def choose(self, finished: Finished) -> Tuning:
        """A trial that failed loses, and the earlier one wins a tie."""
        dataset, held = self.refits[0].dataset, np.concatenate([inner.held for inner in self.inner])
        labels, metrics = dataset.labels[held], TASKS[dataset.task].tuning_metrics(**self.record.settings)
        errors: list[str | None] = []
        pooled: list[list[list[float]] | None] = []
        for trial in range(len(self.refits)):
            rows, error = [], None
            for job, inner in zip(self._fits(trial), self.inner, strict=True):
                if (fit := finished(job)) is None or fit.error:
                    error = fit.error if fit else "it was not run"
                    break
                predicted = dict(zip(inner.split.test, fit.probabilities, strict=True))
                rows += [predicted[bag] for bag in inner.held]
            errors.append(error)
            pooled.append(None if error else rows)
        merits = [None if rows is None else merit(metrics, labels, np.array(rows)) for rows in pooled]
        chosen = int(np.argmax([-np.inf if value is None else value for value in merits]))
        default = fair.probabilities if (fair := finished(self.refits[0])) and not fair.error else None
        bags = [dataset.ids[bag] for bag in held]
        return Tuning(self.changes, merits, errors, pooled, bags, labels.tolist(), metrics, chosen, default)

    def complete(self, tuning: Tuning, finished: Finished) -> Record:
        """It fails if a trial ran out of time: the key has no --timeout, so the choice must not depend on one."""
        refit = finished(self.refits[tuning.chosen])
        if late := [error for error in tuning.errors if error and error.startswith(TIMED_OUT)]:
            return replace(self.record, finished=now(), error=f"a trial failed, as {late[0]}")
        if all(tuning.errors) or refit is None:
            return replace(self.record, finished=now(), error=tuning.errors[0] or "its refit was not run")
        planned = {
            name: getattr(self.record, name) for name in ("key", "model", "settings", "overrides", "design", "asked")
        }
        return replace(refit, **planned, finished=now(), tuning=tuning)


def is_settled(record: Record | None) -> bool:
    """Whether a stored tuned fold stands. A trial that diverged would do so again; any other failure is retried."""
    errors = record.tuning.errors if record and record.tuning else ["not stored"]
    return all(error is None or error.startswith(FloatingPointError.__name__) for error in errors)


def plan_tuning(datasets: list[Dataset], specs: list[Spec], settings: RunSettings) -> Iterator[TunedFold]:
    fair, budget = replace(settings, protocol="fair", trials=None), settings.trials or TRIALS
    for dataset in datasets:
        usable = [spec for spec in specs if for_task(spec, dataset)]
        trials = [list(islice(nearby(spec, dataset.sparse, settings.recipe_overrides), budget)) for spec in usable]
        jobs = list(plan([dataset], [trial for own in trials for trial in own], fair))
        count = len(jobs) // max(1, sum(map(len, trials)))  # the folds of one setting, which follow each other
        inner = []
        for job in jobs[:count]:
            splits = [other.split for other in jobs[:count] if other.record.repeat == job.record.repeat]
            inner.append(_inner_folds(dataset, splits, job.record.fold, settings.seed + job.record.repeat))
        for spec, own in zip(usable, trials, strict=True):
            usual = spec.info.setting
            changes = [{k: v for k, v in trial.info.setting.items() if v != usual.get(k)} for trial in own]
            cells, jobs = jobs[: count * len(own)], jobs[count * len(own) :]
            key = digest([budget, [job.record.key for job in cells[::count]]], 12)
            for place in range(count):
                first, *others = cells[place::count]
                record = replace(
                    first.record,
                    key=key,
                    settings={**first.record.settings, "protocol": settings.protocol, "trials": budget},
                    overrides=first.record.overrides | ({} if budget == TRIALS else {"trials": budget}),
                )
                refits = [
                    first,
                    *(
                        _hidden(job, first.record.model, change)
                        for job, change in zip(others, changes[1:], strict=True)
                    ),
                ]
                yield TunedFold(record, changes, refits, inner[place])


def _hidden(job: Job, model: ModelInfo, change: dict[str, object]) -> Job:
    """Under the model that it tunes, so that --rerun finds it, and out of `fair`, where it would be a partial row."""
    settings = {**job.record.settings, "protocol": TRIAL}
    return replace(job, record=replace(job.record, model=model, settings=settings, overrides=change))
