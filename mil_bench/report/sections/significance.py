"""Whether the differences between models are more than chance."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mil_bench.catalogue.datasets import DOMAINS
from mil_bench.metrics import METRICS
from mil_bench.report import captions, stats
from mil_bench.report.collect import grouped
from mil_bench.report.context import Context
from mil_bench.report.document import ABSENT, Entry, Picture, Section, Table, number
from mil_bench.report.figures.scores import critical_difference
from mil_bench.report.ranking import Ranking
from mil_bench.report.references import cautions, with_cautions
from mil_bench.report.scores import with_divergence
from mil_bench.report.sections.intervals import interval_table


@dataclass(frozen=True)
class Tests:
    """The tests over datasets for one metric."""

    context: Context
    ranking: Ranking
    friedman: stats.Friedman | None
    differences: dict[str, np.ndarray]  # `versus` less each other row
    wilcoxon: dict[str, float]  # for the rows that share enough datasets with `versus`

    @classmethod
    def of(cls, context: Context, ranking: Ranking) -> "Tests":
        versus = context.versus.label
        differences = {label: ranking.differences(versus, label) for label in ranking.means.index if label != versus}
        tested = {label: p for label, gaps in differences.items() if (p := stats.wilcoxon(gaps)) is not None}
        return cls(context, ranking, stats.friedman(ranking.block), differences, tested)

    @cached_property
    def adjusted(self) -> dict[str, float]:
        return stats.holm(self.wilcoxon)

    def verdict(self, label: str) -> str:
        """How `versus` stands to this row. The direction is that of the signed ranks, which the test is about."""
        if self.adjusted[label] >= stats.ALPHA:
            return "undecided"
        return "better" if self.ranking.sign * stats.signed_ranks(self.differences[label]).sum() > 0 else "worse"

    def omnibus(self) -> str:
        if self.friedman is None:
            return (
                f"No Friedman test: it needs {stats.FEWEST_MODELS} models on {stats.FEWEST_DATASETS} datasets, "
                f"and there are whole results for {self.ranking.extent}."
            )
        test = self.friedman
        outcome = "the models differ" if test.p < stats.ALPHA else "no difference among the models is shown"
        return (
            f"Friedman test for {self.ranking.extent}: chi-squared {test.statistic:.2f}, p = {test.p:.2g}, so "
            f"{outcome}. Nemenyi's critical difference at {stats.ALPHA} is {test.critical_difference:.2f} ranks."
        )

    def findings(self) -> list[str]:
        if not self.wilcoxon and not self.friedman:
            return [
                f"Too few datasets for a test over datasets, which needs {stats.FEWEST_DATASETS}, so no p-value is "
                "given. Read the intervals under Statistics before calling any model better."
            ]
        sentences = [self.omnibus()]
        if self.wilcoxon:
            claims = []
            for verdict, link in (("better", "than"), ("worse", "than"), ("undecided", "against")):
                labels = [label for label in self.wilcoxon if self.verdict(label) == verdict]
                names = f" ({captions.listed(labels)})" if labels and link == "than" else ""
                claims.append(f"{verdict} {link} {len(labels)}{names}")
            sentences.append(
                f"Against {captions.count(len(self.wilcoxon), 'other model')}, by Wilcoxon's test with Holm's "
                f"correction at {stats.ALPHA}, {self.context.versus.label} is {'; '.join(claims)}."
            )
        return [" ".join(sentences + dependence(self.context))]

    def table(self) -> Table:
        main, versus, metric = self.context.main, self.context.versus.label, self.ranking.metric
        adjusted, ranks = self.adjusted, self.ranking.mean_ranks
        nemenyi = self.friedman.nemenyi.get(versus, {}) if self.friedman else {}
        rows = [
            [
                Entry(main.row(label).marked),
                number(len(gaps), "d"),
                number(gaps.mean() if len(gaps) else None, "+.3f"),
                number(self.wilcoxon.get(label), ".2g"),
                number(adjusted.get(label), ".2g"),
                Entry(self.verdict(label)) if label in adjusted else ABSENT,
                number(ranks.get(label), ".2f"),
                number(nemenyi.get(label), ".2g"),
            ]
            for label, gaps in self.differences.items()
        ]
        header = ["Model", "Datasets", "Difference", "Wilcoxon p", "Holm p", f"{versus} is", "Mean rank", "Nemenyi p"]
        share = " as a share of their mean score," if METRICS[metric].has_unit else ""
        caption = (
            f"{captions.setting(main, metric)} Difference: {versus} less the row,{share} averaged over the datasets "
            f"where both are whole. Two-sided Wilcoxon signed-rank tests, with Holm's correction over "
            f"{captions.count(len(adjusted), 'test')} at {stats.ALPHA}; a pair with under {stats.FEWEST_DATASETS} "
            f"datasets gets none. {self.omnibus()}{captions.marks(main)}"
        )
        notes = [*(f"For ranks: {note}" for note in self.ranking.notes), *dependence(self.context), *main.notes]
        lowest = {*header[3:5], *header[6:], *["Difference"] * (self.ranking.sign > 0)}
        table = Table(
            f"tests-{metric}",
            f"Tests against {versus}: {METRICS[metric].heading}",
            caption,
            header,
            rows,
            notes,
            metric=metric,
            lowest_first=lowest,
        )
        table = with_divergence(table.over(main.labelled(self.ranking.scored)), main, [2], metric)
        own = cautions(replace(main, rows=[self.context.versus]), main.columns, metric)  # it has no row here
        return replace(table, notes=[*table.notes, *own])


def dependence(context: Context) -> list[str]:
    columns = context.main.columns
    families = [found for found in grouped(columns, lambda column: column.family).values() if len(found) > 1]
    sentences = ["The tests assume that the datasets are independent."]
    if families:
        names = [
            f"the {len(f)} {f[0].family} sets" if f[0].domain in DOMAINS else " and ".join(c.label for c in f)
            for f in families
        ]
        sentences.append(
            f"Those of one family are not independent ({'; '.join(names)}), so the p-values overstate the evidence."
        )
    if len({column.name for column in columns}) < len(columns):
        sentences.append("Versions of one dataset are counted as separate datasets, though they are not independent.")
    return sentences


def section(context: Context, tests: list[Tests]) -> Section:
    found = Section("Statistics")
    for each in tests:
        ranking = each.ranking
        if each.wilcoxon or each.friedman:
            found.tables.append(each.table())
        if not each.wilcoxon and ranking.means.notna().any(axis=None):
            found.tables.append(interval_table(context.main, ranking.metric, context.versus, "intervals"))
        if each.friedman:
            caption = (
                f"Mean ranks; the best is on the left. A bar joins models that Nemenyi's test does not tell apart. "
                f"{each.omnibus()} {captions.setting(context.main, ranking.metric)}"
            )
            text = " ".join([caption, *ranking.notes, *dependence(context)])
            heading = METRICS[ranking.metric].heading
            draw = partial(critical_difference, ranking.mean_ranks, each.friedman, heading, context.looks)
            name, title = f"critical-difference-{ranking.metric}", f"Critical differences: {heading}"
            text = with_cautions(
                text + captions.marks(context.main), context.main, context.main.labelled(ranking.block.columns)
            )
            found.pictures.append(Picture(name, title, text, draw, ranking.metric))
    return found
