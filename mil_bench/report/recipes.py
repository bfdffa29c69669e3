"""The note on a table that has survival folds from before that task had a recipe of its own, beside later ones."""

from mil_bench.report.cells import Cell, Column, Row
from mil_bench.report.prose import listed
from mil_bench.store.record import Record


def _has_the_recipe_for_classes(record: Record) -> bool:
    """Hazards were then the default, which a record left unsaid, and Cox's loss was an override."""
    return "survival_loss" not in record.settings or record.overrides.get("survival_loss") == "cox"


def mixed_recipes(cells: dict[tuple[Row, Column], Cell]) -> list[str]:
    """One note at most, however many rows it concerns."""
    survival = {place: cell for place, cell in cells.items() if place[1].task == "survival"}
    earlier = [place for place, cell in survival.items() if _has_the_recipe_for_classes(cell.records[0])]
    if len(earlier) in (0, len(survival)):
        return []
    rows = listed(dict.fromkeys(row.label for row, _ in earlier), 6)
    columns = listed(dict.fromkeys(column.label for _, column in earlier), 6)
    return [
        f"This table mixes two recipes for survival. Folds of {rows} on {columns} have the earlier default, which "
        "overfits. Run them again before you compare."
    ]
