"""Models by ability: the AUC on each probe."""

from dataclasses import replace
from functools import partial

from mil_bench.catalogue.datasets import catalogue, groups
from mil_bench.report.cells import Comparison
from mil_bench.report.context import Context
from mil_bench.report.document import Picture, Section
from mil_bench.report.figures.abilities import ability_dots
from mil_bench.report.figures.style import Look
from mil_bench.report.paper_table import score_table
from mil_bench.report.prose import said, when
from mil_bench.report.references import figure_caption

METRIC = "auc"  # whatever the report's own metrics are: chance is then 0.5, and no threshold has a say
_DESIGN = (
    "Each probe plants one rule in bags of real TCGA regions, and has one fixed split, with no patient or hospital on "
    "two sides."
)


def _probes(main: Comparison) -> Comparison:
    """The probes in the catalogue's order, and the models by how many they have a score on and then by their mean."""
    as_made = [column for column in main.columns if column.domain == "probe" and not column.own_splits]
    columns = [column for name in groups()["probes"] for column in as_made if column.name == name]
    found = main.among(main.rows, columns)
    means = found.means(METRIC)
    scored, totals = means.count(axis=1), means.sum(axis=1)
    return replace(found, rows=sorted(found.rows, key=lambda row: (-scored[row.label], -totals[row.label])))


def section(context: Context) -> Section:
    probes = _probes(context.main)
    if not probes.columns:
        return Section("Abilities")
    untuned = when(
        not probes.protocol.tunes,
        f"The probes are meant for --protocol tuned. Under {probes.protocol.name} no model had a choice of learning "
        "rate, so a low score may show a wrong rate and not a missing ability.",
    )
    table = score_table(probes, METRIC, "abilities", "Abilities", ours=())
    table = replace(table, notes=[untuned, *table.notes], metric="")
    references = [Look(line[0].text) for line in table.rows[len(probes.rows) :]]
    draw = partial(
        ability_dots,
        [line[1:] for line in table.rows],
        [(column.label, catalogue()[column.name].stands_for) for column in probes.columns],
        [*(context.looks[row.label] for row in probes.rows), *references],
        len(probes.rows),
    )
    about = (
        "AUCs and intervals, which reflect the test bags and not the seeds. A dot is filled only if its whole interval "
        "is above chance. A gap has no score."
    )
    caption = figure_caption(probes, probes.columns, about, untuned, metric=METRIC)
    tables = [] if METRIC in context.metrics else [table]  # else the comparison has these scores
    return Section("Abilities", said(_DESIGN, untuned), tables, [Picture(table.name, table.title, caption, draw)])
