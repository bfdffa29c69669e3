"""Stored folds and saved models: a rerun replaces them whole or not at all, and none outlives what it describes."""

import contextlib
import errno
import itertools
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import mil_bench
from harness.support import toy_dataset, write_table
from mil_bench import InputError
from mil_bench.cli import main
from mil_bench.common.files import INCOMING
from mil_bench.prediction.saving import load_models, read_model, write_model
from mil_bench.runner.job import Outcome, execute, timed_out
from mil_bench.store import folder as store

DATA = toy_dataset(12)
TUNED = {"protocol": "tuned", "trials": 2}


class Trainer:
    """Trains in this process, each fold once, and stamps its record and its model with the present `version`."""

    def __init__(self):
        self.version, self.count, self.known = "old", 0, {}
        self.fails = lambda record: False

    def __call__(self, jobs, *_):
        for job in jobs:
            self.count += 1
            if self.fails(job.record):
                yield Outcome(job.completed(error="on purpose"))
                continue
            place = job.record.place, job.dataset.feature_names
            if place not in self.known:
                self.known[place] = execute(replace(job, keep_model=True), "cpu", 1)
            outcome = self.known[place]
            text, weights = outcome.model
            fields = json.loads(text)
            fields["training"]["version"] = self.version
            record = replace(outcome.record, notes={"version": self.version}, asked=job.record.asked)
            yield Outcome(record, model=(json.dumps(fields).encode(), weights) if job.keep_model else None)


@pytest.fixture(autouse=True)
def trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mil_bench.runner.job.warm_up", lambda: None)
    monkeypatch.setattr("torch.set_flush_denormal", lambda _: None)
    monkeypatch.setattr("mil_bench.runner.job.release_memory", lambda: None)
    monkeypatch.setattr("mil_bench.runner.job.threadpool_limits", contextlib.nullcontext)
    monkeypatch.setattr("os.fsync", lambda _: None)
    made = Trainer()
    monkeypatch.setattr("mil_bench.runner.local.run_locally", made)
    return made


def run(data=DATA, **options):
    usual = {"folds": 2, "epochs": 1, "device": "cpu", "results": "results", "reports": None, "quiet": True}
    return mil_bench.run(data, "meanmil:width=4", **usual | options)


def versions(results="results"):
    """Of each stored fold, and then of each model that `predict` would use."""
    records = mil_bench.load_results(results)
    cells = {store.model_folder(Path(results), record).parent for record in records}
    models = [model for cell in cells if cell.exists() for model in load_models(cell)]
    return [each.notes["version"] for each in records] + [each.description.training["version"] for each in models]


class Killed(BaseException):
    pass


def stopped_at(step, error, action, in_drafts=True):
    """Whether `action` got as far as this change to the file system. Once killed, it can change nothing more."""
    steps, stopped = itertools.count(), []

    def guarded(function):
        def call(*arguments, **keywords):
            if not in_drafts and not stopped and (".partial/" in str(arguments[0]) or isinstance(arguments[0], int)):
                return function(*arguments, **keywords)
            if function.__name__ == "mkdir" and os.path.isdir(arguments[0]):  # which changes nothing
                return function(*arguments, **keywords)
            now = next(steps)
            if now == step or (now > step and error is Killed):
                stopped.append(now)
                raise error(errno.ENOSPC, "on purpose")
            return function(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mkdir", "rename", "replace", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        try:
            action()
        except (error, InputError):
            return True
    return bool(stopped)


@pytest.mark.parametrize(
    ("options", "packed", "error"),
    [({}, False, Killed), ({}, True, OSError), (TUNED, True, Killed)],
    ids=["killed", "packed-full-disk", "tuned-packed-killed"],
)
def test_a_rerun_stopped_at_any_step_leaves_all_old_or_all_new(options, packed, error, trainer):
    run(keep_models=True, results="before", **options)
    if packed:
        store.pack(Path("before"))
    old, seen = versions("before"), set()
    trainer.version = "new"
    for step in itertools.count():
        shutil.rmtree("results", ignore_errors=True)
        shutil.copytree("before", "results")
        stopped = stopped_at(step, error, lambda: run(rerun="meanmil", **options), in_drafts=not options)
        found = versions()
        assert found in (old, ["new"] * len(old)), step
        if found != old or not seen:
            count = trainer.count
            assert {record.notes["version"] for record in run(keep_models=True, **options)} == {found[0]}
            assert trainer.count == count and versions() == found and not Path("results", INCOMING).exists()
        seen.add((stopped, found[0]))
        if not stopped:
            break
    assert seen == {(True, "old"), (True, "new"), (False, "new")} and len(old) == (8 if options else 4)
    assert not list(Path("results").rglob("*.partial"))


def test_a_model_written_over_another_is_one_or_the_other():
    old, new, seen = (b"old text", b"old weights"), (b"new text", b"new weights"), set()
    for step in itertools.count():
        write_model(old, Path("model"))
        assert read_model(Path("model")) == old
        if not stopped_at(step, Killed, lambda: write_model(new, Path("model"))):
            break
        seen.add(read_model(Path("model")))
    assert seen == {old, new}


@pytest.mark.parametrize("options", [{}, TUNED])
def test_a_rerun_with_a_failing_fold_replaces_nothing(options, trainer, caplog):
    run(keep_models=True, **options)
    old = versions()
    trainer.version, trainer.fails = "new", lambda record: record.fold == 1
    assert [record.error for record in run(rerun="meanmil", **options)] == [None, "on purpose"]
    assert versions() == old and "stay as they were" in caplog.text
    trainer.fails = lambda record: False
    run(rerun="meanmil", **options)
    assert versions() == ["new"] * len(old)
    assert not [*Path().rglob("*.failed.json"), *Path().rglob("*.partial")]


def test_a_failed_timing_leaves_the_stored_one(trainer):
    command = ["time", "--datasets", str(write_table(Path("toy.csv"), DATA)), "--models", "meanmil", "--device", "cpu"]
    command += ["--bag-sizes", "none"]
    assert main(command) == 0
    stored = store.load_timings("results/local")
    trainer.fails = lambda record: True
    assert main(command) == 1 and store.load_timings("results/local") == stored != []


def test_a_search_after_a_rerun_draws_on_no_old_trial(trainer):
    run(protocol="tuned", trials=3)
    trainer.version = "new"
    run(rerun="meanmil", **TUNED)
    assert {store.read(path).notes["version"] for path in Path("results/trial").rglob("*.json")} == {"new"}


def test_a_trial_that_ran_out_of_time_fails_its_fold_and_does_not_just_lose(trainer, monkeypatch):
    def impatient(jobs, devices, workers, timeout):
        for job in jobs:
            yield from [timed_out(job, timeout)] if timeout and "lr" in job.record.overrides else trainer([job])

    monkeypatch.setattr("mil_bench.runner.local.run_locally", impatient)
    errors = {record.error for record in run(timeout=9, **TUNED)}
    assert errors == {"a trial failed, as it was stopped by --timeout after 9 s"}
    assert [record.tuning.errors for record in run(**TUNED)] == [[None, None]] * 2


def test_a_rerun_of_some_repeats_is_refused(trainer):
    run(repeats=3)
    with pytest.raises(InputError, match="Add --repeats 3"):
        run(rerun="meanmil")
    assert trainer.count == 6


def test_models_on_another_disk_are_replaced(trainer, monkeypatch):
    def within_a_disk(source, target, move=os.replace):
        if INCOMING in Path(source).parts:
            raise OSError(errno.EXDEV, "another disk")
        move(source, target)

    run(keep_models=True)
    trainer.version = "new"
    monkeypatch.setattr(os, "replace", within_a_disk)
    run(rerun="meanmil")
    assert versions() == ["new"] * 4 and not Path("results", INCOMING).exists()


@pytest.mark.parametrize("options", [{"keep_models": True}, {}, {"keep_models": True, **TUNED}])
def test_saved_models_follow_a_corrected_header(options, trainer):
    table = pd.read_csv(write_table(Path("toy.csv"), DATA))
    table.rename(columns={"f0": "f1", "f1": "f0"}).to_csv("toy.csv", index=False)
    run("toy.csv", **options | {"keep_models": True, "repeats": 2})
    table.to_csv("toy.csv", index=False)
    count = trainer.count
    record = run("toy.csv", **options)[0]
    assert trainer.count == count
    run("toy.csv", **options | {"keep_models": True, "repeats": 2, "results": "fresh"})
    for results in ("results", "fresh"):
        cell = store.model_folder(Path(results), record).parent
        assert main(["predict", "--model", str(cell), "--datasets", "toy.csv", "--output", f"{results}.csv"]) == 0
    assert Path("results.csv").read_text() == Path("fresh.csv").read_text()


@pytest.mark.parametrize("keep_models", [False, True])
def test_a_saved_model_is_not_paired_with_a_fold_from_elsewhere(keep_models, trainer):
    run(keep_models=True)
    shutil.rmtree("results/fair")
    trainer.version = "other"
    run(results="other")
    trainer.version = "new"
    run(reuse="other", keep_models=keep_models)
    assert versions() == ["new"] * 4


def test_a_damaged_model_is_trained_again(trainer):
    record = run(keep_models=True)[0]
    (store.model_folder(Path("results"), record) / "weights.safetensors").write_bytes(b"cut")
    run(keep_models=True)
    assert trainer.count == 3 and len(versions()) == 4


@pytest.mark.parametrize("source", ["loose", "packed", "reused"])
def test_a_reused_fold_is_stored_with_what_the_present_run_says_of_its_data(source, trainer):
    grouped = replace(DATA, groups=tuple(f"p{name}" for name in DATA.ids), group_column="slide", domain="image")
    run(grouped, results="other" if source == "reused" else "results")
    if source == "packed":
        store.pack(Path("results"))
    records = run(replace(grouped, group_column="patient", domain="own"), reuse=["other"] * (source == "reused"))
    assert trainer.count == 2 and mil_bench.load_results("results") == records
    assert {(record.design["grouped_by"], record.dataset.domain) for record in records} == {("patient", "own")}
