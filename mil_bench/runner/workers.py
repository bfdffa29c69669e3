"""Where folds are trained: local.py has this machine's workers, and cluster.py a Dask cluster's."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from mil_bench.runner.job import Job, Outcome, Running

Outcomes = Generator[Outcome | Running, None, None]

log = logging.getLogger(__name__)


class Workers(ABC):
    @abstractmethod
    def count(self) -> int:
        """How many folds run at a time. On a cluster that can change."""

    @abstractmethod
    def attempt(self, jobs: list[Job]) -> Outcomes:
        """Outcomes as they finish, and word of the folds that are running. Closing this ends them."""

    def train(self, jobs: list[Job]) -> Outcomes:
        """A fold that runs out of a GPU's memory is tried again at the end, alone and with no features kept there."""
        by_place = {job.record.place: job for job in jobs}
        again = []
        with closing(self.attempt(jobs)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Outcome) and outcome.out_of_memory:
                    again.append(by_place[outcome.record.place])
                else:
                    yield outcome
        if again:
            log.warning("%d of the folds ran out of the device's memory. Trying each alone.", len(again))
        for job in again:
            yield from self.attempt([replace(job, room=0)])
