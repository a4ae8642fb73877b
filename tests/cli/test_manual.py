"""Runs the `ragzarr` commands in the manual's shell examples, a page at a time."""

import re
import shlex
import tarfile

import click
import numpy as np
import pytest

import ragzarr as rz
from ragzarr.cli.main import main
from tests.cli.test_convert import PHOTOS, run
from tests.interop.helpers import lay_out
from tests.test_docs import ROOT


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_only(arguments):
    command, arguments = main, list(arguments)
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), arguments.pop(0))
    command.make_context(None, arguments)


def run_commands(page):
    """A command that names a bucket is only parsed."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    for line in "".join(blocks).splitlines():
        program, *arguments = shlex.split(line)
        assert program == "ragzarr"
        if "://" in line:
            parse_only(arguments)
        else:
            run(*arguments)


def test_the_command_line(tmp_path):
    lay_out(tmp_path / "photos", {f"cat/{n}.png": PHOTOS["cat/2.png"] for n in range(20)})
    run_commands("cli.md")
    assert [len(rz.open(name)) for name in ("small", "train", "test")] == [20, 18, 2]
    assert (tmp_path / "page.html").exists()


def test_dense_arrays(tmp_path):
    np.save("scan.npy", np.arange(240, dtype="float16").reshape(20, 4, 3))
    run_commands("blocks.md")
    assert (tmp_path / "scan.h5").exists()


def test_migrating(tmp_path, data):
    with tarfile.open(data / "hub1" / "photos.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "photos").rename("old-hub-folder")
    run_commands("migrating.md")
    assert isinstance(rz.open("photos.zarr").schema["image"], rz.Image)
