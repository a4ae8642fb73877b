"""Parallel jobs: python -m benchmarks.parallel [speedup] [dask] [memory]"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import ragzarr as rz
from benchmarks.timing import race, report
from tests.support.data import ABSENT, DATA

WORKERS = 2
PHOTOS = 400


@contextlib.contextmanager
def cluster(scheduler):
    """Workers that are already up, as a caller's cluster is."""
    if scheduler == "dask":
        from distributed import Client, LocalCluster

        options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
        options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=WORKERS, threads_per_worker=1, **options) as ours, Client(ours):
            yield
    elif scheduler == "ray":
        with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home):
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # keeps Ray on loopback
            import ray

            with ray.init(address="local", num_cpus=WORKERS, include_dashboard=False):
                yield
    else:
        yield


def speedup(folder, schedulers=("processes", "dask", "ray")):
    """Decode and resize photos. A job's time is its whole `store`, less any start-up."""
    found = sorted(map(str, (DATA / "coco" / "images").glob("*.jpg")))
    if not found:
        print(ABSENT)
        return
    paths = (found * PHOTOS)[:PHOTOS]

    @rz.transform({"image": rz.Tensor((None, None, 3), "uint8", max_shape=(224, 224, 3))})
    def resize(path):
        from PIL import Image

        with Image.open(path) as photo:
            size = [round(side * 224 / max(photo.size)) for side in photo.size]
            return {"image": np.asarray(photo.convert("RGB").resize(size, Image.LANCZOS))}

    def job(scheduler, items):
        return lambda: resize(items).store(folder / "out", scheduler=scheduler, workers=WORKERS)

    for scheduler in schedulers:
        calls = {"serial": job("serial", paths), scheduler: job(scheduler, paths)}
        if scheduler == "processes":  # which start anew for each job
            calls["start-up"] = job(scheduler, paths[:WORKERS])
        with cluster(scheduler):
            times = race(calls, 2, lambda _: shutil.rmtree(folder / "out", ignore_errors=True))
        ratio = times["serial"] / (times[scheduler] - times.get("start-up", 0))
        detail = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items())
        report(f"{PHOTOS} photos, serial / {scheduler}", ratio, at_least=1.6, detail=detail)


def dask(folder):
    """Against to_zarr, by default and at its quickest. It never syncs, so neither do we."""
    import dask.array as da

    from ragzarr.interop.dask import store

    def noise(dtype, block_info=None):
        rng = np.random.default_rng(block_info[None]["chunk-location"][0])
        # Repeating further apart than zstd looks back makes noise that is cheap to compute.
        pattern = (rng.random(2**22 // np.dtype(dtype).itemsize + 7) * 256).astype(dtype)
        return np.resize(pattern, block_info[None]["chunk-shape"])

    for where in "threads", "dask":
        with cluster(where):
            for shape, dtype, rows in [
                ((2000, 224, 224, 3), "uint8", 250),
                ((500_000, 128), "float32", 62_500),
            ]:
                chunks = da.core.normalize_chunks((rows, *shape[1:]), shape)
                array = da.map_blocks(noise, dtype, chunks=chunks, dtype=dtype)
                out = str(folder / "out")
                calls = {
                    "ragzarr": lambda a=array, out=out: store({"x": a}, out, durable=False),
                    "default": lambda a=array, out=out: da.to_zarr(a, out),
                    "uncompressed": lambda a=array, out=out: da.to_zarr(a, out, compressors=None),
                }
                times = race(calls, 3, lambda _: shutil.rmtree(folder / "out", ignore_errors=True))
                for peer in "default", "uncompressed":
                    report(
                        f"{dtype} {shape[1:]} on {where}, store / to_zarr {peer}",
                        times["ragzarr"] / times[peer],
                        at_most=1.0,
                        detail=f"{times['ragzarr']:.2f} s, {times[peer]:.2f} s",
                    )


def drive(kind, count, url):
    """One job of 100 kB samples, in this process. Prints its peak memory."""
    if kind == "dask.store":
        import dask.array as da

        from ragzarr.interop.dask import store

        array = da.random.default_rng(0).random((count, 12_500), chunks=(100, -1))
        with cluster("dask"):
            store({"x": array[array[:, 0] > 0.05]}, url, durable=False)
    else:
        noise = rz.transform({"x": rz.Tensor((None,), "float64")})(
            lambda i: {"x": np.random.default_rng(i).random(10_000 + i % 5000)}
        )
        with cluster(kind):
            noise(iter(range(count))).store(url, scheduler=kind, workers=WORKERS, durable=False)
    # Unlike ru_maxrss, this does not start from the parent's peak.
    status = Path("/proc/self/status").read_text()
    print(status.partition("VmHWM:")[2].split()[0])


def memory(folder):
    """The driver's peak resident memory, for 0.2 GB and for 2 GB."""
    for kind in "processes", "dask", "ray", "dask.store":
        peaks = []
        for count in 2000, 20_000:
            call = f"drive({kind!r}, {count}, {str(folder / 'out')!r})"
            command = [sys.executable, "-c", f"from benchmarks.parallel import drive; {call}"]
            shutil.rmtree(folder / "out", ignore_errors=True)
            done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
            peaks.append(int(done.stdout.split()[-1]) / 1024)
        detail = f"{peaks[0]:.0f} MiB, {peaks[1]:.0f} MiB"
        what = f"driver's peak at ten times the data, {kind}"
        report(what, peaks[1] / peaks[0], at_most=1.1, detail=detail)


if __name__ == "__main__":
    parts = {"speedup": speedup, "dask": dask, "memory": memory}
    with tempfile.TemporaryDirectory() as temporary:
        for name in sys.argv[1:] or parts:
            parts[name](Path(temporary))
