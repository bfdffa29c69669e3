"""A run: check everything, find what is stored, do the rest, and write the report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mil_bench import registry
from mil_bench.common.errors import InputError, unknown
from mil_bench.common.files import check_writable
from mil_bench.common.text import plain_name
from mil_bench.data.dataset import Dataset
from mil_bench.metrics import BUILT_IN_METRICS, METRICS, are_grades, metric_names, withheld, without_order
from mil_bench.report import write_report
from mil_bench.report.references import own_model_warnings
from mil_bench.report.selection import check_metrics, find_model, versus_spec
from mil_bench.runner.cluster import ClusterWorkers, connect
from mil_bench.runner.cohorts import load_cohorts
from mil_bench.runner.local import LocalWorkers, fault_in_a_worker
from mil_bench.runner.plan import plan
from mil_bench.runner.progress import say
from mil_bench.runner.results import Results
from mil_bench.runner.runner import Runner
from mil_bench.runner.tuning import plan_tuning
from mil_bench.runner.workers import Workers
from mil_bench.settings.recipe import Training
from mil_bench.settings.run import SETTINGS, Keywords, RunSettings, takes_keywords
from mil_bench.store import folder as store
from mil_bench.store.record import Record
from mil_bench.training.devices import CPU, check_device_name, find_devices
from mil_bench.training.precision import check_precision
from mil_bench.training.specs import Spec, distinct_under, for_task, left_out_for_size, parse_specs

log = logging.getLogger(__name__)


def check_tasks(datasets: list[Dataset], specs: list[Spec], settings: RunSettings) -> None:
    """Refuse settings that fit no dataset's task, and say which models are left out of one."""
    tasks = {dataset.task: dataset for dataset in datasets}
    for name, value in settings.given_of(Training).items():
        if value and (task := SETTINGS[name].task) and task not in tasks:
            raise InputError(f"{SETTINGS[name].flag} is for {task}, and no dataset of this run has that task.")
    if settings.rules.picks_on_test and (set(tasks) != {"classification"} or any(each.external for each in datasets)):
        raise InputError(
            "The paper protocol picks epochs by test accuracy. Use fair or tuned for this task, or --test."
        )
    for name, dataset in tasks.items():
        unfit = {spec.entry.name: spec.entry.traits.needs_classes for spec in specs if not for_task(spec, dataset)}
        lines = [f"{model} is left out of {name}: {reason}." for model, reason in unfit.items()]
        if all(spec.entry.name in unfit for spec in specs):
            raise InputError(" ".join([*lines, "That leaves no model."]))
        for line in lines:
            say(line, settings.quiet)
    for dataset in datasets:
        _check_bag_sizes(dataset, specs, settings)


def _check_bag_sizes(dataset: Dataset, specs: list[Spec], settings: RunSettings) -> None:
    """Say which members of a group are left out of a dataset for its large bags, and refuse to leave none."""
    left_out = left_out_for_size(specs, dataset, settings.max_instances)
    if not left_out:
        return
    limits = {spec.entry.name: spec.entry.traits.max_instances or 0 for spec in left_out}
    holder = max(filter(None, (dataset, dataset.external)), key=lambda each: each.bags.sizes.max())
    models = ", ".join(f"{name} ({limit:,})" for name, limit in limits.items())
    line = (
        f"Left out of {dataset.name}, as {holder.name} has a bag of {holder.bags.sizes.max():,} instances, which is "
        f"above their limits: {models}. With --max-instances {min(limits.values())}, every model runs on a seeded "
        "subsample."
    )
    if all(spec in left_out or not for_task(spec, dataset) for spec in specs):
        raise InputError(f"{line} Without it, that leaves no model.")
    say(line, settings.quiet)


def check_metrics_apply(datasets: list[Dataset], shown: list[str], selecting: str | None) -> None:
    """Refuse a metric that no dataset can show, and a --select-metric that some dataset cannot choose by."""
    check_metrics(shown, {dataset.task for dataset in datasets})
    if selecting and selecting not in BUILT_IN_METRICS:  # a key does not cover the code of a user's metric
        raise unknown("metric", selecting, BUILT_IN_METRICS, f"--select-metric takes {', '.join(BUILT_IN_METRICS)}.")
    unordered = [each for each in datasets if not are_grades(each.classes, each.order_given)]
    for name in filter(None, [*shown, selecting]):
        if unordered and METRICS[name].needs_order and (name == selecting or len(unordered) == len(datasets)):
            raise without_order(name, unordered[0].name, unordered[0].classes)
    if not selecting:
        return
    for dataset in datasets:
        if METRICS[selecting].task != dataset.task:
            raise InputError(
                f"--select-metric {selecting} is for {METRICS[selecting].task}, "
                f"and {dataset.name} is for {dataset.task}."
            )
        if withheld(selecting, not dataset.positive_known):
            raise InputError(f"--select-metric {selecting} needs --positive-class for {dataset.name}.")


def _specs_to_rerun(names: Sequence[str], specs: list[Spec]) -> set[str]:
    """Of the run's specs, those that these names mean: a bare name or a group means every setting."""
    found = set()
    for name in map(str, names):
        own = {
            each.info.spec for each in specs if plain_name(name) in map(plain_name, [each.info.name, *each.info.groups])
        }
        found |= own or {model.spec for model in find_model(name, [spec.info for spec in specs], "--rerun")}
    return found


@contextmanager
def _workers(settings: RunSettings) -> Iterator[Workers]:
    device = check_device_name(settings.device)
    if settings.scheduler:
        with connect(settings.scheduler) as client:
            yield ClusterWorkers(client, device, settings.timeout)
        return
    devices = find_devices(device, fault_in_a_worker)
    if devices == [CPU]:  # a GPU is asked by its worker
        check_precision(settings.given.get("precision"), CPU)
    yield LocalWorkers(devices, settings.jobs, settings.timeout)


@takes_keywords(Keywords)
def run(settings: RunSettings) -> list[Record]:
    """Compare models on datasets, and return a record for each fold. A fold that failed has its `error` set.

    The keywords are the command line's flags. `reports=None` writes no report. `datasets` may hold `Dataset`s, or be a
    dict from names to dicts, each with a `path` and its own reading flags, `splits` or `test`.
    Raises InputError, before any training, for whatever the user must put right.
    """
    folders = [store.folder_to_write(settings.results), *map(store.results_folder, settings.reuse)]
    for file in settings.plugin:
        registry.load_plugin(Path(file))
    specs = parse_specs(settings.models, settings.rules, settings.given_of(Training))
    if not specs or not settings.datasets:
        raise InputError("Name at least one dataset and one model.")
    metrics = metric_names(settings.metrics)

    with _workers(settings) as workers:
        datasets, tables = load_cohorts(settings)
        for dataset in datasets:
            for cohort in filter(None, (dataset, dataset.external)):
                say(cohort.describe(), settings.quiet)
        check_tasks(datasets, specs, settings)
        tasks = sorted({dataset.task for dataset in datasets})
        as_labelled = {spec.info.spec: spec for task in tasks for spec in distinct_under(task, specs)}
        versus = versus_spec(settings.versus, [spec.info for spec in as_labelled.values()])
        results = Results(folders[0], folders[1:], _specs_to_rerun(settings.rerun, list(as_labelled.values())))
        check_metrics_apply(datasets, metrics, settings.select_metric)
        if settings.reports is not None:
            check_writable(Path(settings.reports))
        runner = Runner(results, workers, settings.quiet)
        if settings.rules.tunes:
            records = runner.tune(plan_tuning(datasets, specs, settings))
        else:
            records = runner.train(plan(datasets, specs, settings))

    for line in own_model_warnings(records, metrics or None):
        log.warning("%s", line)
    if settings.keep_models:
        for folder in sorted({store.model_folder(folders[0], each).parent for each in records if not each.error}):
            say(f"Models, for `predict --model`: {folder}", settings.quiet)
    if settings.reports is not None:
        timings, config = store.load_timings(folders) or None, settings.config(tables)
        pages = write_report(
            records, Path(settings.reports), metrics=metrics or None, versus=versus, timings=timings, config=config
        )
        for page in pages:
            say(f"Report: {page}", settings.quiet)
    return records
