"""The table of docs/models.md is made from the declarations. Running this file writes it."""

import re
from pathlib import Path

import pytest

from mil_bench import create_model, list_models, registry
from mil_bench.settings.protocols import FAIR

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
HEADER = "| Name | Method | Source | Parameters | Rate | Traits | Checked against | Options |\n"
TABLE = re.compile(re.escape(HEADER) + r"(\|.*\n)*")
FITTED_SIZE = ("dkmil",)


def count(name):
    return sum(p.numel() for p in create_model(name, in_dim=200, num_classes=2).parameters() if p.requires_grad)


def row(entry):
    model = declared = entry.traits
    recipe, parts = FAIR.recipe_for(model, {}), model.citation.split(", ")
    several = " et al." * (" and " in ", ".join(parts[:5]) and "et al." not in parts[0] and " and " not in parts[0])
    traits = [
        trait.replace("_", "-") for trait in ("graph", "order_dependent", "transductive") if getattr(model, trait)
    ]
    traits += ["coordinates"] * model.uses_coordinates + ["classes only"] * bool(declared.needs_classes)
    cells = [
        f"`{entry.name}`",
        model.display_name,
        f"{parts[0]}{several}, {parts[-1]}" if re.search(r"\d{4}", parts[-1]) else model.citation,
        f"{count(entry.name):,}" if model.gradient_steps and entry.name not in FITTED_SIZE else "by fold",
        f"{recipe.lr:g}" + ", rescaled" * recipe.rescale if model.gradient_steps else "",
        ", ".join(traits + [f"n ≤ {model.max_instances or 0:,}"] * bool(model.max_instances)),
        declared.checked_against,
        " ".join(f"`{name}={value}`".lower().replace(" ", "") for name, value in entry.defaults.items()),
    ]
    return f"| {' | '.join(cells)} |\n"


def table():
    return (
        HEADER
        + "|---|---|---|---:|---|---|---|---|\n"
        + "".join(row(registry.find(name)) for name in list_models("all"))
    )


def test_the_table_is_that_of_the_declarations():
    assert TABLE.search(PAGE.read_text(encoding="utf-8"))[0] == table()
    assert all(registry.find(name).traits.checked_against for name in list_models("all"))


@pytest.mark.parametrize("name", list_models("gdfmil-ablation")[1:])
def test_a_variant_is_listed_with_its_size(name):
    assert re.search(rf"^\| `{name}` \|.* {count(name):,} \|$", PAGE.read_text(encoding="utf-8"), re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(lambda _: table(), PAGE.read_text(encoding="utf-8")), encoding="utf-8")
