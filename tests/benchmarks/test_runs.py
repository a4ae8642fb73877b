"""The comparison from its command line, on the systems that need no further package."""

from dataclasses import replace

import pytest

from benchmarks.compare import cli, places, results
from benchmarks.compare.adapters import SYSTEMS
from tests.support import servers

SMALL = ["--scale", "0.01", "--repeats", "1", "--quick"]


@pytest.fixture(autouse=True)
def no_chart(monkeypatch):
    """Importing matplotlib would take longer than these tests do."""
    monkeypatch.setattr(cli.chart, "draw", lambda points, path: None)


def test_a_run_in_a_users_folder(tmp_path, monkeypatch):
    folder, out = tmp_path / "a #1 [x]", tmp_path / "out"
    folder.mkdir()
    (folder / "mine").write_text("kept")
    monkeypatch.setitem(SYSTEMS, "lance", replace(SYSTEMS["lance"], packages=("absent",)))
    chosen = ["--workloads", "boxes", "noise", "--systems", "ragzarr", "floor", "lance"]
    assert cli.main([*SMALL, *chosen, "--folder", str(folder), "--out", str(out)]) == 0

    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("mine", "kept")]
    found = results.read([out / "results.csv"])
    for operation in ("write", "write-fsync", "scan", "batches", "single", "padded", "open"):
        for system in ("ragzarr", "floor"):
            result = found["local", "boxes", operation, system, 1]
            assert (result.status, result.rows) == ("ok", 1000)
            assert result.median > 0
    assert found["local", "boxes", "size", "floor", 1].median == 1
    assert found["local", "boxes", "scan", "lance", 1].note == "absent is not installed"
    assert found["checksums", "noise", "checksums", "ragzarr", 1].median == 1
    assert found["checksums", "noise", "checksums", "floor", 1].median == 0

    again = tmp_path / "again"
    assert cli.main(["--report", str(out / "results.csv"), "--out", str(again)]) == 0
    assert (again / "report.md").read_bytes() == (out / "report.md").read_bytes()


def test_only_its_own_prefix_is_removed_from_a_bucket(moto_options):
    endpoint = moto_options["endpoint_url"]
    client, where = servers.s3_client(endpoint), {"Bucket": servers.BUCKET}
    with places.own_bucket(f"s3://{servers.BUCKET}/shared", endpoint) as place:
        root = place.root.removeprefix(f"s3://{servers.BUCKET}/")
        others = ["shared/mine", "shared/ragzarr-bench-0/x", f"{root}0/x"]
        for key in (*others, f"{root}/a", f"{root}/b/c"):
            client.put_object(**where, Key=key, Body=b"12345")
        assert place.size(place.root) == 10
    left = client.list_objects_v2(**where, Prefix="shared/")["Contents"]
    client.close()
    assert sorted(each["Key"] for each in left) == sorted(others)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--scale", "0"], "--scale must be"),
        (["--repeats", "0"], "--repeats must be"),
        (["--suites", "bucket"], "need --bucket"),
        (["--suites", "rows", "--systems", "h5py"], "no suite has"),
        (["--folder", "absent", "--quick", "--workloads", "boxes"], "no folder can be made in"),
        (["--bucket", "s3://b/../x", "--quick", "--workloads", "boxes"], "must be s3://bucket"),
        (["--report", "absent.csv"], "absent.csv"),
        (["local", "pictures"], "invalid choice: 'pictures'"),
    ],
)
def test_bad_arguments_are_named(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        cli.main([*arguments, "--out", "out"])
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "suites", "systems", "workloads"),
    [
        ("local", "local", "ragzarr floor zarr", "images audio tokens boxes"),
        ("local --no-zarr tokens", "local", "ragzarr floor", "tokens"),
        ("buckets audio", "minio delayed", "ragzarr s3fs", "audio"),
        ("buckets boxes direct audio", "minio", "ragzarr s3fs", "audio boxes"),
    ],
)
def test_short_forms(arguments, suites, systems, workloads):
    chosen = cli.chosen_suites(cli.parse(arguments.split()))
    assert list(chosen) == suites.split()
    for suite in chosen.values():
        assert (suite.systems, suite.workloads) == (
            tuple(systems.split()),
            tuple(workloads.split()),
        )
