"""What is predicted of a bag. A task is one file here and its row in `TASKS`; its metrics are in `metrics.py`."""

from mil_bench.tasks.base import Task
from mil_bench.tasks.classification import Classification
from mil_bench.tasks.regression import Regression
from mil_bench.tasks.survival import Survival

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, Regression, Survival)}
