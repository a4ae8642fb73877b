import runpy
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "train_vowels.py"


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(data, tmp_path, capsys):
    main = runpy.run_path(str(EXAMPLE))["main"]
    whole, broken = ([str(data / "japanese_vowels"), str(tmp_path / name)] for name in "ab")

    def weights(name):
        return torch.load(tmp_path / name / "checkpoint.pt")["model"]

    main(whole)
    assert float(capsys.readouterr().out.split()[-1]) > 0.9
    main([*broken, "--stop-after", "40"])  # an epoch has 17 steps
    assert not torch.equal(weights("a")["scores.weight"], weights("b")["scores.weight"])
    command = [sys.executable, EXAMPLE, *broken, "--workers", "2"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Resuming after step 40 of 204, in epoch 2." in printed
    main(broken)  # a finished run trains no further
    torch.testing.assert_close(weights("b"), weights("a"), rtol=0, atol=0)
