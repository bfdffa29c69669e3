"""The tests, against cases worked by hand."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from mil_bench.report import stats
from mil_bench.report.paper_table import interval_tables
from mil_bench.report.ranking import complete_block
from mil_bench.report.sections import significance
from mil_bench.report.sections.answer import answer
from report.reading import context, texts
from report.synthetic import SEVEN, cell, cells, scored


def significance_of(records):
    found = context(records)
    return significance.Tests(found, found.rankings[0])


def test_friedman_and_nemenyi():
    # Rank sums 7, 12 and 17 on 6 datasets: chi-squared = 12 / (6 * 3 * 4) * (49 + 144 + 289) - 3 * 6 * 4 = 25 / 3,
    # whose tail with 2 degrees of freedom is exp(-25 / 6). Demšar's table gives q = 2.343 for three models.
    ranks = pd.DataFrame([[1, 1, 1, 1, 1, 2], [2, 2, 2, 2, 3, 1], [3, 3, 3, 3, 2, 3]], list("abc"))
    found = stats.friedman(1 - ranks / 10)
    assert (found.statistic, found.p) == pytest.approx((25 / 3, math.exp(-25 / 6)))
    assert found.critical_difference == pytest.approx(2.343 * math.sqrt(12 / 36), abs=1e-3)
    assert found.nemenyi.loc["a", "c"] < 0.05 < found.nemenyi.loc["a", "b"]  # gaps of 1.67 and 0.83 against 1.35
    assert stats.friedman(ranks * 0).p == 1
    assert stats.friedman(ranks.iloc[:, :5]) is None and stats.friedman(ranks.iloc[:2]) is None


def test_wilcoxon():
    # Of 2^7 sign patterns, three have a negative rank sum of 2 or less: {}, {1} and {2}.
    assert stats.wilcoxon(np.array([1, -2, 3, 4, 5, 6, 7.0])) == pytest.approx(2 * 3 / 128)
    assert stats.wilcoxon(np.zeros(8)) == 1
    assert stats.wilcoxon(np.ones(5)) is None
    tied = np.array([1, 1, -1, 0, 2, 2, 3, -3, 4.0])
    assert stats.wilcoxon(tied) == pytest.approx(scipy.stats.wilcoxon(tied).pvalue)


def test_holm():
    # In order of size: 0.01 * 4, 0.03 * 3, then 0.04 * 2 raised to the one before it, and 0.6 * 1.
    found = stats.holm({"a": 0.04, "b": 0.01, "c": 0.6, "d": 0.03})
    assert found == pytest.approx({"a": 0.09, "b": 0.04, "c": 0.6, "d": 0.09})


def test_one_dataset_gets_corrected_intervals_and_no_p_value():
    # The differences 0, .05, .1, .15, .2 have variance .00625: 2.776 * sqrt((1/5 + 20/80) * .00625) = 0.147.
    found = context(scored("gdfmil", "fox", 0.7, 0.75, 0.8, 0.85, 0.9) + scored("abmil", "fox", 0.7))
    table = answer(found, found.rankings[0]).leaderboard
    assert texts(table)["ABMIL"]["fox, less GDF-MIL"] == "-0.100 ± 0.147" and not table.rows[1][3].bold
    assert texts(table)["GDF-MIL†"]["fox, 95% interval"] == "[0.653, 0.947]"
    assert not significance.section(found)


def test_independent_estimates_are_pooled_as_welchs_test_pools_them():
    first, second = np.random.default_rng(0).normal(size=(2, 5)) * [[1], [3]]
    parts = [stats.Estimate(each.mean(), each.var(ddof=1) / 5, 4) for each in (first, second)]
    found, welch = (
        stats.pooled([stats.Term(each) for each in parts], [1, -1], [0, 1]),
        scipy.stats.ttest_ind(first, second, equal_var=False),
    )
    assert found.value / math.sqrt(found.variance) == pytest.approx(welch.statistic)
    assert found.freedom == math.floor(welch.df)
    assert found.margin(10) == pytest.approx(scipy.stats.t.isf(0.0025, found.freedom) * math.sqrt(found.variance))


def test_folds_of_different_splits_are_not_paired():
    found = context(cell("gdfmil") + cell("abmil", overrides={"seed": 1}))
    (table,) = interval_tables(found.main, "acc", found.versus, "intervals", "")
    assert texts(table)["ABMIL"]["news.aa, less GDF-MIL"] == "other folds"


@pytest.mark.parametrize(("rivals", "verdict"), [(3, "better"), (4, "–")])
def test_a_test_that_could_not_have_been_significant_gives_no_verdict(rivals, verdict):
    # Seven wins of seven have p = 2 / 128, which Holm's correction takes to 0.047 for three tests and 0.062 for four.
    levels = {"gdfmil": 0.9} | {f"m{number}": 0.6 for number in range(rivals)}
    found = significance_of(
        [r for name in SEVEN for model, level in levels.items() for r in scored(model, name, level)]
    )
    assert texts(found.table())["m0"]["GDF-MIL is"] == verdict
    assert ("allows no p-value below 0.062" in found.findings()[1]) == (verdict == "–")


def test_the_critical_difference_figure_says_where_its_leader_is_another():
    pairs = {name: (0.9, 0.8) if name.startswith("news") else (0.8, 0.9) for name in [*SEVEN, "news.sc", "news.sm"]}
    records = [r for name, (a, b) in pairs.items() for r in scored("gdfmil", name, a) + scored("abmil", name, b)]
    picture = significance.section(context(records + cells(["dsmil"], pairs, skill=0))).pictures[0]
    assert "GDF-MIL is first by dataset, and ABMIL by family" in picture.caption


@pytest.mark.parametrize(("level", "claim"), [(0.9, "better than 1 (ABMIL)"), (0.5, "worse than 1 (ABMIL)")])
def test_the_verdict_follows_the_results(level, claim):
    found = significance_of([r for name in SEVEN for r in scored("gdfmil", name, level) + scored("abmil", name, 0.7)])
    assert claim in found.findings()[1]
    assert "not independent (the 3 Newsgroups sets; the 2 Web sets)" in found.findings()[1]


def test_the_leaderboard_weighs_families_alike_and_the_tests_count_wins():
    levels = {"news.aa": (0.9, 0.8), "news.mf": (0.7, 0.7), "fox": (0.5, 0.6), "tiger": (0.9, 0.5)}
    records = [r for name, (a, b) in levels.items() for r in scored("gdfmil", name, a) + scored("abmil", name, b)]
    found = context(
        records + scored("dsmil", "fox", 1.0) + scored("gdfmil", "news.sc", 1) + scored("abmil", "news.sc", 0.9)
    )
    table = answer(found, found.rankings[0]).leaderboard
    line = texts(table)["ABMIL"]
    assert (line["Accuracy"], line["Rank by family"], line["Newsgroups"]) == ("0.675", "1.67", "0.800")
    assert texts(table)["DSMIL"]["Accuracy"] == "left out"
    assert table.said(table.all_notes)[-1].endswith("the same datasets: DSMIL.")
    line = texts(significance.Tests(found, found.rankings[0]).table())["ABMIL"]
    assert (line["Wins / ties / losses"], line["Rank by dataset"]) == ("3 / 1 / 1", "1.70")


def test_without_gdfmil_the_best_ranked_model_is_the_reference():
    assert context(cell("abmil", skill=0) + cell("dsmil", skill=9)).versus.label == "DSMIL"
    assert context(cells(["abmil", "gdfmil"], ["fox"]), versus="abmil").versus.label == "ABMIL"


def test_the_complete_block_drops_as_little_as_it_can():
    table = pd.DataFrame(np.ones((6, 8)))
    table.iloc[0, :6] = table.iloc[2:, 7] = np.nan
    block = complete_block(table)
    assert (list(block.index), list(block.columns)) == ([1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5, 6])
    assert complete_block(table * np.nan).empty


def test_nemenyis_p_values_part_the_models_at_the_critical_difference():
    block = pd.DataFrame(np.random.default_rng(0).normal(np.arange(6)[:, None] / 2, size=(6, 12)))
    test, ranks = stats.friedman(block), block.rank().mean(axis=1).to_numpy()
    apart = np.abs(ranks[:, None] - ranks) > test.critical_difference
    assert apart.any() and np.array_equal(test.nemenyi < stats.ALPHA, apart)
