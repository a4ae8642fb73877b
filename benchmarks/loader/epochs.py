"""Samples a second over a shuffled epoch, on local disk and on MinIO with 20 ms added."""

import importlib
import multiprocessing
import os
import shutil
import signal
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from multiprocessing import resource_tracker
from pathlib import Path

import ragzarr as rz
from benchmarks import workloads
from benchmarks.loader import rivals
from benchmarks.timing import race, report
from tests.support import servers
from tests.support.delay import delayed

FOLDER = Path(__file__).resolve().parents[1] / "results" / "loader"
REPEATS = 3
# An epoch that is still going after so many seconds is judged by its rate so far.
LOCAL_SECONDS, BUCKET_SECONDS = 1, 2.5


def entrants():
    for rival in rivals.PEERS:
        if not rivals.installed(rival):
            print(f"{rival.name} is left out: the module {rival.module} is not installed.")
    found = [*rivals.OURS, *filter(rivals.installed, rivals.PEERS)]
    for rival in found:
        importlib.import_module(rival.module)  # outside the clock
    return found


def stored(name, rival):
    """The workload in the rival's format. It is kept for later runs."""
    folder = FOLDER / name / rival.stored_as
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        rival.write(str(draft), workloads.load(name))
        draft.rename(folder)
    return folder


def prepare(names):
    for rival in entrants():
        for name in names:
            stored(name, rival)


def _rate(epoch, limit):
    count, started = 0, time.perf_counter()
    with closing(epoch()) as sizes:
        for size in sizes:
            count += size
            seconds = time.perf_counter() - started
            if seconds > limit:
                break
    return count / seconds


def _apart(measure, rival, url, options, settings):
    """`measure(epoch)` in a process group of its own, as peers leave threads and workers behind."""
    context = multiprocessing.get_context("fork")
    answers, answer = context.Pipe(duplex=False)

    def end_with_parent():
        multiprocessing.parent_process().join()
        os.killpg(os.getpid(), signal.SIGKILL)

    def child(scratch):
        os.setpgid(0, 0)
        threading.Thread(target=end_with_parent, daemon=True).start()
        tempfile.tempdir = scratch
        with rival.open(url, options, **settings) as epoch:
            answer.send(measure(epoch))
            time.sleep(60)

    resource_tracker.ensure_running()  # here, so that it lives to free their shared memory
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        process = context.Process(target=child, args=(scratch,))
        process.start()
        answer.close()
        try:
            return answers.recv()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()


def _show(title, rates, judged, at_least):
    print(title)
    for name, (rate, settings) in rates.items():
        print(f"  {name:20} {rate:12,.0f} samples/s  {settings or ''}")
    peers = [rates[rival.name][0] for rival in rivals.PEERS if rival.name in rates]
    for rival in rivals.OURS if peers else ():
        target = at_least if rival is judged else None
        report(f"  {rival.name} / best peer", rates[rival.name][0] / max(peers), at_least=target)


def local(names):
    """Warm: the files are in the page cache, and the workers are already running."""

    def warm(epoch):
        _rate(epoch, 0.3)
        rates, until = [], time.perf_counter() + LOCAL_SECONDS
        while time.perf_counter() < until:
            rates.append(_rate(epoch, LOCAL_SECONDS))
        return statistics.median(rates)

    def measure(rival, folder, settings):
        return _apart(warm, rival, str(folder), None, settings), settings

    everyone = entrants()
    for name in names:
        rates = {}
        for rival in everyone:
            tries = [measure(rival, stored(name, rival), each) for each in rival.settings(False)]
            rates[rival.name] = max(tries, key=lambda each: each[0])
        _show(f"{name}, local disk", rates, rivals.OURS[0], 2)


@contextmanager
def _bucket():
    """Gives a function that uploads a folder and returns its URL, and the delayed options."""
    with servers.minio() as direct, delayed(direct) as options:
        client, done = servers.s3_client(direct["endpoint_url"]), set()

        def upload(folder):
            prefix = folder.relative_to(FOLDER).as_posix()

            def put(path):
                key = f"{prefix}/{path.relative_to(folder).as_posix()}"
                client.put_object(Bucket=servers.BUCKET, Key=key, Body=path.read_bytes())

            def needed(path):
                with suppress(ValueError):
                    return path.suffix != ".npy" or int(path.stem) < rivals.NPY_ON_BUCKET
                return True

            if prefix not in done:
                done.add(prefix)
                with ThreadPoolExecutor(4) as pool:
                    list(pool.map(put, filter(Path.is_file, filter(needed, folder.rglob("*")))))
            return f"s3://{servers.BUCKET}/{prefix}"

        yield upload, options


def minio(names):
    """Cold: each try opens the dataset anew with an empty cache, and then the clock starts."""

    def measure(rival, url, settings):
        return _apart(lambda epoch: _rate(epoch, BUCKET_SECONDS), rival, url, options, settings)

    everyone = entrants()
    with _bucket() as (upload, options):
        for name in names:
            rates = {}
            for rival in everyone:
                url = upload(stored(name, rival))
                tries = [(measure(rival, url, each), each) for each in rival.settings(True)]
                rate, best = max(tries, key=lambda each: each[0])
                # One that is cut short is steady, and not worth the time to repeat.
                again = (
                    REPEATS - 1
                    if rate * BUCKET_SECONDS > len(rz.open(stored(name, everyone[0])))
                    else 0
                )
                more = [measure(rival, url, best) for _ in range(again)]
                rates[rival.name] = statistics.median([rate, *more]), best
            _show(f"{name}, MinIO with 20 ms", rates, rivals.OURS[1], 1)


def scan(names):
    """A windowed epoch against the faster of two plain scans, each on a new handle."""
    with _bucket() as (upload, options):
        for name in names:
            url, handle = upload(stored(name, rivals.OURS[0])), []

            def before(_, url=url, handle=handle):
                handle[:] = [rz.open(url, storage_options=options)]

            def drain(items):
                return sum(1 for _ in items)

            calls = {
                "all at once": lambda handle=handle: handle[0]["x", :],
                "iteration": lambda handle=handle: drain(handle[0]["x"]),
                **{
                    window: lambda handle=handle, window=window: drain(
                        rz.Loader(handle[0], rivals.BATCH, window=window, even="exact")
                    )
                    for window in (2, 4)
                },
            }
            times = race(calls, REPEATS, before)
            fastest = min(times["all at once"], times["iteration"])
            detail = ", ".join(f"{each}: {seconds:.2f} s" for each, seconds in times.items())
            for window in 2, 4:
                what = f"{name}: window={window} / plain scan, on MinIO"
                report(what, fastest / times[window], at_least=0.8, detail=detail)
