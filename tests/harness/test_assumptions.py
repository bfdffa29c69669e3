"""The tests of the MIL assumption tell a rule that keeps it from one that does not."""

import numpy as np
import pytest

from mil_bench.checks.assumptions import TESTS, generate, judge
from mil_bench.cli import main


def near(bag, mean):
    return np.abs(bag - mean).max(1) < 0.6


TRUE_RULES = {
    "single concept": lambda bag: np.square(bag[~near(bag, -10)]).mean(1).max(),
    "two concepts": lambda bag: near(bag, 2).any() and near(bag, 3).any(),
    "false frequency": lambda bag: near(bag, -2).any() and near(bag, 2).any(),
}
SHORTCUTS = {
    "single concept": lambda bag: not near(bag, -10).any(),
    "two concepts": lambda bag: not near(bag, -10).any(),
    "false frequency": lambda bag: np.sum(near(bag, -2) | near(bag, 2)),
}


def found(test, rule):
    return judge(test, lambda train: lambda data: np.array([rule(bag) for bag in data.bags], dtype=float))


@pytest.mark.parametrize(("test", "train_auc"), list(zip(TESTS, [1, 0.95, 1], strict=True)))
def test_the_true_rule_passes_and_the_shortcut_fails(test, train_auc):
    true, shortcut = found(test, TRUE_RULES[test]), found(test, SHORTCUTS[test])
    assert (true.verdict, shortcut.verdict, found(test, lambda bag: 0).verdict) == ("pass", "fail", "inconclusive")
    assert (true.train_auc, true.test_auc) == pytest.approx((1, 1), abs=0.005)
    assert (shortcut.train_auc, shortcut.test_auc) == pytest.approx((train_auc, 0), abs=0.02)


def test_bag_sizes():
    def ranges(recipe):
        sets = [generate(recipe, testing, 4000) for testing in (False, True)]
        return [(sizes.min(), sizes.max()) for each in sets for sizes in (each.bags.sizes[::2], each.bags.sizes[1::2])]

    assert [ranges(recipe) for recipe, _ in TESTS.values()] == [
        [(2, 10), (2, 7), (1, 9), (3, 8)],
        [(3, 6), (3, 13), (2, 5), (4, 13)],
        [(2, 10), (3, 11), (36, 48), (3, 11)],
    ]


def test_the_command_finds_that_a_mean_lets_an_instance_vote_against(capsys):
    assert main(["check", "meanmil:epochs=2,width=32", "--assumptions"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 4 and lines[1].split()[0] == "fail" and "evidence against" in lines[1]
