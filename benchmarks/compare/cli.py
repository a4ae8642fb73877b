"""Measures ragzarr beside its peers, and writes results.csv, report.md and chart.svg."""

import argparse
import importlib.util
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.compare import chart, report, results
from benchmarks.compare.adapters import SYSTEMS
from benchmarks.compare.places import UnusableError
from benchmarks.compare.race import Effort
from benchmarks.compare.running import run
from benchmarks.compare.sources import REAL, SEEDED, WORKLOADS
from benchmarks.compare.suites import CORE, OPERATIONS, SUITES

FULL, QUICK = Effort(scale=1, repeats=5, seconds=0.05), Effort(scale=0.1, repeats=3, seconds=0.02)
QUICK_SUITES = ("local", "checksums")
RESULTS = Path(__file__).parents[1] / "results"
CHOICES = {"suites": SUITES, "workloads": WORKLOADS, "operations": OPERATIONS, "systems": SYSTEMS}
GROUPS = {"seeded": SEEDED, "real": REAL}
ROUTES = {"direct": "minio", "delayed": "delayed"}


def _parser():
    parser = argparse.ArgumentParser("nox -s bench --", description=__doc__)
    add = parser.add_argument
    for what, names in CHOICES.items():
        names = [*names, *(GROUPS if what == "workloads" else ())]
        add(f"--{what}", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
    add("--quick", action="store_true", help="a tenth of the rows; by default, local and seeded")
    add("--scale", type=float, help="multiplies the rows of the seeded workloads")
    add("--repeats", type=int, help=f"the most rounds for a figure (default {FULL.repeats})")
    add("--folder", help="the local suites write in a fresh folder inside this one")
    add("--bucket", metavar="URL", help="the bucket suite writes under s3://BUCKET/PREFIX/fresh")
    add("--endpoint", metavar="URL", help="the bucket's server, if it is not AWS")
    add("--out", type=Path, help="for the three files; adds to a results.csv that is there")
    add("--report", nargs="+", metavar="CSV", help="measure nothing, and report on these files")
    return parser


def _spelled_out(arguments):
    """Expands the short forms: `local [--no-zarr] [WORKLOAD ...]` and `buckets [ROUTE] [...]`."""
    match arguments:
        case ["local", *words]:
            suites = ["local"]
            systems = ["ragzarr", "floor", *([] if "--no-zarr" in words else ["zarr"])]
            operations = [*CORE, "append"]
            words = [word for word in words if word != "--no-zarr"]
        case ["buckets", *words]:
            suites = [ROUTES[word] for word in words if word in ROUTES] or ROUTES.values()
            systems, operations = ["ragzarr", "s3fs"], ["scan", "batches", "write"]
            words = [word for word in words if word not in ROUTES]
        case _:
            return arguments
    if not words or words[0].startswith("-"):
        words = ["seeded", *words]
    chosen = ["--suites", *suites, "--systems", *systems, "--operations", *operations]
    return [*chosen, "--workloads", *words]


def parse(arguments):
    return _parser().parse_args(_spelled_out(arguments))


def _effort(options):
    given = {name: getattr(options, name) for name in ("scale", "repeats")}
    given = {name: value for name, value in given.items() if value is not None}
    effort = replace(QUICK if options.quick else FULL, **given)
    if not 0.01 <= effort.scale <= 100:
        raise ValueError("--scale must be from 0.01 to 100")
    if effort.repeats < 1:
        raise ValueError("--repeats must be 1 or more")
    return effort


def chosen_suites(options):
    """The chosen suites, each cut down to what was chosen of it."""
    names = options.suites
    if not names and (options.folder or options.bucket):
        names = [*(QUICK_SUITES if options.folder else ()), *(["bucket"] if options.bucket else [])]
    names = names or (QUICK_SUITES if options.quick else [n for n in SUITES if n != "bucket"])
    if ("bucket" in names) != bool(options.bucket) or (options.endpoint and not options.bucket):
        raise ValueError("the bucket suite and --endpoint need --bucket, which needs that suite")
    suites = {}
    for name in names:
        suite = SUITES[name]
        if options.quick and not options.workloads:
            suite = replace(suite, workloads=tuple(w for w in suite.workloads if w not in REAL))
        parts = {
            what: tuple(each for each in getattr(suite, what) if _chosen(options, what, each))
            for what in ("workloads", "operations", "systems")
        }
        if all(parts.values()):
            suites[name] = replace(suite, **parts)
    if not suites:
        raise ValueError("no suite has any of those workloads, operations and systems together")
    return suites


def _chosen(options, what, name):
    given = getattr(options, what)
    return not given or any(name in GROUPS.get(word, [word]) for word in given)


def _folder(options):
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        return options.out
    RESULTS.mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("compare-%Y%m%d-%H%M%S-"), dir=RESULTS))


def _measure(options):
    suites, effort, out = chosen_suites(options), _effort(options), _folder(options)
    path = out / "results.csv"
    print(f"Figures go to {path}", flush=True)
    if path.exists():
        results.read([path])  # so that nothing is added to a file of another kind
    where = {name: getattr(options, name) for name in ("folder", "bucket", "endpoint")}
    run(suites, effort, path, **where)
    return results.read([path]), out


def _select(options):
    found = {
        key: result
        for key, result in results.read(options.report).items()
        if all(_chosen(options, what, name) for what, name in zip(CHOICES, key, strict=False))
    }
    if not found:
        raise ValueError("those files hold none of the chosen results")
    return found, _folder(options)


def _publish(found, out):
    (out / "report.md").write_text(report.markdown(found), encoding="utf-8")
    if not (points := chart.points(found)):
        print("No chart: it needs ragzarr and a peer in the local suite, on a seeded workload.")
    elif not importlib.util.find_spec("matplotlib"):
        print("No chart: matplotlib is not installed.")
    else:
        chart.draw(points, out / "chart.svg")
    print(f"\n{report.tally(found)}\n\nSee {out / 'report.md'}")


def main(arguments):
    """Returns 1 if a system failed or read wrong values. A missed target is not an error."""
    options = parse(arguments)
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that it cleans up
    try:
        found, out = _select(options) if options.report else _measure(options)
        _publish(found, out)
    except (UnusableError, ValueError, OSError) as error:
        _parser().error(str(error))
    except KeyboardInterrupt:
        print("Stopped. `--report` makes a report from what is in results.csv.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    return int(any(result.status in ("failed", "wrong") for result in found.values()))
