"""What the harness asks of the operating system. None of it needs root."""

import ctypes
import os
import platform
import re
import resource
from pathlib import Path

# glibc raises these thresholds as a process frees large blocks, and until then it faults in fresh
# pages for each one. Every worker starts with the values at which they end.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20)}
SWITCHES = ("RAGZARR_THREADS", "RAGZARR_OBSTORE")


class UnsupportedError(Exception):
    """A figure cannot be taken here, for the reason given."""


def cores():
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def describe():
    """The machine, and those of ragzarr's switches that are set."""
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    processor = model[1] if model else platform.machine()
    parts = [f"{cores()} x {processor}", platform.system(), f"Python {platform.python_version()}"]
    return ", ".join(parts + [f"{key}={os.environ[key]}" for key in SWITCHES if key in os.environ])


def _descriptors(paths):
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def sync(folder):
    """Makes a folder durable: its files, its folders, and its own name."""
    folder = Path(folder)
    for descriptor in _descriptors([*folder.rglob("*"), folder, folder.parent]):
        os.fsync(descriptor)


def evict(folder):
    """Drops a synced folder from the page cache, but for pages that are still mapped."""
    if not hasattr(os, "posix_fadvise"):
        raise UnsupportedError("this system has no posix_fadvise, to empty the page cache")
    for descriptor in _descriptors(Path(folder).rglob("*")):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def blocks_read():
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def peak_growth(call):
    """The most bytes by which resident memory rises during `call()`."""

    def status(name):
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except (AttributeError, OSError) as error:
        raise UnsupportedError("peak memory is measured only on Linux with glibc") from error
    before = status("VmRSS")
    call()
    return max(0, status("VmHWM") - before)
