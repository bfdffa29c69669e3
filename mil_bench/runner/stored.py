"""Which of a run's folds need no training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mil_bench.common.errors import InputError
from mil_bench.store.folder import REFERENCE, Store, save
from mil_bench.store.record import TRIAL, Record

# What training gave. All else in a reused record is as the present run plans it, whether or not the key covers it.
_TRAINED = (
    *("labels", "probabilities", "epoch", "scores", "history", "tuning"),
    *("seconds", "parameters", "notes", "environment", "finished", "asked"),
)


def _as_planned(found: Record, planned: Record) -> Record:
    record = replace(planned, **{name: getattr(found, name) for name in _TRAINED})
    if planned.external and found.external:
        return replace(record, external=replace(planned.external, probabilities=found.external.probabilities))
    return record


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

    def take(self, planned: Record, own_only: bool = False) -> Record | None:
        """The finished fold, under this run's labels. One found in a `reuse` folder is copied into `results`."""
        if planned.model.spec in self.rerun:
            return None
        for store in [self.own] if own_only else [self.own, *self.others]:
            if found := store.find(planned):
                record = _as_planned(found, planned)
                # In a report on the whole folder, it stays in the row of its cell's other repeats.
                in_its_row = replace(record, model=found.model, overrides=found.overrides, repeats=found.repeats)
                if store is not self.own or (planned.protocol != TRIAL and self._outdated(found, planned)):
                    record = replace(record, asked=planned.asked)
                    save(self.own.folder, record)
                elif planned.protocol != TRIAL and in_its_row != found:
                    save(self.own.folder, in_its_row)
                return record
        return None

    def check_repeats(self, planned: Sequence[Record]) -> None:
        """Refuse to rerun only some repeats of a cell, as a report would average the new with the old."""
        for record in planned:
            if record.model.spec not in self.rerun or record.protocol == TRIAL:
                continue
            repeats = record.repeats
            while self.own.at_place_of(replace(record, repeat=repeats)):
                repeats += 1
            if repeats > record.repeats:
                raise InputError(
                    f"{record.model.spec} has {repeats} repeats stored on {record.dataset.name} under "
                    f"{record.protocol}, and --rerun would mix new ones with old. Add --repeats {repeats}, or use "
                    "other --results."
                )

    def drop_other_trials(self, new: Sequence[Record]) -> None:
        """Remove the fits of a model's tuning that these do not replace, or a later search would draw on both."""
        trials = [record for record in new if record.protocol == TRIAL]
        if trials:
            replaced = {record.place for record in trials if not record.error}
            old = [*trials, *self.own.rivals(trials[0])]
            self.own.remove(record for record in old if record.place not in replaced)

    def in_reference(self, planned: Sequence[Record]) -> int:
        """How many of these the study in the package could have supplied."""
        wanted = [each for each in planned if each.model.revision.isdecimal() and each.model.spec not in self.rerun]
        return sum(bool(self.reference.find(each)) for each in wanted) if self.reference else 0
