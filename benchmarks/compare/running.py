"""Runs the chosen suites, and writes each result as it comes."""

import datetime
from dataclasses import replace

from benchmarks.compare import machine, places, report, results, sources
from benchmarks.compare.race import race
from benchmarks.compare.results import Result
from benchmarks.workloads import NoDataError


def run(suites, effort, path, *, folder=None, bucket=None, endpoint=None):
    """`suites` maps names to suites. Raises UnusableError for a place that the user gave."""
    started = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    for name, suite in suites.items():
        opened, label = {
            "folder": (places.folder(folder), folder or "a temporary folder"),
            "minio": (places.minio(delay=False), "MinIO on loopback"),
            "delayed": (places.minio(delay=True), "MinIO on loopback, 20 ms away"),
            "bucket": (places.own_bucket(bucket, endpoint), bucket),
        }[suite.place]
        about = {"run": started, "machine": machine.describe(), "place": label}
        told = set()
        for found in _suite(name, suite, opened, effort):
            results.append(path, [replace(result, **about) for result in found])
            if any(result.status == "ok" for result in found):
                print(report.progress(found), flush=True)
            for result in found:
                if result.note and (key := (result.system, result.note)) not in told:
                    told.add(key)
                    print(f"{name}, {result.system}: {result.status}: {result.note}", flush=True)


def _suite(name, suite, opened, effort):
    def skipped(workloads, reason):
        return [
            Result(name, workload, operation, "ragzarr", status="skipped", note=str(reason))
            for workload in workloads
            for operation in suite.operations
        ]

    if reason := places.lacking(suite.place):
        yield skipped(suite.workloads, reason)
        return
    with opened as place:
        for each in suite.workloads:
            try:
                workload = sources.load(each, effort.scale)
            except NoDataError as reason:
                yield skipped([each], reason)
            else:
                yield from race(name, suite, workload, place, effort)
