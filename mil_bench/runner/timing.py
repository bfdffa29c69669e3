"""Clean times: the start of each model's first fold, with one worker alone on the device and warmed up."""

from dataclasses import replace

import torch

from mil_bench.common.text import digest
from mil_bench.data.dataset import Dataset
from mil_bench.runner.cell import Cell
from mil_bench.runner.local import LocalWorkers
from mil_bench.runner.plan import plan
from mil_bench.runner.results import Results
from mil_bench.runner.runner import Runner
from mil_bench.settings.run import RunSettings
from mil_bench.store.folder import folder_to_write
from mil_bench.store.record import Purpose, Record
from mil_bench.training.devices import CPU, hardware
from mil_bench.training.specs import Spec


def _timing(cell: Cell, device: torch.device, epochs: int) -> Cell:
    """Its key has the machine, so a GPU's times stand beside the CPU's."""
    return replace(
        cell.only(cell.folds[0]),
        purpose=Purpose.TIMING,
        key=digest([cell.key, device.type, hardware(CPU)], 12),
        cohort=replace(cell.cohort, repeats=1, external=None),
        settings={**cell.settings, "folds": 1},
        training=replace(cell.training, timed_epochs=epochs),
    )


def time_models(
    datasets: list[Dataset], specs: list[Spec], settings: RunSettings, device: torch.device, epochs: int
) -> list[Record]:
    """Always measures anew. The recipe keeps its length, so work outside epochs is that of a whole fold."""
    labels = {spec.under(dataset.task).info.spec for spec in specs for dataset in datasets}
    results = Results(folder_to_write(settings.results), rerun=labels)
    cells = (_timing(cell, device, epochs) for cell in plan(datasets, specs, settings))
    return Runner(results, LocalWorkers([device], 1)).train(cells, "timings")
