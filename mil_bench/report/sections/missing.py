"""What the results lack, and the commands that would supply it."""

import shlex
from collections.abc import Iterable
from itertools import product

from mil_bench.catalogue.datasets import DOMAINS
from mil_bench.report import published, stats
from mil_bench.report.captions import too_large
from mil_bench.report.cells import Column, Comparison, Row
from mil_bench.report.collect import moved_seed, repeats_flag
from mil_bench.report.context import Context
from mil_bench.report.document import Section
from mil_bench.report.grouping import grouped
from mil_bench.report.prose import listed
from mil_bench.settings.protocols import FAIR, PAPER, Protocol

Flags = tuple[tuple[str, str | bool], ...]


def section(context: Context) -> Section:
    studies, protocol = context.studies, context.main.protocol
    commands = [found for study in (studies.main, *(each.table for each in studies.others)) for found in _gaps(study)]
    specs = list(dict.fromkeys(row.model.spec for row in studies.main.rows))
    classes = studies.main.task == "classification"  # the paper's datasets have no other task
    if classes and len(studies.main.columns) < stats.FEWEST_DATASETS:
        purpose = f"Tests over datasets and critical-difference diagrams need {stats.FEWEST_DATASETS} datasets:"
        commands.append((purpose, command(protocol, ["paper"], specs)))
    reproduces = protocol.as_published and published.datasets() & {column.name for column in studies.main.columns}
    if classes and not reproduces:
        purpose = "A reproduction of the published tables has its own report, from runs under the paper protocol:"
        commands.append((purpose, command(PAPER, ["paper"], ["paper"])))
    sizes = {(each.model, each.kind): len(each.table.rows) for each in studies.others}
    models = [row.model for row in studies.main.rows if row.model.focus or row == context.versus]
    for model, kind in product(models, ("ablation", "grid")):
        if (group := f"{model.name}-{kind}") in model.groups and sizes.get((model.name, kind), 0) < 3:
            datasets = [_source(each) for each in studies.main.columns if not too_large(studies.main, each, model)]
            if datasets:
                commands.append((f"For {model.display_name}'s {kind}:", command(protocol, datasets[:4], [group])))
    text = (
        "Add the --results folder, and any --plugin or reader flags, of the first run. A command runs only the folds "
        "that are not yet stored. Then run python bench.py report again."
    )
    return Section("What is missing", [text] if commands else [], commands=list(dict.fromkeys(commands)))


def command(protocol: Protocol, datasets: Iterable[str], models: Iterable[str], **flags: object) -> str:
    words = ["python", "bench.py", "--datasets", *datasets, "--models", *models]
    if protocol is not FAIR:
        flags["protocol"] = protocol.name
    for name, value in sorted(flags.items()):
        words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join(words)


def _source(column: Column) -> str:
    return column.name if column.domain in (*DOMAINS, "digits") else f"PATH/TO/{column.name}"


def _lacking_runs(study: Comparison, row: Row, column: Column) -> list[Flags]:
    """The flags of each run that the cell lacks. One that was never run is to get the seeds of its column."""
    if too_large(study, column, row.model, row.overrides.get("max_instances")):
        return []
    own = study.cells.get((row, column))
    cell = own or max(filter(None, study.down(column)), key=lambda cell: cell.whole)
    lacking: list[Flags] = []
    for run in cell.by_seed():
        if not (own and run.whole):
            found = {**row.overrides, **moved_seed(run), "splits": "SPLITS_FILE" if column.own_splits else None}
            if (repeats := repeats_flag(run)) > 1:
                found["repeats"] = repeats
            lacking.append(tuple((name, v is True or str(v)) for name, v in found.items() if v is not None))
    return lacking


def _gaps(study: Comparison) -> list[tuple[str, str]]:
    """One command for each set of rows that lack the same datasets under the same flags."""

    needs: list[tuple[Row, Flags, tuple[Column, ...]]] = []
    for row in study.rows:
        lacking = [(flags, column) for column in study.columns for flags in _lacking_runs(study, row, column)]
        for flags, found in grouped(lacking, lambda pair: pair[0]).items():
            needs.append((row, flags, tuple(column for _, column in found)))
    commands = []
    for (key, columns), group in grouped(needs, lambda need: need[1:]).items():
        rows = [row for row, *_ in group]
        purpose = f"To complete {listed((row.label for row in rows), 4)} on "
        purpose += f"{listed((column.label for column in columns), 4)}:"
        datasets = map(_source, columns)
        commands.append((purpose, command(study.protocol, datasets, [row.model.spec for row in rows], **dict(key))))
    return commands
