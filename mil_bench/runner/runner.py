"""Getting cells done: take the folds that are stored, have the workers train the rest, and store those."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from mil_bench.common.files import check_writable
from mil_bench.runner.cell import Cell
from mil_bench.runner.forecast import in_order
from mil_bench.runner.job import Job, Running
from mil_bench.runner.progress import RunProgress, say
from mil_bench.runner.results import Results
from mil_bench.runner.tuning import TunedFold, is_settled
from mil_bench.runner.workers import Workers
from mil_bench.store.record import Place, Record


class Runner:
    def __init__(self, results: Results, workers: Workers, quiet: bool = False) -> None:
        self.results, self.workers, self.quiet = results, workers, quiet

    def _announce(self, planned: list[Record], pending: list[Record], unit: str) -> None:
        reused = len(planned) - len(pending)
        lines = [f"{len(planned)} {unit}: {reused} already stored and reused, {len(pending)} to train."]
        own = Counter(record.model.name for record in planned if not record.model.built_in)
        for name, count in (own - Counter(record.model.name for record in pending)).items():
            lines.append(
                f"{name}: {count} {unit} come from the store, as its code is unchanged. If something else that it "
                f"reads has changed, add --rerun {name}."
            )
        if count := self.results.count_in_reference(pending):
            lines.append(f"The study in the package has {count} of those to train. Add --reuse reference to take them.")
        say("\n".join(lines), self.quiet)

    def train(self, cells: Iterable[Cell], unit: str = "folds") -> list[Record]:
        """A record for each fold of these cells."""
        with self.results.drafting():
            return list(self._train(cells, unit, publish=True).values())

    def _train(self, cells: Iterable[Cell], unit: str, publish: bool = False) -> dict[Place, Record]:
        """With `publish`, a rerun replaces an owner's stored folds as soon as the last of its new ones is done."""
        # Two specs can name one computation, as `abmil` and `abmil:lr=` its own rate do.
        planned: dict[Place, Job] = {}
        for job in (cell.job(fold) for cell in cells for fold in cell.folds):
            first = planned.setdefault(job.record.place, job)
            if job.keep_model and not first.keep_model:
                planned[job.record.place] = job
        self.results.prepare(list(planned.values()))
        records = {place: self.results.take(job) for place, job in planned.items()}
        # A fold that has a saved model gets its new one saved too, so that the two always belong together.
        pending = [
            replace(job, keep_model=job.keep_model or self.results.has_model(job.record))
            for place, job in planned.items()
            if not records[place]
        ]
        self._announce([job.record for job in planned.values()], [job.record for job in pending], unit)
        if pending:
            check_writable(self.results.folder)
            pending, left = in_order(pending), Counter(job.record.owner for job in pending)
            with (
                RunProgress(pending, self.workers.count, self.results.folder / "run.log", self.quiet) as progress,
                closing(self.workers.train(pending)) as outcomes,
            ):
                for outcome in outcomes:
                    if isinstance(outcome, Running):
                        progress.name_if_overdue(outcome)
                        continue
                    self.results.save(outcome.record, outcome.model)
                    records[outcome.record.place] = outcome.record
                    progress.advance(outcome)
                    left[outcome.record.owner] -= 1
                    if publish and not left[outcome.record.owner]:
                        self.results.publish_draft(outcome.record.owner)
        return {place: record for place, record in records.items() if record}

    def tune(self, folds: Iterable[TunedFold]) -> list[Record]:
        """A record for each of these folds, from the trials that are stored and those that it trains."""
        planned: dict[Place, TunedFold] = {}
        for fold in folds:
            planned.setdefault(fold.job.record.place, fold)
        # The default's own folds too, as tuning saves their models.
        self.results.prepare([job for fold in planned.values() for job in (fold.job, fold.trials[0].job(fold.fold))])
        records = {place: self.results.take(fold.job) for place, fold in planned.items()}
        pending = [fold for place, fold in planned.items() if not is_settled(records[place])]
        self._announce(
            [fold.job.record for fold in planned.values()], [each.job.record for each in pending], "tuned folds"
        )
        if pending:
            check_writable(self.results.folder)
            pending = [fold.keeping_model() if self.results.has_model(fold.job.record) else fold for fold in pending]
            with self.results.drafting():
                records |= {record.place: record for record in self._tune(pending)}
        return [record for record in records.values() if record]

    def _tune(self, folds: list[TunedFold]) -> list[Record]:
        fits = self._train((cell for fold in folds for cell in fold.first_cells()), "fits of their trials")
        choices = [fold.choose(fits) for fold in folds]
        winners = [fold.trials[choice.chosen] for fold, choice in zip(folds, choices, strict=True)]
        if refits := [cell for cell, choice in zip(winners, choices, strict=True) if choice.chosen]:
            fits |= self._train(refits, "refits of the winners")
        records = []
        for fold, choice, winner in zip(folds, choices, winners, strict=True):
            record = fold.complete(choice, fits)
            kept = winner.keep_models and not record.error
            self.results.save(record, self.results.saved_model(fits[winner.record(fold.fold).place]) if kept else None)
            records.append(record)
        for each in dict.fromkeys(record.owner for record in records):
            self.results.publish_draft(each)
        return records
