"""Getting jobs done: take what is stored, train the rest, and store it."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from mil_bench.common.files import check_writable, move_incoming, new_draft, publish, written_together
from mil_bench.prediction.saving import holds_intact_model, holds_model, read_model, rename_features, write_model
from mil_bench.runner.job import Job, Running
from mil_bench.runner.plan import in_order
from mil_bench.runner.pool import Pool
from mil_bench.runner.progress import RunProgress
from mil_bench.runner.stored import Stored
from mil_bench.runner.tuning import TunedFold, is_settled
from mil_bench.store import folder as store
from mil_bench.store.record import TRIAL, Record

log = logging.getLogger(__name__)


def _cell(record: Record) -> tuple[str, str]:
    """A model on a dataset, with the trials of its tuning."""
    return record.model.spec, record.dataset.name


class Work:
    """Under --rerun, a cell's new folds and models gather in a draft, and replace the stored ones all at once."""

    def __init__(self, stored: Stored, pool: Pool, say: Callable[[str], None], quiet: bool) -> None:
        self.stored, self.pool, self.say, self.quiet = stored, pool, say, quiet
        self.results, self._records = stored.own.folder, dict[Path, Record | None]()
        self._drafts: dict[tuple[str, str], tuple[Path, list[Record]]] = {}  # each with the folds trained for it

    def _path(self, record: Record) -> Path:
        return store.record_path(self.results, record)

    def _has_model(self, planned: Record) -> bool:
        return holds_model(store.model_folder(self.results, planned))

    def _keeping_model(self, job: Job, planned: Record) -> Job:
        """A fold that has a saved model gets its new one saved too, so that the two always belong together."""
        return replace(job, keep_model=True) if self._has_model(planned) else job

    def _take(self, planned: Record, with_model: bool) -> Record | None:
        if with_model and not holds_intact_model(store.model_folder(self.results, planned)):
            return None
        return self.stored.take(planned, own_only=self._has_model(planned))

    def _prepare(self, jobs: list[tuple[Record, Job]]) -> None:
        """Bring the results folder up to date for these folds, each with a job that has its dataset."""
        self.stored.check_repeats([planned for planned, _ in jobs])
        move_incoming(self.results)
        cells = {store.model_folder(self.results, planned).parent: job.dataset for planned, job in jobs}
        for folder, dataset in cells.items():
            rename_features(folder, dataset.feature_names)

    def _save(self, record: Record, model: tuple[bytes, bytes] | None) -> None:
        folder = self.results
        if record.model.spec in self.stored.rerun:
            folder, trained = self._drafts.setdefault(_cell(record), (new_draft(self.results), []))
            trained.append(record)
        if model:
            with written_together(folder) as draft:
                write_model(model, store.model_folder(draft, record))
                store.save(draft, record)
            store.forget_failure(folder, record)
        else:
            store.save(self.results if record.error else folder, record)

    def _saved_model(self, record: Record) -> tuple[bytes, bytes]:
        folder, _ = self._drafts.get(_cell(record), (self.results, []))
        return read_model(store.model_folder(folder, record))

    def _replace_stored(self, cell: tuple[str, str]) -> None:
        """Publish the cell's draft, unless a failure would leave an old fold among the new."""
        draft, trained = self._drafts[cell]
        if any(record.error and record.protocol != TRIAL and self.stored.own.find(record) for record in trained):
            log.warning("%s failed on %s, so its stored folds and models there stay as they were.", *cell)
        elif finished := [record for record in trained if not record.error]:
            self.stored.drop_other_trials(trained)
            publish(draft)
            for record in finished:
                store.forget_failure(self.results, record)

    @contextmanager
    def _drafting(self) -> Iterator[None]:
        try:
            yield
        finally:
            while self._drafts:
                _, (draft, _) = self._drafts.popitem()
                shutil.rmtree(draft, ignore_errors=True)

    def finished(self, job: Job) -> Record | None:
        return self._records.get(self._path(job.record))

    def _announce(self, planned: list[Record], pending: list[Record], unit: str) -> None:
        self.say(
            f"{len(planned)} {unit}: {len(planned) - len(pending)} already stored and reused, {len(pending)} to train."
        )
        own = Counter(record.model.name for record in planned if not record.model.revision.isdecimal())
        own.subtract(record.model.name for record in pending)
        for name, count in (+own).items():
            self.say(
                f"{name}: {count} {unit} come from the store, as its code is unchanged. If something else that it "
                f"reads has changed, add --rerun {name}."
            )
        if count := self.stored.in_reference(pending):
            self.say(f"The study in the package has {count} of those to train. Add --reuse reference to take them.")

    def do(self, jobs: Iterable[Job], unit: str = "folds") -> list[Record]:
        with self._drafting():
            return self._do(jobs, unit, whole_cells=True)

    def _do(self, jobs: Iterable[Job], unit: str, whole_cells: bool = False) -> list[Record]:
        # Two specs can name one computation, as `abmil` and `abmil:lr=` its own rate do.
        planned: dict[Path, Job] = {}
        for job in jobs:
            path = self._path(job.record)
            if path not in planned or (job.keep_model and not planned[path].keep_model):
                planned[path] = job
        self._prepare([(job.record, job) for job in planned.values()])
        self._records |= {path: self._take(job.record, job.keep_model) for path, job in planned.items()}
        missing = [job for path, job in planned.items() if not self._records[path]]
        pending = in_order([self._keeping_model(job, job.record) for job in missing])
        self._announce([job.record for job in planned.values()], [job.record for job in pending], unit)
        if pending:
            check_writable(self.results)
            left = Counter(_cell(job.record) for job in pending)
            with (
                RunProgress(pending, self.pool.size, self.results / "run.log", self.quiet) as progress,
                closing(self.pool.train(pending)) as outcomes,
            ):
                for outcome in outcomes:
                    if isinstance(outcome, Running):
                        progress.name_if_overdue(outcome)
                        continue
                    self._save(outcome.record, outcome.model)
                    self._records[self._path(outcome.record)] = outcome.record
                    progress.advance(outcome)
                    cell = _cell(outcome.record)
                    left[cell] -= 1
                    if whole_cells and not left[cell] and cell in self._drafts:
                        self._replace_stored(cell)
        return [record for path in planned if (record := self._records[path])]

    def tune(self, folds: Iterable[TunedFold]) -> list[Record]:
        planned: dict[Path, TunedFold] = {}
        for fold in folds:
            planned.setdefault(self._path(fold.record), fold)
        # The fair folds too, as tuning saves their models.
        self._prepare([(each.record, fold.refits[0]) for fold in planned.values() for each in (fold, fold.refits[0])])
        records = {path: self._take(fold.record, fold.refits[0].keep_model) for path, fold in planned.items()}
        pending = {
            path: replace(fold, refits=[self._keeping_model(job, fold.record) for job in fold.refits])
            for path, fold in planned.items()
            if not is_settled(records[path])
        }
        self._announce([fold.record for fold in planned.values()], [f.record for f in pending.values()], "tuned folds")
        if pending:
            check_writable(self.results)
            with self._drafting():
                records |= self._tune(pending)
        return [record for record in records.values() if record]

    def _tune(self, pending: dict[Path, TunedFold]) -> dict[Path, Record]:
        self._do((job for fold in pending.values() for job in fold.first_jobs()), "fits of their trials")
        choices = {path: fold.choose(self.finished) for path, fold in pending.items()}
        if refits := [pending[path].refits[each.chosen] for path, each in choices.items() if each.chosen]:
            self._do(refits, "refits of the winners")
        records = {}
        for path, fold in pending.items():
            records[path] = fold.complete(choices[path], self.finished)
            refit = fold.refits[choices[path].chosen]
            model = None
            if refit.keep_model and not records[path].error and (fit := self.finished(refit)):
                model = self._saved_model(fit)
            self._save(records[path], model)
        for cell in self._drafts:
            self._replace_stored(cell)
        return records
