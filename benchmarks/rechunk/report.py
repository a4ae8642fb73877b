"""The table, the verdict on each target, and the plot."""

import statistics
from collections import defaultdict

from matplotlib.figure import Figure

SPEEDUP, SLOWEST, MEMORY = 1.5, 1.0, 1.15
COLOURS = {"ragzarr": "tab:blue", "dask": "tab:orange", "dask-tuned": "tab:red"}


def _by_case(rows):
    grouped = defaultdict(lambda: defaultdict(list))
    for row in rows:
        grouped[row["case"]][row["engine"]].append(row)
    return dict(sorted(grouped.items()))


def _median(runs):
    return statistics.median(run["seconds"] for run in runs)


def summarize(rows):
    """Print medians of time and maxima of memory. Returns whether every target is met."""
    print("| Case | Strategy | ragzarr | Dask | Speed-up | Budget | ragzarr peak | Dask peak |")
    print("|---|---|---|---|---|---|---|---|")
    speedups, shares = [], []
    for name, engines in _by_case(rows).items():
        ours = engines.pop("ragzarr", None)
        if not ours or not engines:
            continue
        dask = min(engines.values(), key=_median)
        peak, dask_peak = (max(run["peak"] for run in runs) for runs in (ours, dask))
        budget = ours[0]["max_mem"]
        speedups.append(_median(dask) / _median(ours))
        shares.append(peak / budget)
        print(
            f"| {name} | {ours[0]['strategy']} | {_median(ours):.2f} s | {_median(dask):.2f} s "
            f"| {speedups[-1]:.2f} | {budget / 1e6:.0f} MB | {peak / 1e6:.0f} MB "
            f"| {dask_peak / 1e6:.0f} MB |"
        )
    mean, wrong = statistics.geometric_mean(speedups), sum(not row["verified"] for row in rows)
    verdicts = {
        f"speed-up, geometric mean {mean:.2f} (at least {SPEEDUP})": mean >= SPEEDUP,
        f"speed-up, lowest {min(speedups):.2f} (at least {SLOWEST})": min(speedups) >= SLOWEST,
        f"peak over budget, highest {max(shares):.2f} (at most {MEMORY})": max(shares) <= MEMORY,
        f"wrong results, {wrong} of {len(rows)}": not wrong,
    }
    for text, met in verdicts.items():
        print("met   " if met else "MISSED", text)
    return all(verdicts.values())


def plot(rows, path):
    """A row for each case: the time of every run, and its memory over time."""
    grouped = _by_case(rows)
    figure = Figure(figsize=(11, 2.2 * len(grouped)), layout="constrained")
    axes = figure.subplots(len(grouped), 2, squeeze=False, width_ratios=(1, 2))
    for (times, memory), (name, engines) in zip(axes, grouped.items(), strict=True):
        for engine, runs in sorted(engines.items()):
            colour = COLOURS[engine]
            times.barh(engine, _median(runs), color=colour)
            times.plot([run["seconds"] for run in runs], [engine] * len(runs), "k.")
            for run in runs:
                trace = run["trace"]
                memory.plot([t for t, _ in trace], [n / 1e6 for _, n in trace], colour, lw=1)
        memory.axhline(runs[0]["max_mem"] / 1e6, color="black", ls="--", lw=1, label="max_mem")
        times.set_title(name, loc="left", parse_math=False)
        times.set(xlabel="seconds")
        memory.set(xlabel="seconds", ylabel="MB above idle")
    axes[0, 1].legend()
    figure.savefig(path, dpi=100)
