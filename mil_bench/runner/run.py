"""A run: check everything, find what is stored, do the rest, and write the report."""

import logging
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mil_bench import registry
from mil_bench.common.errors import InputError
from mil_bench.common.files import check_writable
from mil_bench.common.text import plain_name
from mil_bench.common.values import number, plain, whole_number
from mil_bench.data.dataset import Dataset
from mil_bench.data.loading import Source, reading_options
from mil_bench.metrics import metric_names
from mil_bench.report import write_report
from mil_bench.report.references import own_model_warnings
from mil_bench.report.selection import check_metrics, find_model, versus_spec
from mil_bench.runner.cluster import connect, run_on_cluster
from mil_bench.runner.cohorts import load_cohorts
from mil_bench.runner.local import default_workers, fault_in_a_worker, run_locally
from mil_bench.runner.plan import plan
from mil_bench.runner.pool import Pool
from mil_bench.runner.stored import Stored
from mil_bench.runner.tuning import plan_tuning
from mil_bench.runner.work import Work
from mil_bench.settings.protocols import PROTOCOLS
from mil_bench.settings.run import SEED, RunSettings
from mil_bench.store import folder as store
from mil_bench.store.record import Record
from mil_bench.tasks import TASKS
from mil_bench.training.devices import CPU, check_device_name, find_devices
from mil_bench.training.precision import check_precision
from mil_bench.training.specs import Spec, for_task, parse_specs

log = logging.getLogger(__name__)


def _listed(value: Any) -> list[Any]:
    return (
        []
        if value is None
        else [value]
        if isinstance(value, str | os.PathLike | Dataset) or not isinstance(value, Iterable)
        else list(plain(value))
    )


def _check_tasks(datasets: list[Dataset], specs: list[Spec], settings: RunSettings, say: Callable[[str], None]) -> None:
    tasks = {dataset.task: dataset for dataset in datasets}
    for task in TASKS.values():
        for name in (name for name in task.settings if getattr(settings, name) and task.name not in tasks):
            raise InputError(
                f"--{name.replace('_', '-')} is for {task.name}, and no dataset of this run has that task."
            )
    if settings.protocol == "paper" and (set(tasks) != {"classification"} or any(each.external for each in datasets)):
        raise InputError(
            "The paper protocol picks epochs by test accuracy. Use fair or tuned for this task, or --test."
        )
    for name, dataset in tasks.items():
        unfit = {spec.entry.name: spec.entry.traits.needs_classes for spec in specs if not for_task(spec, dataset)}
        lines = [f"{model} is left out of {name}: {reason}." for model, reason in unfit.items()]
        if all(spec.entry.name in unfit for spec in specs):
            raise InputError(" ".join([*lines, "That leaves no model."]))
        for line in lines:
            say(line)


def _specs_named(flag: str, names: list[str], specs: list[Spec]) -> set[str]:
    """Of the run's specs, those that these names mean: a bare name or a group means every setting."""
    found = set()
    for name in names:
        key = plain_name(str(name))
        own = {spec.info.spec for spec in specs if key in map(plain_name, [spec.info.name, *spec.info.groups])}
        found |= own or {model.spec for model in find_model(str(name), [spec.info for spec in specs], flag)}
    return found


def run(
    datasets: Source | Dataset | Iterable[Source | Dataset] | Mapping[str, Any] = "digits",
    models: str | Iterable[str] = "all",
    *,
    protocol: str = "fair",
    folds: int | None = None,
    repeats: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = SEED,
    select: str | None = None,
    patience: int | None = None,
    max_instances: int | None = None,
    splits: Source | None = None,
    trials: int | None = None,
    class_weights: str | None = None,
    survival_loss: str | None = None,
    precision: str | None = None,
    allow_shared_groups: bool = False,
    test: Source | Dataset | None = None,
    test_features: Source | None = None,
    test_slide_table: Source | None = None,
    keep_models: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    plugin: Source | Iterable[Source] | None = None,
    reuse: Source | Iterable[Source] | None = None,
    rerun: str | Iterable[str] | None = None,
    versus: str | None = None,
    metrics: str | Iterable[str] | None = None,
    data_dir: Source | None = None,
    results: Source = "results/local",
    reports: Source | None = "reports/local",
    quiet: bool = False,
    **reading: Any,
) -> list[Record]:
    """Compare models on datasets, and return a record for each fold. A fold that failed has its `error` set.

    The keywords are the command line's flags, those for reading files included. `reports=None` writes no report.
    `datasets` may be a dict from names to dicts, each with a `path` and its own reading flags, `splits` or `test`.
    Raises InputError, before any training, for whatever the user must put right.
    """
    settings = RunSettings(
        protocol, folds, repeats, seed, epochs, batch_size, lr, select, patience, max_instances, splits, trials
    )
    settings = replace(settings, class_weights=class_weights, survival_loss=survival_loss, precision=precision)
    settings = replace(settings, allow_shared_groups=allow_shared_groups, keep_models=keep_models)
    reading_options(dict.fromkeys(reading))  # an unknown keyword is refused at once
    shared = {**plain(reading), "test": test, "test_features": test_features, "test_slide_table": test_slide_table}
    shared = {name: value for name, value in shared.items() if value is not None and value is not False}
    results, reuse_folders = Path(results), [store.results_folder(folder) for folder in _listed(reuse)]
    if jobs is not None and (jobs := whole_number("jobs", jobs)) < 1:
        raise InputError(f"--jobs must be at least 1, not {jobs}.")
    if timeout is not None and (isinstance(timeout, bool) or not 0 < number("timeout", timeout) < math.inf):
        raise InputError(f"--timeout takes a finite number of seconds above 0, not {timeout}.")
    device = check_device_name(device)
    devices = [] if scheduler else find_devices(device, fault_in_a_worker)
    if devices == [CPU]:  # a GPU is asked by its worker
        check_precision(settings.precision, CPU)
    for file in _listed(plugin):
        registry.load_plugin(Path(file))
    specs = parse_specs(_listed(models), PROTOCOLS[protocol], settings.recipe_overrides)
    if not specs or not (sources := datasets if isinstance(datasets, Mapping) else _listed(datasets)):
        raise InputError("Name at least one dataset and one model.")
    shown, again = metric_names(metrics), _specs_named("--rerun", _listed(rerun), specs)
    versus = versus_spec(versus, [spec.info for spec in specs])

    def say(text: str) -> None:
        if not quiet:
            print(text, file=sys.stderr, flush=True)

    with ExitStack() as stack:
        client = stack.enter_context(connect(scheduler)) if scheduler else None
        loaded, tables = load_cohorts(sources, shared, data_dir, settings)
        say("\n".join(each.describe() for dataset in loaded for each in (dataset, dataset.external) if each))
        _check_tasks(loaded, specs, settings, say)
        check_metrics(shown, {dataset.task for dataset in loaded})
        if reports is not None:
            check_writable(Path(reports))

        if client:
            pool = Pool(
                lambda pending: run_on_cluster(client, pending, device, timeout), lambda: len(client.nthreads()) or 1
            )
        else:
            workers = jobs or default_workers(devices)
            pool = Pool(lambda pending: run_locally(pending, devices, workers, timeout), lambda: workers)
        work = Work(Stored(results, reuse_folders, again), pool, say, quiet)
        if protocol == "tuned":
            finished = work.tune(plan_tuning(loaded, specs, settings))
        else:
            finished = work.do(plan(loaded, specs, settings))

    for line in own_model_warnings(finished, shown or None):
        log.warning("%s", line)
    for folder in sorted({store.model_folder(results, r).parent for r in finished if keep_models and not r.error}):
        say(f"Models, for `predict --model`: {folder}")
    if reports is not None:
        given = {name: value for name, value in vars(settings).items() if value != getattr(RunSettings(), name)}
        given |= {
            "models": _listed(models),
            "plugin": _listed(plugin),
            "metrics": shown,
            "versus": versus,
            "data_dir": data_dir,
        }
        config = {**{name: value for name, value in given.items() if value or value == 0}, "datasets": tables}
        timings = store.load_timings([results, *reuse_folders]) or None
        for page in write_report(
            finished, Path(reports), metrics=shown or None, versus=versus, timings=timings, config=config
        ):
            say(f"Report: {page}")
    return finished
