"""Where a run's folds go: to this machine's workers or to a cluster's."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass

from mil_bench.runner.job import Job, Outcome, Running

Outcomes = Generator[Outcome | Running, None, None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pool:
    run: Callable[[list[Job]], Outcomes]
    size: Callable[[], int]  # a cluster's can change

    def train(self, jobs: list[Job]) -> Outcomes:
        """A fold that runs out of a GPU's memory is tried again at the end, when it has the device to itself."""
        by_place, again = {job.record.place: job for job in jobs}, []
        with closing(self.run(jobs)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Outcome) and outcome.out_of_memory:
                    again.append(by_place[outcome.record.place])
                else:
                    yield outcome
        if again:
            log.warning("%d of the folds ran out of the device's memory. Trying each alone.", len(again))
        for job in again:
            yield from self.run([job])
