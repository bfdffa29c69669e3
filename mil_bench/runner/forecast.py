"""How long folds will take: by the stored timings at first, and then by the folds that the run has finished."""

import math
from collections import defaultdict
from functools import cache
from itertools import islice
from statistics import median

from mil_bench.catalogue.datasets import catalogue
from mil_bench.data.dataset import Dataset
from mil_bench.runner.job import Job, Outcome
from mil_bench.store.folder import REFERENCE, load_timings

_TRUSTED_SECONDS = 3.0  # a pace counts fully only after some expected seconds, as a first fold also loads libraries


@cache
def _stored_timings() -> dict[str, dict[str, tuple[float, float]]]:
    """By dataset and model, the seconds for each training bag: those outside epochs, and those of one epoch."""
    timings: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for record in load_timings(REFERENCE):
        if record.step:
            continue
        epoch = median(milliseconds or 0 for milliseconds in record.history["ms"]) / 1000
        seconds = record.seconds["setup"] / record.train_size, epoch / record.train_size
        timings[record.dataset.name][record.model.name] = seconds
    return timings


def expected_seconds(model: str, dataset: Dataset, bags: int, epochs: int, sample: int | None = None) -> float:
    """For a fold of so many training bags, by the timed dataset of the nearest bag size. A new model is the median."""
    timed, growth = dataset.name, 1.0
    if timed not in _stored_timings():
        listings = [catalogue()[name] for name in _stored_timings() if name in catalogue()]
        ratios = {each.name: float(dataset.bags.sizes.mean()) * each.bags / each.instances for each in listings}
        timed, growth = min(ratios.items(), key=lambda pair: abs(math.log(pair[1])))
    trained = float(dataset.bags.sizes.clip(max=sample).sum() / dataset.bags.sizes.sum()) if sample else 1.0
    seconds = {name: setup + trained * epochs * epoch for name, (setup, epoch) in _stored_timings()[timed].items()}
    return bags * max(growth, 1.0) * (seconds.get(model) or median(seconds.values()))


def in_order(jobs: list[Job]) -> list[Job]:
    """Longest first, after one fold of each model: a broken one then shows at once, and the time left is soon known."""
    longest = sorted(jobs, key=lambda job: -job.cost)
    samples = set({job.record.model.spec: id(job) for job in longest}.values())
    return sorted(longest, key=lambda job: id(job) not in samples)


class Forecast:
    """The time left: what is expected of the waiting folds, times the pace of the finished ones like them."""

    def __init__(self, jobs: list[Job]) -> None:
        self.waiting = {job.record.place: job for job in jobs}  # in the order in which they start
        self._spent: dict[tuple[str, ...], float] = defaultdict(float)
        self._expected: dict[tuple[str, ...], float] = defaultdict(float)
        self._to_do: dict[tuple[str, str], float] = defaultdict(float)
        for job in jobs:
            self._to_do[job.record.owner] += job.cost

    def finish(self, outcome: Outcome) -> None:
        job = self.waiting.pop(outcome.record.place)
        cell = job.record.owner
        self._to_do[cell] -= job.cost
        for kin in [cell[:1], cell] if outcome.record.error else [(), cell[:1], cell]:
            self._spent[kin] += outcome.seconds
            self._expected[kin] += job.cost

    def _pace(self, cell: tuple[str, str]) -> float:
        """That of all folds, corrected by that of the model's, and then by that of the cell's."""
        pace = 1.0
        for kin in ((), cell[:1], cell):
            pace = (self._spent[kin] + pace * _TRUSTED_SECONDS) / (self._expected[kin] + _TRUSTED_SECONDS)
        return pace

    def seconds_for(self, job: Job) -> float:
        return job.cost * self._pace(job.record.owner)

    def seconds_left(self, workers: int) -> float:
        total = sum(cost * self._pace(cell) for cell, cost in self._to_do.items())
        running = [self.seconds_for(job) for job in islice(self.waiting.values(), workers)]
        return max(total / max(len(running), 1), max(running, default=0) / 2)
