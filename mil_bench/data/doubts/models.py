"""Doubts on applying a saved model to new bags."""

from dataclasses import dataclass

from mil_bench.data.doubts.checks import Finding, doubt


@dataclass(frozen=True)
class Use:
    """What a saved model is about to be applied with."""

    code_changed: bool = False
    bags_without_coordinates: int = 0  # where the model uses coordinates, and was trained with them


@doubt("changed-code", "model")
def changed_code(use: Use) -> Finding | None:
    if not use.code_changed:
        return None
    return Finding(
        "its code has changed since it was trained, so the saved weights may now compute something else",
        "Give the --plugin as it was in training, or train the model again.",
    )


@doubt("no-coordinates", "model")
def no_coordinates(use: Use) -> Finding | None:
    if not use.bags_without_coordinates:
        return None
    return Finding(
        f"it was trained with coordinates, and {use.bags_without_coordinates:,} of the new bags have none",
        "Give --features files that hold the coordinates, as those of training did.",
    )
