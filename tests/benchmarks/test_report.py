"""The CSV, and what the report makes of given figures."""

import csv
from dataclasses import replace

import pytest

from benchmarks.compare import chart, report, results
from benchmarks.compare.results import Result


def figure(system, median, workload="tokens", operation="scan", spread=0.0):
    low, high = median - spread, median + spread
    return Result("local", workload, operation, system, 1, "ok", median, low, high, "seconds", 3)


def keyed(*found):
    return {result.key: result for result in found}


def test_targets_are_judged_cell_by_cell():
    found = keyed(
        *(figure("ragzarr", 3.0, name) for name in ("images", "audio", "tokens", "boxes")),
        figure("floor", 1.0, "images"),
        figure("floor", 2.0, "audio"),
        figure("floor", 2.5, "tokens", spread=1.0),
    )
    page = report.markdown(found)
    assert "| scan / flat file | 1.5 | **3.00 ✗** | 1.50 | 1.20~ | ? |" in page
    assert "1.5 times the floor | 2 | **1** | 0 | 0 | 15 |" in page
    assert chart.points(found)["scan", "floor", "images"] == pytest.approx(1 / 3)


def test_a_limit_can_depend_on_the_workload():
    found = keyed(
        *(figure("ragzarr", 1.0, name, "single") for name in ("audio", "tokens")),
        *(figure("lance", 5.0, name, "single") for name in ("audio", "tokens")),
    )
    assert "| single reads / Lance | 0.333, 0.1 | 0.20 | **0.20 ✗** |" in report.markdown(found)


@pytest.mark.parametrize("words", ["=1+1", "+x", "-x", "@x", "\t=x", "'x", '=a,"b"\n=c'])
def test_text_is_no_formula_and_reads_back(tmp_path, words):
    result = replace(figure("ragzarr", 1.0), place=words, note=words)
    results.append(tmp_path / "a.csv", [result])
    with open(tmp_path / "a.csv", newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["place"] == row["note"] == f"'{words}"
    assert results.read([tmp_path / "a.csv"]) == keyed(result)


def test_text_stays_text_in_the_report():
    page = report.markdown(keyed(replace(figure("ragzarr", 1.0), place="<b>|\n[a](b)")))
    assert r"| \<b\>\| \[a\](b) |" in page


def test_the_later_figure_counts_unless_it_was_skipped(tmp_path):
    first = [figure("ragzarr", 1.0), figure("floor", 1.0)]
    second = [figure("ragzarr", 2.0), Result("local", "tokens", "scan", "floor", 1, "skipped")]
    paths = tmp_path / "a.csv", tmp_path / "b.csv"
    results.append(paths[0], first)
    results.append(paths[1], second)
    assert results.read(paths) == keyed(second[0], first[1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"system": "other"}, "'other' is not one of"),
        ({"status": "fine"}, "'fine' is not one of"),
        ({"median": None}, "a figure is missing"),
        ({"median": float("nan")}, "a figure is missing"),
        ({"low": 0.0}, "a figure is missing"),
    ],
)
def test_a_damaged_csv_is_refused(tmp_path, change, cause):
    results.append(tmp_path / "a.csv", [replace(figure("ragzarr", 1.0), **change)])
    with pytest.raises(ValueError, match=f"a.csv, line 2: {cause}"):
        results.read([tmp_path / "a.csv"])
