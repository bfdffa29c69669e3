"""Processes that start at once, as forks of a server that has imported torch and the harness but has run nothing."""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import sys
import tempfile
from pathlib import Path

from mil_bench.runner.process import ProcessPoolExecutor

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["mil_bench.runner.job", "torch._dynamo", "sklearn.cluster"])


def _take_environment(environment):
    os.environ.clear()
    os.environ.update(environment)


def fork_workers(monkeypatch):
    """For a run in this process. Its workers are then the server's children, so they do not follow their parent."""
    usual = ProcessPoolExecutor.__init__

    def start(pool, size, **_):
        usual(pool, size, context=_SERVER, initializer=_take_environment, initargs=(dict(os.environ),))

    monkeypatch.setattr(ProcessPoolExecutor, "__init__", start)


def _python(words, folder, environment, output):
    _take_environment(environment)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    if "--nanny" in words:  # it gets a server of its own for its workers, before Dask would start one without torch
        os.environ["DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD"] = "forkserver"
        multiprocessing.forkserver.ensure_running()
    how, program, *sys.argv[1:] = words
    if how == "-m":
        runpy.run_module(program, run_name="__main__")
    else:
        exec(program, vars(sys.modules["__main__"]))


class Forked:
    """`python -m MODULE ...` or `python -c CODE ...`, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, words, folder, env=None):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115  # it goes with this object
        arguments = list(map(str, words)), folder, {**os.environ, **(env or {})}, self._output.name
        self._process = _SERVER.Process(target=_python, args=arguments)
        self._process.start()
        self.pid = self._process.pid
        self.kill = self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def communicate(self, timeout):
        self._process.join(timeout)
        assert self.returncode is not None, "gave up waiting"
        return Path(self._output.name).read_text(), None
