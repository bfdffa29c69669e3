"""From stored records to labelled rows and columns."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from mil_bench.catalogue.datasets import DOMAINS, catalogue
from mil_bench.catalogue.models import pins
from mil_bench.report.cells import Cell, Column, Comparison, Row
from mil_bench.report.ensemble import ensembles
from mil_bench.report.prose import said, when
from mil_bench.settings.protocols import PROTOCOLS
from mil_bench.store.record import Record

_SHOWN_ELSEWHERE = ("protocol", "repeats", "splits")  # as the folder, in the caption, and in the column

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def assignments(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(values.items()))


def by_protocol(records: Iterable[Record]) -> dict[str, list[Record]]:
    """The records that may be ranked together, by the name of their report: a protocol, with the task if it has two."""
    parts = dict(sorted(grouped(records, lambda record: (record.protocol, record.dataset.task)).items()))
    tasks = Counter(protocol for protocol, _ in parts)
    return {
        protocol + when(tasks[protocol] > 1 and task != "classification", f"-{task}"): found
        for (protocol, task), found in parts.items()
    }


def collect(records: Sequence[Record]) -> Comparison:
    """Every row and column in the records of one protocol, with all their repeats."""
    places = grouped(records, lambda record: (_row_identity(record), _column_identity(record)))
    newest = {place: _newest(found) for place, found in sorted(places.items())}
    rows = _rows({row: cell.records[0] for (row, _), cell in newest.items()})
    columns = _columns({column: cell.records[0] for (_, column), cell in newest.items()})
    for name, in_column in grouped(newest, lambda place: place[1]).items():
        columns[name] = _with_doubts(columns[name], [record for place in in_column for record in newest[place].records])
    cells = {
        (rows[row], columns[column]): replace(cell, positive_unknown=columns[column].positive_unknown)
        for (row, column), cell in newest.items()
    }
    notes = []
    for identity, row in rows.items():
        stored = {column: places[identity, name] for name, column in columns.items() if (identity, name) in places}
        if replaced := [column.label for column, found in stored.items() if len({r.key for r in found}) > 1]:
            notes.append(
                f"{row.label} has several stored versions on {', '.join(replaced)}. The one last asked for is shown."
            )
        if len({_version(cells[row, column].records[0]) for column in stored}) > 1:
            notes.append(
                f"The row of {row.label} mixes revisions or defaults of the model. Run it again on all its datasets."
            )
    if outdated := [row.label for row in rows.values() if _superseded(row, cells)]:
        notes.append(
            f"The scores of {', '.join(outdated)} are from an earlier revision, and today's code gives others. "
            "Train again before you quote them."
        )
    protocol, task = PROTOCOLS[records[0].protocol], records[0].dataset.task
    found = Comparison(protocol, list(rows.values()), list(columns.values()), cells, tuple(notes), task)
    return replace(found, ensembles=ensembles(found))


def _superseded(row: Row, cells: dict[tuple[Row, Column], Cell]) -> bool:
    """Whether the row shows a built-in model at a revision below today's."""
    today = pins().get(row.model.name, {}).get("revision", 0)
    shown = [cell.records[0].model for (owner, _), cell in cells.items() if owner is row]
    return any(model.built_in and int(model.revision) < today for model in shown)


def _with_doubts(column: Column, records: list[Record]) -> Column:
    """A doubt is about the data, so what one record says of it holds for the whole column."""
    accepted = sorted({doubt for record in records for doubt in record.design.get("accepted", {}).items()})
    unknown = any(record.design.get("positive_unknown") for record in records)
    return replace(column, accepted=tuple(accepted), positive_unknown=unknown)


def _version(record: Record) -> tuple[str, str]:
    return record.model.revision, assignments({name: value for name, value in record.model.training.items() if value})


def _quick_run_folds(record: Record) -> str:
    """A bare run cuts `digits` in fewer folds. That labels its column, so that it does not double every row."""
    if record.dataset.domain == "digits" and "folds" in record.overrides:
        return f"{record.overrides['folds']} folds"
    return ""


def _overrides(record: Record) -> dict[str, Any]:
    found = {name.replace("-", "_"): value for name, value in record.overrides.items() if name not in _SHOWN_ELSEWHERE}
    if _quick_run_folds(record):
        del found["folds"]
    if record.settings.get("max_instances"):
        found["max_instances"] = record.settings["max_instances"]
    return found


def _row_identity(record: Record) -> tuple[str, str]:
    return record.model.spec, json.dumps(_overrides(record), sort_keys=True)


def _column_identity(record: Record) -> tuple[str, ...]:
    splits = str(record.settings.get("splits")) if record.settings.get("own_splits") else ""
    return record.dataset.name, record.dataset.fingerprint, splits, _quick_run_folds(record)


def _newest(records: list[Record]) -> Cell:
    numbered = all(record.model.built_in for record in records)
    key = max(records, key=lambda r: (r.asked, int(r.model.revision) if numbered else 0, r.finished, r.key)).key
    current = [record for record in records if record.key == key]
    copies = grouped(current, lambda record: (record.repeat, record.fold))
    folds = [_with_sorted_bags(_latest(copies[place])) for place in sorted(copies)]
    repeats = max(record.repeats for record in current)
    return Cell(tuple(folds), int(folds[0].settings["folds"]), repeats)


def _latest(copies: list[Record]) -> Record:
    """Pick among copies of a fold from several folders. A finished one hides a failure; their text settles a tie."""
    if len(copies) == 1:
        return copies[0]
    return max(copies, key=lambda record: (record.error is None, record.finished, record.asked, repr(record)))


def _with_sorted_bags(record: Record) -> Record:
    """The record with its bags in the order of their ids, so that the bags of all models and repeats line up."""

    def by_id(ids: list[str], values: Any) -> Any:
        return values and [values[place] for place in sorted(range(len(ids)), key=ids.__getitem__)]

    if (tuning := record.tuning) is not None:
        tuning = replace(
            tuning,
            bags=sorted(tuning.bags),
            labels=by_id(tuning.bags, tuning.labels),
            probabilities=[by_id(tuning.bags, trial) for trial in tuning.probabilities],
            default=by_id(record.test, tuning.default),
        )
    rows = {name: by_id(record.test, getattr(record, name)) for name in ("labels", "probabilities", "test_groups")}
    return replace(record, test=sorted(record.test), tuning=tuning, **rows)


def _row_order(record: Record) -> tuple[Any, ...]:
    """Models without a graph, those with one, the one in focus, and then variants."""
    model = record.model
    values = sorted(model.all_options.items())
    options = [(name, value, "") if isinstance(value, int | float) else (name, 0, str(value)) for name, value in values]
    family = (model.variant, model.variant_of, model.focus, model.graph and not model.variant)
    return *family, model.name, bool(model.options), options, len(_overrides(record)), _row_identity(record)


def _rows(samples: dict[Key, Record]) -> dict[Key, Row]:
    every = [_overrides(record) for record in samples.values()]
    names = {(record.model.display_name, record.model.name) for record in samples.values()}
    sharing = Counter(display for display, _ in names)
    rows: dict[Key, Row] = {}
    for identity, record in sorted(samples.items(), key=lambda item: _row_order(item[1])):
        model, overrides = record.model, _overrides(record)
        differing = {name: value for name, value in overrides.items() if any(o.get(name) != value for o in every)}
        parts = [when(sharing[model.display_name] > 1, model.name), assignments(model.options), assignments(differing)]
        label = _label(model.display_name, parts, {row.label for row in rows.values()})
        rows[identity] = Row(label, model, overrides)
    return rows


def _columns(samples: dict[tuple[str, ...], Record]) -> dict[tuple[str, ...], Column]:
    def order(identity: tuple[str, ...]) -> tuple[Any, ...]:
        domain = samples[identity].dataset.domain
        return DOMAINS.index(domain) if domain in DOMAINS else len(DOMAINS), domain, identity

    columns: dict[tuple[str, ...], Column] = {}
    for identity in sorted(samples, key=order):
        name, fingerprint, splits, folds = identity
        several = any(other[0] == name and other[1] != fingerprint for other in samples)
        parts = [when(several, f"data {fingerprint[:6]}"), when(splits, f"own splits {splits[:6]}"), folds]
        label = _label(name, parts, {column.label for column in columns.values()})
        info = samples[identity].dataset
        family = catalogue()[name].family if info.domain in DOMAINS and name in catalogue() else info.features or name
        family = "Corel" if info.domain == "corel" else family  # the task of all its classes too
        columns[identity] = Column(label, name, fingerprint, info.domain, bool(splits), family)
    return columns


def _label(name: str, parts: list[str], taken: set[str]) -> str:
    label = f"{name} ({', '.join(said(*parts))})" if any(parts) else name
    while label in taken:
        label += "'"
    return label
