"""Picking stored records by the names and groups of the command line."""

from collections.abc import Callable, Sequence
from pathlib import PurePath

from mil_bench.errors import InputError, unknown
from mil_bench.report import published
from mil_bench.report.collect import DOMAINS, PROPOSED
from mil_bench.report.studies import NOISE, on_grid
from mil_bench.store.record import ModelInfo, Record
from mil_bench.text import plain_name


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


def stored_models(records: Sequence[Record]) -> list[ModelInfo]:
    return list({record.model.spec: record.model for record in records}.values())


def find_model(asked: str, stored: Sequence[ModelInfo]) -> list[ModelInfo]:
    """The model with these options. A bare name means its defaults or, if those were never run, all its settings."""
    name, _, options = asked.partition(":")
    family = [model for model in stored if plain_name(model.name) == plain_name(name)]
    family = family or [model for model in stored if plain_name(model.display_name) == plain_name(name)]
    wanted = {plain_name(key): value for key, _, value in (part.partition("=") for part in options.split(",") if part)}
    found = [model for model in family if _has(model, wanted)] or ([] if wanted else family)
    if not found:
        raise unknown("model", asked, [model.spec for model in stored], "A report knows only the stored results.")
    return found


def _has(model: ModelInfo, wanted: dict[str, str]) -> bool:
    def value(text: object) -> object:
        try:
            return float(str(text))
        except ValueError:
            return str(text).strip().lower()

    actual = {plain_name(key): value(each) for key, each in model.all_options.items()}
    agree = all(actual.get(key) == value(each) for key, each in wanted.items())
    return agree and set(map(plain_name, model.options)) <= set(wanted)


def _models(asked: str, stored: list[ModelInfo]) -> list[ModelInfo]:
    groups: dict[str, Callable[[ModelInfo], bool]] = {
        "paper": lambda model: model.name in published.models(),
        "all": lambda model: not model.variant,
        "gdfmilablation": lambda model: model.variant or model.name == PROPOSED,
    }
    if plain_name(asked) == "gdfmilgrid":
        found = [model for model in stored if on_grid(model)]
        found = [model for model in found if NOISE not in model.options] or found
    elif belongs := groups.get(plain_name(asked)):
        found = [
            each for name in {model.name for model in stored if belongs(model)} for each in find_model(name, stored)
        ]
    else:
        return find_model(asked, stored)
    if not found:
        raise InputError(f"The results hold no model of the group {asked!r}.")
    return found


def _datasets(asked: str, records: Sequence[Record]) -> set[str]:
    names = {record.dataset.name for record in records}
    listed = {record.dataset.name: record.dataset.domain for record in records if record.dataset.domain in DOMAINS}
    paper = listed.keys() & published.datasets()
    groups = {domain: {name for name in paper if listed[name] == domain} for domain in DOMAINS}
    groups |= {"paper": paper, "dev": listed.keys() - paper, "all": set(listed)}
    found = {name for name in names if name == asked} or groups.get(plain_name(asked), set())
    for text in (asked, PurePath(asked).name, PurePath(asked).stem if "/" in asked else asked):
        found = found or {name for name in names if plain_name(name) == plain_name(text)}
    if found:
        return found
    if plain_name(asked) in groups:
        raise InputError(f"The results hold no dataset of the group {asked!r}. They hold {', '.join(sorted(names))}.")
    raise unknown("dataset", asked, sorted(names | groups.keys()), "A report knows only the stored results.")
