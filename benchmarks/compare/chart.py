"""The chart: each peer's time over ragzarr's, on local disk with a warm cache."""

from benchmarks.compare.adapters import SYSTEMS
from benchmarks.compare.sources import SEEDED
from benchmarks.compare.suites import OPERATIONS
from benchmarks.compare.targets import ratio

PANELS = ("write", "scan", "batches", "single")
# The background is clear, so each colour has to show on white and on near-black.
INK, LOSS = "#76808a", "#e5534b"
MARKS = (("o", "#2f81f7"), ("s", "#d97a00"), ("^", "#1fa56a"), ("D", "#b562d9"))
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ragzarr",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    **dict.fromkeys(("text.color", "xtick.color", "ytick.color"), INK),
}


def points(results):
    """(operation, system, workload) -> the peer's time over ragzarr's."""
    found = {}
    for (suite, workload, operation, system, _), result in results.items():
        if suite == "local" and workload in SEEDED and operation in PANELS and system != "ragzarr":
            ours = results.get((suite, workload, operation, "ragzarr", 1))
            if cell := ratio(result, ours):
                found[operation, system, workload] = cell.value
    return found


def draw(found, path):
    import matplotlib
    from matplotlib.figure import Figure

    operations, systems, workloads = (
        [name for name in names if any(key[at] == name for key in found)]
        for at, names in enumerate((PANELS, SYSTEMS, SEEDED))
    )
    with matplotlib.rc_context(STYLE):
        figure = Figure((9, 1.5 + 0.36 * len(systems)), layout="constrained")
        panels = figure.subplots(1, len(operations), sharey=True, squeeze=False)[0]
        for axes, operation in zip(panels, operations, strict=True):
            _panel(axes, found, operation, systems, workloads)
        panels[0].set_yticks(range(len(systems)), [SYSTEMS[name].label for name in systems])
        panels[0].set_ylim(len(systems) - 0.5, -0.5)
        figure.suptitle(
            "Time as a multiple of ragzarr's: local disk, warm cache, no compression\n"
            "Right of the line ragzarr is faster; in the red band the other is.",
            fontsize=10.5,
        )
        keys = panels[0].get_legend_handles_labels()
        figure.legend(*keys, loc="outside lower center", ncols=4, frameon=False, handletextpad=0)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def _panel(axes, found, operation, systems, workloads):
    values = [value for key, value in found.items() if key[0] == operation]
    low, high = min(0.3, min(values) / 1.4), max(12, max(values) * 1.4)
    axes.axvspan(low, 1, color=LOSS, alpha=0.13, linewidth=0)
    axes.axvline(1, color=INK, linewidth=1.2)
    axes.hlines([row + 0.5 for row in range(len(systems) - 1)], low, high, INK, lw=0.5, alpha=0.4)
    for place, workload in enumerate(workloads):
        marker, colour = MARKS[SEEDED.index(workload)]
        shift = 0.17 * (place - (len(workloads) - 1) / 2)
        xs = [found.get((operation, system, workload), float("nan")) for system in systems]
        ys = [row + shift for row in range(len(systems))]
        axes.plot(xs, ys, marker, color=colour, markersize=5.5, mew=0, label=workload)
    axes.set_xscale("log")
    ticks = [0.1, 0.3, 1, 3, 10, 30] if high < 60 else [0.1, 1, 10, 100, 1000]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xlim(low, high)
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(OPERATIONS[operation].label.capitalize(), fontsize=10.5, fontweight="bold")
