"""The tables of docs/models.md say what the registry says."""

import re
from pathlib import Path

import pytest

from mil_bench import create_model, list_models, registry

PAGE = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
BUILT_IN = list_models("paper") + list_models("classical")


def row(name):
    return [cell.strip() for cell in re.search(rf"^\| `{name}` \|.*", PAGE, re.MULTILINE)[0].split("|")[1:-1]]


def count(name):
    return sum(p.numel() for p in create_model(name, in_dim=200, num_classes=2).parameters() if p.requires_grad)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_model_is_listed_with_its_traits_and_options(name):
    entry, (_, method, _, parameters, traits, options) = registry.find(name), row(name)
    assert method == entry.model_class.display_name
    assert re.findall("`(.*?)`", options) == [f"{key}={value}".lower() for key, value in entry.defaults.items()]
    for trait in ("graph", "order_dependent", "transductive"):
        assert (trait.replace("_", "-") in traits) == getattr(entry.model_class, trait)
    limit = entry.model_class.max_instances
    assert re.findall(r"n ≤ ([\d,]+)", traits) == ([f"{limit:,}"] if limit else [])
    if entry.model_class.gradient_steps and name != "dkmil":  # whose size depends on the fold
        assert parameters.split()[0] == f"{count(name):,}"


@pytest.mark.parametrize("name", list_models("gdfmil-ablation")[1:])
def test_a_variant_is_listed_with_its_size(name):
    assert row(name)[-1] == f"{count(name):,}"
