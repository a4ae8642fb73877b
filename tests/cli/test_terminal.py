"""What the commands show on a terminal."""

import contextlib
import os
import subprocess
import sys
import termios

import pytest

from tests.cli.test_convert import run


def shown(*arguments, size=(24, 80)):
    """What the command draws."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, size)
    command = [sys.executable, "-m", "ragzarr", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        text = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(ours, 4096):
                text += more
    os.close(ours)
    assert process.returncode == 0, text
    return text.decode()


@pytest.fixture(autouse=True)
def _rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.jsonl").write_text('{"n": 1}\n')


@pytest.mark.parametrize("size", [(24, 80), (0, 0)])
def test_each_pass_of_an_import_ends_with_a_full_bar(size):
    lines = shown("import", "rows.jsonl", "out", "--skip-errors", size=size).split("\r\n")
    checking, writing, rest = (line.rpartition("\r")[2] for line in lines)
    assert checking.startswith("checking: 100%|")
    assert writing.startswith("100%|")
    assert (len(writing), rest) == (79, "")


def test_no_progress_draws_nothing():
    assert shown("import", "rows.jsonl", "out", "--no-progress") == ""


def test_an_error_shows_control_codes_as_text():
    assert "no\\x1b[2Jsuch" in run("import", "no\x1b[2Jsuch", "out", code=1)
