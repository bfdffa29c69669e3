"""Getting jobs done: take what is stored, train the rest, and store it."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from mil_bench.files import check_writable
from mil_bench.prediction.saving import DESCRIPTION, read_model, write_model
from mil_bench.runner.job import Job
from mil_bench.runner.plan import in_order
from mil_bench.runner.pool import Pool
from mil_bench.runner.progress import RunProgress
from mil_bench.runner.stored import Stored
from mil_bench.runner.tuning import TunedFold, is_settled
from mil_bench.store import folder as store
from mil_bench.store.record import Record


class Work:
    def __init__(self, stored: Stored, pool: Pool, say: Callable[[str], None], quiet: bool) -> None:
        self.stored, self.pool, self.say, self.quiet = stored, pool, say, quiet
        self.results, self._records = stored.own.folder, dict[Path, Record | None]()

    def _path(self, record: Record) -> Path:
        return store.record_path(self.results, record)

    def _take(self, planned: Record, with_model: bool) -> Record | None:
        lacks_model = with_model and not (store.model_folder(self.results, planned) / DESCRIPTION).is_file()
        return None if lacks_model else self.stored.take(planned)

    def _save(self, record: Record, model: tuple[bytes, bytes] | None) -> None:
        """After --rerun, a model from before would not be the one behind this record, so it goes."""
        folder = store.model_folder(self.results, record)
        if model:
            write_model(model, folder)
        elif record.model.spec in self.stored.rerun and folder.is_dir():
            shutil.rmtree(folder)
        store.save(self.results, record)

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

    def do(self, jobs: Iterable[Job], unit: str = "folds", clear: bool = True) -> list[Record]:
        # Two specs can name one computation, as `abmil` and `abmil:lr=` its own rate do.
        planned: dict[Path, Job] = {}
        for job in jobs:
            planned.setdefault(self._path(job.record), job)
        self._records |= {path: self._take(job.record, job.keep_model) for path, job in planned.items()}
        pending = in_order([job for path, job in planned.items() if not self._records[path]])
        self._announce([job.record for job in planned.values()], [job.record for job in pending], unit)
        if pending:
            check_writable(self.results)
            if clear:
                self.stored.clear([job.record for job in pending])
            with (
                RunProgress(pending, self.pool.size, self.results / "run.log", self.quiet) as progress,
                closing(self.pool.train(pending)) as outcomes,
            ):
                for outcome in outcomes:
                    self._save(outcome.record, outcome.model)
                    self._records[self._path(outcome.record)] = outcome.record
                    progress.advance(outcome)
        return [record for path in planned if (record := self._records[path])]

    def tune(self, folds: Iterable[TunedFold]) -> list[Record]:
        planned: dict[Path, TunedFold] = {}
        for fold in folds:
            planned.setdefault(self._path(fold.record), fold)
        records = {path: self._take(fold.record, fold.refits[0].keep_model) for path, fold in planned.items()}
        pending = {path: fold for path, fold in planned.items() if not is_settled(records[path])}
        self._announce([fold.record for fold in planned.values()], [f.record for f in pending.values()], "tuned folds")
        if pending:
            check_writable(self.results)
            self.stored.clear([fold.record for fold in pending.values()])
            self.do((job for fold in pending.values() for job in fold.first_jobs()), "fits of their trials")
            choices = {path: fold.choose(self.finished) for path, fold in pending.items()}
            if refits := [pending[path].refits[each.chosen] for path, each in choices.items() if each.chosen]:
                self.do(refits, "refits of the winners", clear=False)
            for path, fold in pending.items():
                records[path] = record = fold.complete(choices[path], self.finished)
                refit = fold.refits[choices[path].chosen]
                kept = store.model_folder(self.results, refit.record)
                self._save(record, read_model(kept) if refit.keep_model and not record.error else None)
        return [record for record in records.values() if record]
