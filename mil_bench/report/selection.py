"""Picking stored records by the names and groups of the command line."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePath

from mil_bench.catalogue import datasets as listings
from mil_bench.catalogue.datasets import DOMAINS
from mil_bench.catalogue.models import pins
from mil_bench.common.errors import InputError, unknown
from mil_bench.common.text import plain_name, split_outside_brackets
from mil_bench.metrics import METRICS, metric_names, usual_metrics, without_order
from mil_bench.report.cells import Comparison
from mil_bench.settings.protocols import PROTOCOLS
from mil_bench.store.record import ModelInfo, Record

IMBALANCE = 0.65
_ONLY_STORED = "A report knows only the folders of --results, where `reference` names the study in the package."


def select(
    records: Sequence[Record], datasets: Sequence[str] | None = None, models: Sequence[str] | None = None
) -> list[Record]:
    """The records of these datasets and models. A name or group with nothing stored is refused."""
    chosen = list(records)
    if datasets:
        names = {name for asked in datasets for name in _datasets(asked, records)}
        chosen = [record for record in chosen if record.dataset.name in names]
    if models:
        stored = stored_models(records)
        specs = {model.spec for asked in models for model in _models(asked, stored)}
        chosen = [record for record in chosen if record.model.spec in specs]
    return chosen


def in_order(comparison: Comparison, datasets: Sequence[str], models: Sequence[str]) -> Comparison:
    """With the rows and columns in the order of these names. A group keeps the usual order within it."""
    records = [cell.records[0] for cell in comparison.cells.values()]
    names = [_datasets(asked, records) for asked in datasets]
    specs = [{model.spec for model in _models(asked, stored_models(records))} for asked in models]

    def place(name: str, groups: list[set[str]]) -> int:
        """Where it is named alone, or else in the first group that has it."""
        return min(((len(each) > 1, index) for index, each in enumerate(groups) if name in each), default=(0, 0))[1]

    rows = sorted(comparison.rows, key=lambda row: place(row.model.spec, specs))
    return replace(comparison, rows=rows, columns=sorted(comparison.columns, key=lambda c: place(c.name, names)))


def stored_models(records: Sequence[Record]) -> list[ModelInfo]:
    """Every model in the records, as its latest record describes it."""
    by_age = sorted(records, key=lambda record: (record.model.spec, record.finished, record.key))
    return list({record.model.spec: record.model for record in by_age}.values())


def check_metrics(asked: str | Sequence[str] | None, tasks: Collection[str]) -> None:
    for name in metric_names(asked or None):
        if METRICS[name].task not in tasks:
            raise InputError(
                f"The metric {name} is for {METRICS[name].task}, and the data is for {' and '.join(sorted(tasks))}."
            )


def shown_metrics(asked: str | Sequence[str] | None, records: Sequence[Record]) -> list[str]:
    """Those of the records' task among the metrics asked for, or else its usual ones."""
    first = records[0].dataset
    for name in metric_names(asked):
        if METRICS[name].needs_order and not any(record.has_grades for record in records):
            raise without_order(name, first.name, first.classes)
    task = first.task
    usual = [*(["balanced_acc", "auc"] if is_imbalanced(records) else []), *(m.name for m in usual_metrics(task))]
    if all(record.dataset.domain == "probe" for record in records):
        usual.insert(0, "auc")
    return [name for name in metric_names(asked) if METRICS[name].task == task] or list(dict.fromkeys(usual))


def is_imbalanced(records: Sequence[Record]) -> bool:
    """Whether the largest class passes 65% in a dataset of the user's, or in every one. `paper` keeps accuracy."""
    labels: dict[tuple[str, str, bool], dict[str, int]] = defaultdict(dict)
    for record in records:
        if record.dataset.classes and not record.error and not PROTOCOLS[record.protocol].as_published:
            place = record.dataset.name, record.dataset.fingerprint, record.dataset.domain == "own"
            labels[place].update(zip(record.test, record.labels, strict=False))
    lopsided = [place for place, bags in labels.items() if max(Counter(bags.values()).values()) > IMBALANCE * len(bags)]
    return 0 < len(lopsided) == len(labels) or any(is_users for *_, is_users in lopsided)


def find_model(asked: str, stored: Sequence[ModelInfo], flag: str = "") -> list[ModelInfo]:
    """The model with these options. A bare name means its defaults or, if those were never run, all its settings."""
    name, _, options = asked.partition(":")
    family = [model for model in stored if plain_name(model.name) == plain_name(name)]
    family = family or [model for model in stored if plain_name(model.display_name) == plain_name(name)]
    pairs = (part.partition("=") for part in split_outside_brackets(options, ",") if part)
    wanted = {plain_name(key): {value, *split_outside_brackets(value, "/")} for key, _, value in pairs}
    found = [model for model in family if _has(model, wanted)] or ([] if wanted else family)
    if not found:
        hint = f"{flag} takes one of the models that are compared; see --models." if flag else _ONLY_STORED
        raise unknown("model", asked, [model.spec for model in stored], hint)
    return found


def versus_spec(asked: str | None, models: Sequence[ModelInfo]) -> str | None:
    if asked is None:
        return None
    specs = sorted(model.spec for model in find_model(str(asked), models, "--versus"))
    if len(specs) > 1:
        raise InputError(f"--versus {asked} could be any of {' '.join(specs)}. Name one.")
    return specs[0]


def _has(model: ModelInfo, wanted: dict[str, set[str]]) -> bool:
    def value(text: object) -> object:
        try:
            return float(str(text))
        except ValueError:
            return str(text).lower().replace(" ", "")

    actual = {plain_name(key): value(each) for key, each in model.setting.items()}
    agree = all(actual.get(key) in map(value, texts) for key, texts in wanted.items())
    return agree and set(map(plain_name, model.options)) <= set(wanted)


def _groups(model: ModelInfo) -> list[str]:
    """With those that a built-in model has joined since its record was stored."""
    today = pins().get(model.name, {}).get("groups", []) if model.built_in else []
    return [*model.groups, *today]


def _models(asked: str, stored: list[ModelInfo]) -> list[ModelInfo]:
    name, colon, options = asked.partition(":")
    members = [model for model in stored if plain_name(name) in map(plain_name, _groups(model))]
    if not members or any(plain_name(model.name) == plain_name(name) for model in stored):
        return find_model(asked, stored)
    if plain_name(name).endswith("grid"):  # every stored point, with other options as asked
        named = {plain_name(part.partition("=")[0]) for part in options.split(",")}
        on_grid = [m for m in members if set(map(plain_name, m.options.keys() - m.search_space.keys())) == named - {""}]
        return on_grid or members
    return [each for name in {model.name for model in members} for each in find_model(name + colon + options, stored)]


def _datasets(asked: str, records: Sequence[Record]) -> set[str]:
    names = {record.dataset.name for record in records}
    listed = {record.dataset.name for record in records if record.dataset.domain in DOMAINS}
    groups = {name: listed.intersection(members) for name, members in listings.groups().items()}
    found = {name for name in names if name == asked} or groups.get(plain_name(asked), set())
    for text in (asked, PurePath(asked).name, PurePath(asked).stem if "/" in asked else asked):
        found = found or {name for name in names if plain_name(name) == plain_name(text)}
    if found:
        return found
    if plain_name(asked) in groups:
        raise InputError(f"The results hold no dataset of the group {asked!r}. They hold {', '.join(sorted(names))}.")
    if asked.lower() in listings.catalogue():
        raise InputError(f"The results hold no folds on {asked}. {_ONLY_STORED}")
    raise unknown("dataset", asked, sorted(names | groups.keys()), _ONLY_STORED)
