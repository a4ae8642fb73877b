"""Runs the chosen suites, and writes each result as it comes."""

import datetime
from contextlib import closing
from dataclasses import replace
from functools import partial

from benchmarks.compare import machine, places, report, results, sources
from benchmarks.compare.race import race
from benchmarks.compare.results import Result
from benchmarks.workloads import NoDataError


def run(suites, effort, path, *, folder=None, bucket=None, endpoint=None):
    """`suites` maps names to suites. Raises UnusableError for a place that the user gave."""
    started = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    for name, suite in suites.items():
        minio = f"MinIO on loopback, {'in memory' if places.in_memory() else 'on disk'}"
        open_place, label = {
            "folder": (partial(places.folder, folder), folder or "a temporary folder"),
            "minio": (partial(places.minio, delay=False), minio),
            "delayed": (partial(places.minio, delay=True), f"{minio}, 20 ms away"),
            "bucket": (partial(places.own_bucket, bucket, endpoint), bucket),
        }[suite.place]
        about = {"run": started, "machine": machine.describe(), "place": label}
        told = set()
        with closing(_suite(name, suite, open_place, effort)) as operations:
            for found in operations:
                results.append(path, [replace(result, **about) for result in found])
                _tell(found, told)


def _tell(found, told):
    """Prints the figures, and each reason once."""
    if any(result.status == "ok" for result in found):
        print(report.progress(found), flush=True)
    for result in found:
        if result.note and (key := (result.system, result.note)) not in told:
            told.add(key)
            print(f"{result.suite}, {result.system}: {result.status}: {result.note}", flush=True)


def _suite(name, suite, open_place, effort):
    def skipped(workloads, reason):
        return [
            Result(name, workload, operation, "ragzarr", status="skipped", note=str(reason))
            for workload in workloads
            for operation in suite.operations
        ]

    if reason := places.lacking(suite.place):
        yield skipped(suite.workloads, reason)
        return
    for each in suite.workloads:
        try:
            workload = sources.load(each, effort.scale)
        except NoDataError as reason:
            yield skipped([each], reason)
        else:
            with open_place() as place:
                yield from race(name, suite, workload, place, effort)
