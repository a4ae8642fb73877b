"""The Markdown report: each target cell by cell, then every figure, then what is missing."""

import re
import statistics

from benchmarks.compare import targets
from benchmarks.compare.adapters import SYSTEMS
from benchmarks.compare.sources import REAL, SEEDED
from benchmarks.compare.suites import EACH, OPERATIONS, SUITES

KEY = """\
A ratio is ragzarr's median over the other's, so **below 1 ragzarr is faster** or smaller.
**Bold ✗** misses its limit. `~` could go either way within the spread of the rounds, `†` joins
two runs, and `?` was not measured. After the targets, bold marks a system that is faster than
ragzarr, and the spread is a line's typical gap from its fastest round to its slowest."""

_UNITS = {EACH: ("µs a sample", 1e6), "seconds": ("ms", 1e3), "bytes": ("MB", 1e-6)}


def _unit(name):
    """The unit in which a figure is shown, and the factor to it."""
    return _UNITS.get(name, (name, 1))


def markdown(results):
    found = {result.workload for result in results.values()}
    workloads = [name for name in SEEDED + REAL if name in found]
    judged = targets.judge(results)
    parts = ["# ragzarr beside its peers", KEY, "## Targets", tally(results)]
    for title, lines in judged.items():
        if any(cell for cells in lines.values() for cell in cells.values()):
            parts += [f"### {title}", _target(lines, workloads)]
    parts += _checksums(results)
    for name, suite in SUITES.items():
        if name != "checksums" and (tables := list(_figures(results, name, workloads))):
            parts += [f"## {suite.title}", *tables]
    return "\n\n".join([*parts, *_missing(results), *_runs(results)]) + "\n"


def tally(results):
    """A table of how many cells meet each target of the suites that were run."""
    rows, suites = [], {result.suite for result in results.values()}
    for title, lines in targets.judge(results).items():
        if next(iter(lines)).suite not in suites:
            continue
        cells = [pair for cells in lines.values() for pair in cells.items()]
        counts = []
        for group in (SEEDED, REAL):
            lost = [cell.lost for name, cell in cells if name in group and cell]
            counts += [len(lost) - sum(lost), f"**{sum(lost)}**" if any(lost) else 0]
        rows.append([title, *counts, sum(cell is None for _, cell in cells)])
    heads = ["Target", "Seeded: met", "missed", "Real sets: met", "missed", "Not measured"]
    return _table(heads, rows) if rows else "These suites have no targets."


def _target(lines, workloads):
    shown = [name for name in workloads if any(name in cells for cells in lines.values())]
    rows = [
        [line.label, _limits(line), *(_cell(cells[w]) if w in cells else "" for w in shown)]
        for line, cells in lines.items()
    ]
    return _table(["", "Limit", *shown], rows)


def _limits(line):
    return ", ".join(dict.fromkeys(f"{line.limit_of(name):.3g}" for name in line.workloads))


def _cell(cell):
    if cell is None:
        return "?"
    shown = number(cell.value) + "~" * cell.close + "†" * cell.mixed
    return f"**{shown} ✗**" if cell.lost else shown


def _figures(results, suite, workloads):
    """A table for each operation: ragzarr's own figure, then its ratio to each other system."""
    for operation, about in OPERATIONS.items():
        lines = {}
        for result in results.values():
            if (result.suite, result.operation, result.status) == (suite, operation, "ok"):
                lines.setdefault((result.system, result.times), {})[result.workload] = result
        shown = [name for name in workloads if any(name in line for line in lines.values())]
        if shown:
            order = sorted(lines, key=lambda key: (list(SYSTEMS).index(key[0]), key[1]))
            rows = [_figure_row(lines, *key, shown, about.unit) for key in order]
            title = f"{about.label.capitalize()} ({_unit(about.unit)[0]})"
            yield _table([title, *shown, "Spread"], rows)


def _figure_row(lines, system, times, workloads, unit):
    theirs, ours = lines[system, times], lines.get(("ragzarr", times))
    label = SYSTEMS[system].label + (f", {times} times the rows" if times > 1 else "")
    if system == "ragzarr" or not ours or unit not in (EACH, "seconds"):
        factor = _unit(unit)[1]
        cells = [number(theirs[w].median * factor) if w in theirs else "?" for w in workloads]
    else:
        label = f"ratio to {label}"
        cells = [_ratio(targets.ratio(ours.get(w), theirs.get(w))) for w in workloads]
    spreads = [spread(result) for result in theirs.values() if result.repeats > 1]
    return [label, *cells, f"{statistics.median(spreads):.0%}" if spreads else ""]


def _ratio(cell):
    return f"**{_cell(cell)}**" if cell and cell.value > 1 else _cell(cell)


def _checksums(results):
    rows = [
        [SYSTEMS[result.system].label, "yes" if result.median else "no: it gave wrong bytes"]
        for result in results.values()
        if (result.operation, result.status) == ("checksums", "ok")
    ]
    heads = ["With the settings used here", "Every read of a sample with a flipped bit fails"]
    return ["## Checksums", _table(heads, rows)] if rows else []


def _missing(results):
    reasons = {}
    for result in results.values():
        if result.status != "ok":
            key = SYSTEMS[result.system].label, result.status, text(result.note)
            reasons.setdefault(key, []).append(result)
    rows = [
        [*key, *(_names(found, field) for field in ("suite", "workload")), len(found)]
        for key, found in reasons.items()
    ]
    heads = ["System", "Status", "Reason", "Suites", "Workloads", "Figures"]
    return ["## Not measured", _table(heads, rows)] if rows else []


def _runs(results):
    runs, systems = {}, {}
    for result in results.values():
        if result.status == "ok":
            runs.setdefault((result.run, result.machine, result.place), []).append(result)
            systems.setdefault(result.system, []).append(result)
    places = [[*map(text, key), _names(found, "suite")] for key, found in runs.items()]
    workloads = [name for name in SEEDED + REAL if any(key[1] == name for key in results)]
    rows = [
        [SYSTEMS[system].label, _names(found, "version")]
        + [_names([r for r in found if (r.workload, r.times) == (w, 1)], "rows") for w in workloads]
        for system, found in systems.items()
    ]
    return [
        "## Runs",
        _table(["Started", "Machine", "Place", "Suites"], places),
        _table(["Rows given to", "Version", *workloads], rows),
    ]


def _names(results, field):
    return text(", ".join(dict.fromkeys(str(getattr(result, field)) for result in results)))


def _table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def text(words):
    """Stays text in a cell of a table."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(words.split()))


def number(value):
    size = abs(value)
    if size >= 10 or not size:
        return f"{value:,.0f}"
    return f"{value:.2f}" if size >= 0.1 else f"{value:.2g}"


def spread(result):
    """From the fastest round to the slowest, as a share of the median."""
    return (result.high - result.low) / result.median


def progress(results):
    """One line for the results of one operation."""
    first = results[0]
    unit, factor = _unit(first.unit)
    figures = [
        f"{result.system}{f' x{result.times}' * (result.times > 1)} "
        + (number(result.median * factor) if result.status == "ok" else result.status.upper())
        for result in results
    ]
    return f"{first.suite}, {first.workload}, {first.operation} ({unit}): {'; '.join(figures)}"
