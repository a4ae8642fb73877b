"""What every scheduler promises. A subclass supplies the fixture `runner`, with two workers."""

import itertools
import os
import signal
import threading
import time

import numpy as np
import pytest

from ragzarr.errors import ArgumentError, WorkerError


class AnyRunner:
    def test_a_closure_gives_results_in_order_despite_a_slow_task(self, runner):
        offset = 100
        slow_start = lambda i: time.sleep(0.1 * (i == 0)) or i + offset  # noqa: E731
        assert list(runner.map(slow_start, range(9))) == list(range(100, 109))
        assert list(runner.map(slow_start, [])) == []

    def test_values_arrive_as_they_were_sent(self, runner):
        items = [(len, "abc"), np.arange(3)]
        pair, array = runner.map(lambda item: item, items)
        assert pair == (len, "abc")
        assert array.flags.writeable

    def test_an_endless_source_is_drawn_in_bounded_waves(self, runner):
        source = itertools.count()
        results = runner.map(lambda i: -i, source)
        assert list(itertools.islice(results, 5)) == [0, -1, -2, -3, -4]
        results.close()
        assert next(source) <= 5 + 2 * runner.workers

    def test_at_once_narrows_the_wave(self, runner):
        source = itertools.count()
        assert next(runner.map(str, source, at_once=1)) == "0"
        assert next(source) == 1

    def test_an_error_arrives_in_its_turn_with_no_task_left_running(self, runner, tmp_path):
        def task(i):
            if i == 25:
                time.sleep(0.05)
                raise KeyError(i)
            (tmp_path / f"{i}.began").touch()
            time.sleep(0.2 * (i == 26))
            (tmp_path / f"{i}.ended").touch()
            return i

        results = runner.map(task, range(40))
        assert list(itertools.islice(results, 25)) == list(range(25))
        with pytest.raises(KeyError, match="25"):
            next(results)
        began, ended = ({p.stem for p in tmp_path.glob(f"*.{end}")} for end in ("began", "ended"))
        assert began == ended
        assert "39" not in began


class RemoteRunner(AnyRunner):
    def test_tasks_run_in_other_processes(self, runner):
        assert os.getpid() not in set(runner.map(lambda _: os.getpid(), range(4)))

    def test_a_killed_workers_task_runs_again(self, runner, tmp_path):
        def task(i):
            if i == 3 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return i

        assert list(runner.map(task, range(8))) == list(range(8))
        assert (tmp_path / "killed").exists()

    def test_an_error_carries_the_workers_traceback(self, runner):
        def invert(i):
            return 1 / i

        with pytest.raises(ZeroDivisionError) as caught:
            list(runner.map(invert, [0]))
        assert "in invert" in str(caught.value.__cause__)

    def test_an_error_that_does_not_pickle_keeps_its_text(self, runner):
        class Odd(Exception):
            def __init__(self, a, b):
                super().__init__(f"{a} and {b}")

        def task(i):
            raise Odd(i, 2)

        with pytest.raises(WorkerError, match="Odd: 1 and 2"):
            list(runner.map(task, [1]))

    def test_a_task_that_does_not_pickle_is_refused(self, runner):
        lock = threading.Lock()
        with pytest.raises(ArgumentError, match="cannot be sent.*lock"):
            list(runner.map(lambda _: lock.locked(), [1]))

    @pytest.mark.parametrize("url", ["memory://a", "simplecache::memory://a"])
    def test_memory_is_refused(self, runner, url):
        with pytest.raises(ArgumentError, match="only in this process"):
            runner.require_shared(url)

    def test_a_shared_folder_is_accepted_and_left_clean(self, runner, tmp_path):
        runner.require_shared(tmp_path / "not" / "yet")
        runner.require_shared(f"file://{tmp_path}", writable=False)
        assert list(tmp_path.iterdir()) == []

    def test_a_task_that_always_kills_its_worker_is_an_error(self, runner):
        with pytest.raises(WorkerError, match="died each time"):
            list(runner.map(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0]))
