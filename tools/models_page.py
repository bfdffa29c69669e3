"""Writes the table of docs/models.md from the models' traits: `python tools/models_page.py`."""

import re
from pathlib import Path

from mil_bench import create_model, list_models, registry
from mil_bench.model.traits import Traits
from mil_bench.settings.protocols import FAIR

PAGE = Path(__file__).parents[1] / "docs" / "models.md"
HEADER = "| Name | Method | Source | Parameters | Rate | Traits | Checked against | Options |\n"
TABLE = re.compile(re.escape(HEADER) + r"(\|.*\n)*")
SIZED_BY_FIT = ("dkmil",)


def parameter_count(name: str) -> int:
    model = create_model(name, in_dim=200, num_classes=2)
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def source(citation: str) -> str:
    """The first author and the venue of "Smith, Jones and Lee, The Title, ICML 2027"."""
    parts = citation.split(", ")
    if not re.search(r"\d{4}", parts[-1]):
        return citation
    authors = parts[0]
    if " and " in ", ".join(parts[:5]) and "et al." not in authors and " and " not in authors:
        authors += " et al."
    return f"{authors}, {parts[-1]}"


def rate(traits: Traits) -> str:
    if not traits.gradient_steps:
        return ""
    recipe = FAIR.recipe_for(traits, {})
    return f"{recipe.lr:g}, rescaled" if recipe.rescale else f"{recipe.lr:g}"


def in_words(traits: Traits) -> str:
    words = {
        "graph": traits.graph,
        "order-dependent": traits.order_dependent,
        "transductive": traits.transductive,
        "coordinates": traits.uses_coordinates,
        "classes only": traits.needs_classes,
        f"n ≤ {traits.max_instances or 0:,}": traits.max_instances,
    }
    return ", ".join(word for word, applies in words.items() if applies)


def row(entry: registry.Entry) -> str:
    traits = entry.traits
    cells = [
        f"`{entry.name}`",
        traits.display_name,
        source(traits.citation),
        f"{parameter_count(entry.name):,}" if traits.gradient_steps and entry.name not in SIZED_BY_FIT else "by fold",
        rate(traits),
        in_words(traits),
        traits.checked_against,
        " ".join(f"`{name}={value}`".lower().replace(" ", "") for name, value in entry.defaults.items()),
    ]
    return f"| {' | '.join(cells)} |\n"


def table() -> str:
    rows = [row(registry.find(name)) for name in list_models("all")]
    return "".join([HEADER, "|---|---|---|---:|---|---|---|---|\n", *rows])


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(lambda _: table(), PAGE.read_text(encoding="utf-8")), encoding="utf-8")
