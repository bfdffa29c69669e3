"""The results folder of one run: which folds need no training, and where the new ones go."""

import logging
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.common.files import move_incoming, new_draft, publish, written_together
from mil_bench.prediction.saving import holds_intact_model, holds_model, read_model, rename_features, write_model
from mil_bench.runner.job import Job
from mil_bench.store import folder as store
from mil_bench.store.folder import REFERENCE, FolderIndex
from mil_bench.store.record import Purpose, Record

log = logging.getLogger(__name__)


class Results:
    """Under --rerun, the new folds and models of an `owner` gather in a draft, and replace the stored ones at once."""

    def __init__(self, folder: Path, reuse: Sequence[Path] = (), rerun: Collection[str] = ()) -> None:
        """`reuse` are other folders to take folds from, and `rerun` the specs whose stored folds do not count."""
        self.folder, self.rerun = folder, rerun
        self._own = FolderIndex(folder)
        self._others = [FolderIndex(other) for other in reuse]
        self._latest: dict[tuple[str, ...], str] = {}
        self._drafts: dict[tuple[str, str], tuple[Path, list[Record]]] = {}  # each with the folds trained for it

    def prepare(self, jobs: Sequence[Job]) -> None:
        """Bring the folder up to date for these folds."""
        for job in jobs:
            self._refuse_rerun_of_some_repeats(job.record)
        move_incoming(self.folder)
        cells = {store.model_folder(self.folder, job.record).parent: job.dataset for job in jobs}
        for folder, dataset in cells.items():
            rename_features(folder, dataset.feature_names)

    def _refuse_rerun_of_some_repeats(self, record: Record) -> None:
        if record.model.spec not in self.rerun or record.purpose is Purpose.TRIAL:
            return
        repeats = record.repeats
        while self._own.at_place_of(replace(record, repeat=repeats)):
            repeats += 1
        if repeats > record.repeats:
            raise InputError(
                f"{record.model.spec} has {repeats} repeats stored on {record.dataset.name} under {record.protocol}, "
                f"and --rerun would mix new ones with old. Add --repeats {repeats}, or use other --results."
            )

    def has_model(self, planned: Record) -> bool:
        return holds_model(store.model_folder(self.folder, planned))

    def _is_outdated(self, found: Record, planned: Record) -> bool:
        """Whether a report would show another version of this cell."""
        cell = planned.section, planned.dataset.name, planned.key
        if cell not in self._latest:
            rivals = [each for each in self._own.rivals(planned) if each.overrides == planned.overrides]
            self._latest[cell] = max((each.asked or each.finished for each in rivals), default="")
        return bool(self._latest[cell]) and self._latest[cell] >= found.asked

    def take(self, job: Job) -> Record | None:
        """The finished fold, under this run's labels. One found in a `reuse` folder is copied into this one."""
        planned = job.record
        if planned.model.spec in self.rerun:
            return None
        if job.keep_model and not holds_intact_model(store.model_folder(self.folder, planned)):
            return None
        is_shown = planned.purpose is not Purpose.TRIAL
        for index in [self._own] if self.has_model(planned) else [self._own, *self._others]:
            if found := index.find(planned):
                record = planned.trained_as(found)
                # In a report on the whole folder, it stays in the row of its cell's other repeats.
                in_its_row = replace(record, model=found.model, overrides=found.overrides, repeats=found.repeats)
                if index is not self._own or (is_shown and self._is_outdated(found, planned)):
                    record = replace(record, asked=planned.asked)
                    store.save(self.folder, record)
                elif is_shown and in_its_row != found:
                    store.save(self.folder, in_its_row)
                return record
        return None

    def count_in_reference(self, planned: Sequence[Record]) -> int:
        """How many of these the study in the package could have supplied, if the run does not use it."""
        if REFERENCE.resolve() in {index.folder.resolve() for index in (self._own, *self._others)}:
            return 0
        reference = FolderIndex(REFERENCE)
        wanted = [each for each in planned if each.model.built_in and each.model.spec not in self.rerun]
        return sum(bool(reference.find(each)) for each in wanted)

    def save(self, record: Record, model: tuple[bytes, bytes] | None) -> None:
        folder = self.folder
        if record.model.spec in self.rerun:
            folder, trained = self._drafts.setdefault(record.owner, (new_draft(self.folder), []))
            trained.append(record)
        if model:
            with written_together(folder) as draft:
                write_model(model, store.model_folder(draft, record))
                store.save(draft, record)
            store.forget_failure(folder, record)
        else:
            store.save(self.folder if record.error else folder, record)

    def saved_model(self, record: Record) -> tuple[bytes, bytes]:
        folder, _ = self._drafts.get(record.owner, (self.folder, []))
        return read_model(store.model_folder(folder, record))

    def publish_draft(self, of: tuple[str, str]) -> None:
        """Replace an owner's stored folds, unless a failure would leave an old fold among the new."""
        if of not in self._drafts:
            return
        draft, trained = self._drafts[of]
        trials = [record for record in trained if record.purpose is Purpose.TRIAL]
        if any(record.error and record not in trials and self._own.find(record) for record in trained):
            log.warning("%s failed on %s, so its stored folds and models there stay as they were.", *of)
        elif finished := [record for record in trained if not record.error]:
            if trials:  # the old fits that these do not replace must go, or a later search would draw on both
                replaced = {record.place for record in finished}
                self._own.remove(each for each in [*trials, *self._own.rivals(trials[0])] if each.place not in replaced)
            publish(draft)
            for record in finished:
                store.forget_failure(self.folder, record)

    @contextmanager
    def drafting(self) -> Iterator[None]:
        """Drafts that are not published by the end of this are deleted."""
        try:
            yield
        finally:
            while self._drafts:
                _, (draft, _) = self._drafts.popitem()
                shutil.rmtree(draft, ignore_errors=True)
