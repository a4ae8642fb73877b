import os
import shlex
import signal

import numpy as np
import pytest
from click.testing import CliRunner

from ragzarr.cli.main import main
from tests.blocks.stores import assert_holds, numbers

DATA = numbers((6, 8))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", DATA)

    def run(line, code=0):
        result = CliRunner().invoke(main, ["blocks", *shlex.split(line)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


def test_split_rechunk_merge_verify(run, tmp_path):
    assert "100%" in run("split in.npy a --block-shape 4,-1 --max-mem 8MiB --progress").stderr
    assert_holds(tmp_path, "hdf5-blocks", DATA, (4, 8))
    assert not run("rechunk a a.zarr --chunks 3 --compression none --scheduler serial").stderr
    assert_holds(tmp_path, "zarr-plain", DATA, (3, 3))
    run("merge a a.h5:/data --chunks 2x5")
    assert_holds(tmp_path, "hdf5-chunked", DATA, (2, 5))
    assert run("verify a.zarr a.h5:/data").stdout == "The arrays match.\n"
    np.save("in.npy", DATA + (DATA == 41))
    assert "1_0.hdf5: at (5, 0)" in run("verify a in.npy", code=1).stdout
    run("verify a in.npy --atol 1")


def test_a_dry_run_prints_the_plan(run):
    assert "writes       12 (192 B)" in run("split in.npy a --block-shape 2 --dry-run").stdout
    assert "compares     1 (192 B)" in run("verify in.npy in.npy --dry-run").stdout
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("split in.npy a --block-shape 2 --max-mem 1kB", 1, "The least that would do"),
        ("split in.npy a --block-shape two", 2, "not a shape"),
        ("split in.npy a --block-shape 2 --storage-options [1]", 2, "JSON object"),
        ("rechunk in.npy in.npy", 1, "--overwrite"),
        ("merge nowhere a.npy", 1, "does not exist"),
    ],
)
def test_errors_are_one_line(run, line, code, cause):
    assert cause in run(line, code).stderr.splitlines()[-1]
    assert os.listdir() == ["in.npy"]


def test_sigterm_removes_the_unfinished_target(run, monkeypatch):
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, n: signal.raise_signal(signal.SIGTERM))
    run("split in.npy a --block-shape 2 --progress", code=128 + signal.SIGTERM)
    assert os.listdir() == ["in.npy"]
