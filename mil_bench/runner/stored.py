"""Which of a run's folds need no training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mil_bench.store.folder import REFERENCE, Store, save
from mil_bench.store.record import TRIAL, Record


class Stored:
    def __init__(self, results: Path, reuse: Sequence[Path], rerun: set[str]) -> None:
        """`rerun` holds the specs whose stored folds do not count."""
        self.own, self.others, self.rerun = Store(results), [Store(folder) for folder in reuse], rerun
        self.reference = None if REFERENCE.resolve() in {f.resolve() for f in (results, *reuse)} else Store(REFERENCE)
        self._latest: dict[tuple[str, str, str], str] = {}

    def _outdated(self, found: Record, planned: Record) -> bool:
        """Whether a report would show another version of this cell."""
        cell = planned.protocol, planned.dataset.name, planned.key
        if cell not in self._latest:
            rivals = [each for each in self.own.rivals(planned) if each.overrides == planned.overrides]
            self._latest[cell] = max((each.asked or each.finished for each in rivals), default="")
        return bool(self._latest[cell]) and self._latest[cell] >= found.asked

    def take(self, planned: Record) -> Record | None:
        """The finished fold, under this run's labels. One found in a `reuse` folder is copied into `results`."""
        for store in [] if planned.model.spec in self.rerun else [self.own, *self.others]:
            if found := store.find(planned):
                record = replace(found, model=planned.model, overrides=planned.overrides, repeats=planned.repeats)
                record = replace(record, design=planned.design, test_groups=planned.test_groups)
                if planned.external and found.external:
                    record = replace(
                        record, external=replace(planned.external, probabilities=found.external.probabilities)
                    )
                if store is not self.own or (planned.protocol != TRIAL and self._outdated(found, planned)):
                    record = replace(record, asked=planned.asked)
                    save(self.own.folder, record)
                return record
        return None

    def clear(self, planned: Sequence[Record]) -> None:
        """Remove the folds to rerun before any is trained, so that an interrupted run cannot mix old with new."""
        again = [record for record in planned if record.model.spec in self.rerun]
        trials = {(record.dataset.name, record.model.spec): record for record in again if record.protocol == TRIAL}
        self.own.remove([*again, *(other for record in trials.values() for other in self.own.rivals(record))])

    def in_reference(self, planned: Sequence[Record]) -> int:
        """How many of these the study in the package could have supplied."""
        wanted = [each for each in planned if each.model.revision.isdecimal() and each.model.spec not in self.rerun]
        return sum(bool(self.reference.find(each)) for each in wanted) if self.reference else 0
