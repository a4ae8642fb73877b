"""Times rivals side by side, and prints ratios against their targets."""

import gc
import random
import statistics
import time


def race(calls, repeats=5, before=None):
    """Median seconds for each named call. Each round runs them all, in a shuffled order.

    `before(name)` runs ahead of each call, outside the clock. A first round warms up.
    """
    order, times = random.Random(0), {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name in order.sample(list(calls), len(calls)):
            if before:
                before(name)
            gc.collect()
            started = time.perf_counter()
            calls[name]()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(found[1:]) for name, found in times.items()}


def report(what, value, *, at_most=None, at_least=None, detail=""):
    """One line, which says so if the target is missed."""
    target = ""
    if at_most is not None or at_least is not None:
        met = value <= at_most if at_least is None else value >= at_least
        bound = f"<= {at_most}" if at_least is None else f">= {at_least}"
        target = f"{bound:8} {'ok' if met else 'MISSED'}"
    print(f"{what:58} {value:8.2f}  {target:16} {detail}", flush=True)
