from click.testing import CliRunner

import ragzarr as rz
from ragzarr.cli.main import main


def test_the_demo_reports_on_the_dataset_that_it_keeps(tmp_path):
    result = CliRunner().invoke(main, ["demo", str(tmp_path / "demo")])
    assert result.exit_code == 0, result.output
    assert result.output.startswith(f"{len(rz.open(tmp_path / 'demo')):,} source files")
    again = CliRunner().invoke(main, ["demo", str(tmp_path / "demo")])
    assert (again.exit_code, "already a dataset" in again.output) == (1, True)
