"""Real processes, killed, interrupted, starved and raced. The same command must then end as an undisturbed one."""

import io
import logging
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout, suppress

import psutil
import pytest

from harness.forking import Forked
from harness.support import ROOT, TOY_MODELS, finish, is_running, outcomes, start, toy_dataset, wait_until, write_table
from mil_bench import load_results, registry
from mil_bench.cli import main


class Run:
    """Eight folds of a toy model, in a folder of their own."""

    def __init__(self, folder):
        self.folder, self.results, self.processes = folder, folder / "results/local", []
        table = write_table(folder / "toy.csv", toy_dataset(32))
        self.arguments = ["--datasets", table, "--plugin", TOY_MODELS, "--models", "toy", "--folds", 8, "--epochs", 3]

    def start(self, *more, jobs=1, report=False):
        arguments = [*self.arguments, "--device", "cpu", "--jobs", jobs, *more]
        forked = "--scheduler" in more  # otherwise, how the run starts its own workers is part of the test
        self.processes.append(start(arguments, self.folder, {"TOY_FOLDER": str(self.folder)}, report, forked))
        return self.processes[-1]

    def here(self, *more, jobs=1):
        """The status and output of the command in this process, which saves starting one."""
        output = io.StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(output):
            patch.chdir(self.folder)
            patch.setenv("TOY_FOLDER", str(self.folder))
            patch.setattr("mil_bench.runner.run.write_report", lambda *_, **__: [])
            patch.setattr(logging.root, "handlers", [logging.StreamHandler(output)])
            registry.list_models()
            patch.setattr(registry.names, "entries", dict(registry.names.entries))
            status = main(list(map(str, [*self.arguments, "--device", "cpu", "--jobs", jobs, *more])))
        return status, output.getvalue()

    def start_and_hold(self, *more, jobs=2):
        """Returns when three folds are stored and the workers are inside the next."""
        (self.folder / "hold").touch()
        process = self.start(*more, jobs=jobs)
        wait_until(lambda: process.poll() is not None or (len(self.started()) == 3 + jobs and len(self.files()) >= 2))
        assert process.poll() is None, finish(process)
        return process

    def started(self):
        path = self.folder / "started"
        return list(map(int, path.read_text().split())) if path.exists() else []

    def files(self):
        return {path: path.read_bytes() for path in self.results.rglob("*.json")}

    def complete(self, expected):
        """Run the command again: it keeps what is stored, does only the rest, and ends with the expected scores."""
        (self.folder / "hold").unlink(missing_ok=True)
        stored, before = self.files(), len(self.started())
        status, output = self.here()
        assert status == 0 and "damaged" not in output, output
        assert stored.items() <= self.files().items()
        assert len(self.started()) - before == 8 - len(stored)
        assert outcomes(load_results(self.results)) == expected


@pytest.fixture
def run(tmp_path):
    made = Run(tmp_path)
    yield made
    for process in made.processes:
        children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        for each in (process, *children):
            with suppress(psutil.NoSuchProcess):
                each.kill()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("undisturbed"))
    status, output = run.here()
    assert status == 0, output
    return outcomes(load_results(run.results))


@pytest.mark.parametrize("how", ["kill -9", "Ctrl-C"])
def test_a_stopped_run_leaves_no_worker_and_goes_on(how, run, undisturbed):
    process = run.start_and_hold()
    children = psutil.Process(process.pid).children(recursive=True)
    assert set(run.started()) <= {child.pid for child in children}
    if how == "kill -9":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
    status, output = finish(process)
    wait_until(lambda: not any(map(is_running, children)), 30)
    assert how == "kill -9" or (status == 130 and "Interrupted" in output and "Traceback" not in output), output
    assert len(run.files()) >= 2
    run.complete(undisturbed)


def test_a_killed_rerun_loses_no_fold_and_no_model(run):
    def stored():
        return {path: path.read_bytes() for path in run.results.glob("[!.]*/**/*") if path.is_file()}

    assert run.here("--keep-models")[0] == 0
    before, records = stored(), load_results(run.results)
    (run.folder / "started").unlink()
    (run.folder / "hold").touch()
    process = run.start("--rerun", "toy")
    wait_until(lambda: len(run.started()) == 4)
    process.kill()
    finish(process)
    assert len(before) == 24 and stored() == before and load_results(run.results) == records


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file(tmp_path):
    (tmp_path / "record.json").write_text("old")
    code = (
        "import os, sys, pathlib; from mil_bench.common.files import write_whole\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "write_whole(pathlib.Path(sys.argv[1]), b'new')"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "record.json"], cwd=ROOT).returncode == -9
    assert [path.read_text() for path in tmp_path.glob("*.json")] == ["old"]


def test_a_fold_whose_worker_dies_is_tried_again(run, undisturbed, forked_workers):
    (run.folder / "die").touch()
    status, output = run.here()
    assert status == 0 and "A worker died" in output, output
    assert outcomes(load_results(run.results)) == undisturbed


def test_a_worker_that_has_grown_is_replaced_without_a_word(run, undisturbed):
    (run.folder / "leak").touch()
    status, output = finish(run.start())
    assert status == 0 and "worker" not in output.lower(), output
    assert (len(run.started()), len(set(run.started()))) == (8, 2)
    assert outcomes(load_results(run.results)) == undisturbed


def test_a_fold_that_always_kills_its_worker_fails_alone(run, forked_workers):
    status, output = run.here("--models", "faulty:fault=killed", "--folds", 2, jobs=2)
    assert status == 1 and "Traceback (" not in output, output
    errors = [(record.model.name, (record.error or "")[:21]) for record in load_results(run.results)]
    assert errors == [("faulty", "its worker died twice")] * 2 + [("toy", "")] * 2


def errors_of(run):
    return [(record.model.name, record.error) for record in load_results(run.results)]


AFTER_HANGING = [("faulty", "it was stopped by --timeout after 3 s")] * 2 + [("toy", None)] * 2


def test_a_fold_that_hangs_is_named_once_stopped_and_tried_again(run, monkeypatch, caplog, own_registry, real_workers):
    """A healthy fold waits behind one that hangs, and then for a new worker. Neither counts against it."""
    monkeypatch.chdir(run.folder)
    monkeypatch.setattr("mil_bench.runner.progress.OVERDUE_SECONDS", 1)
    monkeypatch.setattr("mil_bench.runner.progress.OVERDUE_FACTOR", 0)
    monkeypatch.setenv("TOY_FOLDER", str(run.folder))
    (run.folder / "limit.toml").write_text("timeout = 3")
    command = list(map(str, [*run.arguments, "--models", "faulty:fault=hang", "--folds", 2, "--jobs", 1]))
    assert main([*command, "--device", "cpu", "--config", "limit.toml"]) == 1 and errors_of(run) == AFTER_HANGING
    named = "toy faulty:fault=hang repeat 0 fold 1 is still running"
    assert caplog.text.count(named) == (run.results / "run.log").read_text().count(named) == 1
    assert len(set(run.started())) == 2 and not any(map(psutil.pid_exists, run.started()))

    again = []
    monkeypatch.setattr("mil_bench.runner.local.run_locally", lambda jobs, *_: again.extend(jobs) or (_ for _ in ()))
    main([*command, "--device", "cpu"])
    assert [job.record.model.name for job in again] == ["faulty"] * 2


def test_a_worker_whose_device_broke_is_replaced(run, undisturbed, forked_workers):
    (run.folder / "poison").touch()
    status, output = run.here()
    assert status == 1 and "failed in 1 of its folds" in output and "illegal memory access" in output, output
    assert len(set(run.started())) == 2
    assert sum(own == undisturbed[fold] for fold, own in outcomes(load_results(run.results)).items()) == 7


def test_a_fold_that_runs_out_of_device_memory_is_tried_alone_and_once(run, undisturbed, forked_workers):
    (run.folder / "crowded").touch()
    status, output = run.here()
    assert status == 0 and "2 of the folds ran out" in output, output
    assert len(set(run.started()[:8])) == 1 and len(set(run.started())) == 3  # the others' worker has ended by then
    assert outcomes(load_results(run.results)) == undisturbed
    status, output = run.here("--models", "faulty:fault=gpu-memory", "--folds", 2, "--results", "other")
    assert status == 1 and output.count("Trying each alone") == 1 and "failed in 2 of its folds" in output, output


def test_a_full_disk_stops_the_run_and_damages_nothing(run, undisturbed):
    process = run.start_and_hold(jobs=1)
    wait_until(lambda: len(run.files()) == 3)
    stored = run.files()
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (200, 200))  # from now on, a write fails part of the way
    (run.folder / "hold").unlink()
    status, output = finish(process)
    assert status == 1 and "File too large" in output and "Traceback" not in output, output
    assert run.files() == stored and not list(run.results.rglob("*.partial"))
    run.complete(undisturbed)


def test_two_runs_share_one_folder(run, undisturbed):
    (run.folder / "hold").touch()
    processes = [run.start(report=True), run.start(report=True)]
    wait_until(lambda: len(set(run.started())) == 2 or any(process.poll() is not None for process in processes))
    (run.folder / "hold").unlink()
    for status, output in map(finish, processes):
        assert status == 0 and "damaged" not in output, output
    assert len(run.files()) == 8 and outcomes(load_results(run.results)) == undisturbed


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_cluster(run, folder, workers, *flags):
    """A scheduler and its workers on loopback, in a folder that holds none of the run's files."""
    port = free_port()
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    worker = ["distributed.cli.dask_worker", address, "--nthreads", "1", *flags, *local]
    environment = {"PYTHONPATH": str(ROOT), "TOY_FOLDER": str(run.folder)}
    commands = [["distributed.cli.dask_scheduler", "--port", str(port), *local], *[worker] * workers]
    processes = [Forked(["-m", *command], folder, environment) for command in commands]
    run.processes += processes
    from distributed import Client

    with Client(address, timeout=120, set_as_default=False) as client:
        client.wait_for_workers(workers, timeout=120)
    return address, {process.pid: process for process in processes[1:]}


@pytest.fixture
def cluster(run, tmp_path_factory):
    return start_cluster(run, tmp_path_factory.mktemp("cluster"), 2, "--no-nanny")


def test_a_cluster_blames_only_the_fold_that_kills_and_outlasts_one_that_hangs(
    run, tmp_path_factory, monkeypatch, caplog, own_registry
):
    """One worker has every fold queued on it, and Dask gives up on all of them when it dies."""
    monkeypatch.chdir(run.folder)
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    monkeypatch.setattr("mil_bench.runner.cluster.DEATHS", 1)
    address, _ = start_cluster(run, tmp_path_factory.mktemp("cluster"), 1, "--nanny")
    command = [*run.arguments, "--folds", 2, "--device", "cpu", "--scheduler", address]
    assert main(list(map(str, [*command, "--models", "faulty:fault=killed"]))) == 1
    blamed = ("faulty", "it killed every worker that tried it, perhaps by running out of memory")
    assert errors_of(run) == [blamed] * 2 + [("toy", None)] * 2

    shutil.rmtree(run.results)
    monkeypatch.setattr("mil_bench.runner.progress.OVERDUE_SECONDS", 1)
    monkeypatch.setattr("mil_bench.runner.progress.OVERDUE_FACTOR", 0)
    assert (
        main(list(map(str, [*command, "--models", "faulty:fault=hang", "--timeout", 3]))) == 1
        and errors_of(run) == AFTER_HANGING
    )
    assert caplog.text.count("faulty:fault=hang repeat 0 fold 1 is still running") == 1


def test_a_cluster_gives_local_scores_even_when_a_worker_is_killed(run, cluster, undisturbed):
    address, workers = cluster
    process = run.start_and_hold("--scheduler", address)
    assert set(run.started()) == set(workers)
    workers[run.started()[-1]].kill()
    (run.folder / "toy.csv").unlink()  # the data must come from the run, also for the folds that are done again
    (run.folder / "hold").unlink()
    status, output = finish(process)
    assert status == 0, output
    assert outcomes(load_results(run.results)) == undisturbed


def test_a_tuned_run_on_a_cluster_resumes_and_gives_local_scores(run, cluster):
    flags = ("--protocol", "tuned", "--trials", 2, "--folds", 3)
    process = run.start_and_hold(*flags, "--scheduler", cluster[0])
    process.kill()
    (run.folder / "hold").unlink()
    status, output = run.here(*flags, "--scheduler", cluster[0])
    assert status == 0 and "9 fits of their trials: 0 already" not in output and "9 fits" in output, output
    assert run.here(*flags, "--results", "local")[0] == 0
    tuned = [[r for r in load_results(folder) if r.tuning] for folder in (run.results, run.folder / "local")]
    assert len(tuned[0]) == 3 and outcomes(tuned[0]) == outcomes(tuned[1])


def test_a_cluster_drops_a_worker_whose_device_broke_and_says_when_none_is_left(
    run, cluster, monkeypatch, capfd, caplog, own_registry
):
    address, workers = cluster
    (run.folder / "poison").touch()
    status, output = run.here("--scheduler", address)
    assert status == 1 and "failed in 1 of its folds" in output, output
    (survivor,) = [process for process in workers.values() if process.poll() is None]

    monkeypatch.chdir(run.folder)
    monkeypatch.setattr("mil_bench.runner.cluster.PATIENCE_SECONDS", 3)
    (run.folder / "hold").touch()
    before = len(run.started())
    killer = threading.Thread(target=lambda: (wait_until(lambda: len(run.started()) > before), survivor.kill()))
    killer.start()
    assert main([*map(str, run.arguments), "--scheduler", address, "--seed", "1"]) == 1
    killer.join()
    assert "has lost its last worker" in caplog.text and "has had no worker" in capfd.readouterr().err


def test_an_unreachable_scheduler_is_a_clear_error(capsys, monkeypatch):
    monkeypatch.setattr("mil_bench.runner.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert main(["--scheduler", f"tcp://127.0.0.1:{closed.getsockname()[1]}"]) == 2
    assert "No Dask scheduler answers at tcp://127.0.0.1" in capsys.readouterr().err
