"""tools/ship_folds.py"""

from dataclasses import replace

import pytest
from report.synthetic import cell, failed

from mil_bench import load_results
from tools.ship_folds import ship


def test_only_whole_cells_are_shipped_and_each_replaces_its_earlier_version(tmp_path):
    earlier = [record for name in ("abmil", "dsmil", "wikg") for record in cell(name, revision="900")]
    assert ship(earlier, tmp_path) == 15 and ship(earlier, tmp_path) == 0
    first, *rest = cell("wikg", revision="901")
    later = [*cell("abmil", revision="901"), *cell("dsmil", revision="901", repeats=2)[:5], failed(first), *rest]
    assert ship(later, tmp_path) == 5
    stored = [(record.model.name, record.model.revision) for record in load_results(tmp_path)]
    assert sorted(stored) == [("abmil", "901")] * 5 + [("dsmil", "900")] * 5 + [("wikg", "900")] * 5


def test_no_older_revision_other_recipe_or_users_model_replaces_a_shipped_cell(tmp_path):
    old, new = cell(revision="900"), cell(revision="901")
    short, own = cell(revision="901", overrides={"epochs": 1}), cell(revision="source:0")
    assert [ship(records, tmp_path) for records in (old + new, old + new, old, short, own)] == [5, 0, 0, 0, 0]
    assert {record.key for record in load_results(tmp_path)} == {new[0].key}


@pytest.mark.parametrize("keys", ["ab", "ba"])
def test_of_two_recipes_at_one_revision_the_later_stays(tmp_path, keys):
    def made(key, month):
        return [replace(record, key=key * 16, finished=f"2026-0{month}-01T00:00:00Z") for record in cell()]

    kept, other = keys
    runs = made(other, 1), made(kept, 3), made(kept, 1) + made(other, 2)
    assert [ship(records, tmp_path) for records in runs] == [5, 5, 0]
    assert {record.key for record in load_results(tmp_path)} == {kept * 16}


def test_a_users_dataset_is_not_shipped(tmp_path):
    assert ship(cell(dataset="my-cohort"), tmp_path) == 0
