"""Run each case in each engine, in shuffled order, and exit with 1 if a target is missed."""

import contextlib
import csv
import dataclasses
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import psutil

from benchmarks.rechunk import cases, report
from benchmarks.rechunk.trial import engines
from ragzarr._sizes import parse_size

ROOT = Path(__file__).parents[2]


def measure(case, engine, folder):
    cases.remove(case.target_path(folder))
    cases.warm(case, folder)
    arguments = engine, json.dumps(dataclasses.asdict(case)), folder
    command = [sys.executable, "-m", "benchmarks.rechunk.trial", *arguments]
    trace = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as child:
        idle, start = int(child.stdout.readline() or 0), time.perf_counter()
        process = psutil.Process(child.pid)
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                trace.append((time.perf_counter() - start, process.memory_info().rss - idle))
            time.sleep(0.02)
        if child.returncode:
            raise click.ClickException(f"{engine} failed on {case.name}.")
        result = json.loads(child.stdout.read())
    trace = [(round(t, 3), n) for t, n in trace if t <= result["seconds"]]
    verified = cases.check(case, folder)
    cases.remove(case.target_path(folder))
    return {
        "case": case.name,
        "engine": engine,
        **{k: str(v) for k, v in dataclasses.asdict(case).items() if k != "name"},
        "max_mem": parse_size(case.max_mem, "max_mem"),
        "strategy": result["strategy"],
        "seconds": round(result["seconds"], 3),
        "peak": max([result["peak"] - idle, *(n for _, n in trace)]),
        "verified": verified,
        "trace": trace,
    }


def write_csv(rows, path):
    def cell(value):  # a spreadsheet would run a name that starts like a formula
        risky = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
        return f"'{value}" if risky else value

    columns = [column for column in rows[0] if column != "trace"]
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *([cell(row[c]) for c in columns] for row in rows)])


@click.command(help=__doc__)
@click.option("--cases", "path", type=click.Path(exists=True), help="A JSON list of cases.")
@click.option("--only", multiple=True, help="Run only the case of this name.")
@click.option("--repeats", default=3, type=click.IntRange(min=1), show_default=True)
@click.option("--seed", default=0, help="Of the order of the runs.")
@click.option("--data", type=click.Path(), help="Keep the inputs here.  [default: nowhere]")
@click.option("--out", type=click.Path(path_type=Path), default=ROOT / "benchmarks" / "results")
@click.option("--resume", is_flag=True, help="Keep the runs in --out, and do only the rest.")
def main(path, only, repeats, seed, data, out, resume):
    known = cases.load(path) if path else cases.CASES
    if unknown := set(only) - {case.name for case in known}:
        raise click.BadParameter(f"no case is named {', '.join(sorted(unknown))}")
    chosen = [case for case in known if case.name in only or not only]
    runs = [
        (case, engine, n) for case in chosen for engine in engines(case) for n in range(repeats)
    ]
    random.Random(seed).shuffle(runs)
    out.mkdir(parents=True, exist_ok=True)
    log = out / "rechunk.json"
    rows = json.loads(log.read_text()) if resume and log.exists() else []
    done = {(row["case"], row["engine"], row["repeat"]) for row in rows}
    with contextlib.ExitStack() as stack:
        folder = os.path.abspath(data or stack.enter_context(tempfile.TemporaryDirectory()))
        os.makedirs(folder, exist_ok=True)
        for case in chosen:
            cases.prepare(case, folder)
        os.sync()  # or the inputs would go to disk during the first runs
        for case, engine, repeat in runs:
            if (case.name, engine, repeat) not in done:
                rows.append(row := {"repeat": repeat, **measure(case, engine, folder)})
                log.write_text(json.dumps(rows))
                print(f"{case.name}, {engine}: {row['seconds']} s, {row['peak'] / 1e6:.0f} MB")
    write_csv(rows, out / "rechunk.csv")
    report.plot(rows, out / "rechunk.png")
    sys.exit(0 if report.summarize(rows) else 1)


if __name__ == "__main__":
    main()
