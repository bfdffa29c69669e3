"""Whether the differences between models are more than chance."""

from dataclasses import replace
from functools import partial

from mil_bench.catalogue.datasets import DOMAINS
from mil_bench.metrics import METRICS
from mil_bench.report import captions, stats
from mil_bench.report.cells import Comparison
from mil_bench.report.context import Context
from mil_bench.report.document import ABSENT, Entry, Picture, Section, Table, number
from mil_bench.report.figures.scores import critical_difference
from mil_bench.report.grouping import grouped
from mil_bench.report.prose import count, joined, listed, said, when
from mil_bench.report.ranking import HeadToHead, Ranking
from mil_bench.report.references import cautions, figure_caption
from mil_bench.report.scores import with_divergence
from mil_bench.report.sections.intervals import interval_table


class Tests(HeadToHead):
    """The tests over datasets for one metric."""

    def __init__(self, context: Context, ranking: Ranking) -> None:
        super().__init__(ranking, context.versus.label)
        self.context = context
        self.friedman = stats.friedman(ranking.block)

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
                names = f" ({listed(labels)})" if labels and link == "than" else ""
                claims.append(f"{verdict} {link} {len(labels)}{names}")
            sentences.append(
                f"Against {count(len(self.wilcoxon), 'other model')}, by Wilcoxon's test with Holm's "
                f"correction at {stats.ALPHA}, {self.versus} is {'; '.join(claims)}."
            )
        return [" ".join(sentences + dependence(self.context.main))]

    def table(self) -> Table:
        main, versus = self.context.main, self.versus
        metric, ranks = self.ranking.metric, self.ranking.mean_ranks
        nemenyi = self.friedman.nemenyi.get(versus, {}) if self.friedman else {}
        rows = [
            [
                Entry(main.row(label).marked),
                number(len(gaps), "d"),
                number(gaps.mean() if len(gaps) else None, "+.3f"),
                number(self.wilcoxon.get(label), ".2g"),
                number(self.adjusted.get(label), ".2g"),
                Entry(self.verdict(label)) if label in self.adjusted else ABSENT,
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
            f"{count(len(self.adjusted), 'test')} at {stats.ALPHA}; a pair with under {stats.FEWEST_DATASETS} "
            f"datasets gets none. {joined(self.omnibus(), captions.marks(main))}"
        )
        notes = [*(f"For ranks: {note}" for note in self.ranking.notes), *dependence(self.context.main), *main.notes]
        lowest = said(*header[3:5], *header[6:], when(self.ranking.sign > 0, "Difference"))
        title = f"Tests against {versus}: {self.ranking.heading}"
        table = Table(f"tests-{metric}", title, caption, header, rows, notes, metric=metric, lowest_first=lowest)
        table = with_divergence(table.over(main.labelled(self.ranking.scored)), main, [2])
        table.notes.extend(cautions(replace(main, rows=[main.row(versus)]), main.columns, metric))  # it has no row here
        return table


def dependence(main: Comparison) -> list[str]:
    """Sentences on how far the datasets are from being independent, as the tests assume."""
    columns = main.columns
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
    found, main = Section("Statistics"), context.main
    for each in tests:
        ranking, metric = each.ranking, each.ranking.metric
        if each.wilcoxon or each.friedman:
            found.tables.append(each.table())
        if not each.wilcoxon and len(ranking.scored):
            found.tables.append(interval_table(main, metric, context.versus, "intervals"))
        if each.friedman:
            about = "Mean ranks; the best is on the left. A bar joins models that Nemenyi's test does not tell apart."
            sentences = [about, each.omnibus(), captions.setting(main, metric), *ranking.notes, *dependence(main)]
            caption = figure_caption(main, ranking.columns, *sentences, captions.marks(main))
            draw = partial(critical_difference, ranking.mean_ranks, each.friedman, ranking.heading, context.looks)
            title = f"Critical differences: {ranking.heading}"
            found.pictures.append(Picture(f"critical-difference-{metric}", title, caption, draw, metric))
    return found
