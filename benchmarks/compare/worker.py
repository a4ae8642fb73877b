"""A process for each system, so that none inherits another's heap, threads or settings.

Requests and answers are pickles on the child's standard input and output.
"""

import contextlib
import functools
import importlib.metadata
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import restore_environment
from benchmarks.compare import machine, sources
from benchmarks.compare.checks import WrongValuesError
from benchmarks.compare.trial import Trial


class NoFigureError(Exception):
    """Its arguments are a status ("skipped", "failed" or "wrong") and the reason."""


def version(system):
    try:
        found = [importlib.metadata.version(package) for package in system.packages]
    except importlib.metadata.PackageNotFoundError as error:
        raise NoFigureError("skipped", f"{error.name} is not installed") from None
    return f"{system.packages[0]} {found[0]}"


@functools.cache
def _without_network():
    for flags in ("-n", "-rn") if shutil.which("unshare") else ():
        if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode == 0:
            return ["unshare", flags]
    raise NoFigureError("skipped", "it runs only under `unshare -n`, which is not possible here")


class Worker:
    def __init__(self, system, cores=None):
        self.version = version(system)
        threads = {"RAGZARR_THREADS": str(cores)} if cores else {}
        self.process = subprocess.Popen(
            [*(_without_network() if system.offline else []), sys.executable, "-m", __spec__.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env=os.environ | machine.ALLOCATOR | threads,
        )
        if cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self.process.pid, sorted(os.sched_getaffinity(0))[:cores])

    def send(self, *request):
        with contextlib.suppress(BrokenPipeError):  # `receive` reports it
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()

    def receive(self):
        try:
            status, value = pickle.load(self.process.stdout)
        except EOFError:
            status, value = "failed", f"its process ended with code {self.process.wait()}"
        if status != "ok":
            raise NoFigureError(status, value)
        return value

    def close(self):
        self.process.kill()
        self.process.communicate()


def _serve():
    restore_environment()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints stays out of the answers

    def answer(call, *arguments):
        try:
            result = "ok", call(*arguments)
        except machine.UnsupportedError as error:
            result = "skipped", str(error)
        except ModuleNotFoundError as error:
            result = "skipped", f"{error.name} is not installed"
        except WrongValuesError as error:
            result = "wrong", str(error)
        except Exception as error:  # noqa: BLE001 (a peer's failure must not end the run)
            result = "failed", f"{type(error).__name__}: {error}"
        pickle.dump(result, answers)
        answers.flush()

    def start(system, source, place, name, settings):
        nonlocal trial
        trial = Trial(system.load(), sources.restore(*source), place, name, **settings)
        return len(trial.samples)

    trial = None
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        answer(start, *pickle.load(sys.stdin.buffer))
        while trial:
            answer(trial.measure, *pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    _serve()
