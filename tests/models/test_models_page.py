"""docs/models.md agrees with the models. `python tools/models_page.py` writes its table."""

import re

import pytest

from mil_bench import list_models, registry
from tools.models_page import PAGE, TABLE, parameter_count, table


def test_the_table_is_that_of_the_traits():
    assert TABLE.search(PAGE.read_text(encoding="utf-8"))[0] == table()
    assert all(registry.find(name).traits.checked_against for name in list_models("all"))


@pytest.mark.parametrize("name", list_models("gdfmil-ablation")[1:])
def test_a_variant_is_listed_with_its_size(name):
    row = rf"^\| `{name}` \|.* {parameter_count(name):,} \|$"
    assert re.search(row, PAGE.read_text(encoding="utf-8"), re.MULTILINE)
