"""The note on a table whose folds were trained on different kinds of device.

All CPUs are one kind: they draw the same random numbers, and differ only in rounding. Each model of GPU is its own.
"""

from mil_bench.report.cells import Cell, Column, Row
from mil_bench.report.prose import listed
from mil_bench.store.record import Record


def _kind(record: Record) -> str:
    device = str(record.environment["device"]).partition(":")[0]
    return "CPU" if device == "cpu" else str(record.environment.get("hardware", device))


def mixed_devices(cells: dict[tuple[Row, Column], Cell]) -> list[str]:
    """One note at most, however many rows it concerns."""
    labels: dict[str, set[str]] = {}
    for (row, _), cell in cells.items():
        for record in cell.finished:
            if "device" in record.environment:
                labels.setdefault(_kind(record), set()).add(row.label)
    if len(labels) < 2:
        return []
    kinds = "; ".join(f"{kind} for {listed(sorted(labels[kind]), 3)}" for kind in sorted(labels))
    return [f"Folds were trained on different kinds of device, which moves a score as another seed does: {kinds}."]
