import itertools
import os

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import ragzarr as rz
from ragzarr.cli.main import main
from ragzarr.compute.recut.commands import part_sizes
from tests.recut.support import holds, make_rows, store


@pytest.fixture
def ten(tmp_path, monkeypatch):
    """Ten rows at "all", in the working directory."""
    monkeypatch.chdir(tmp_path)
    with rz.create("all", {"id": "int64", "x": rz.Tensor((None,), "int8")}, durable=False) as ds:
        ds.extend({"id": range(10), "x": [[row] * row for row in range(10)]})


def ids(url):
    ds = rz.open(url)
    found = ds["id", :].tolist()
    assert [each.tolist() for each in ds["x", :]] == [[row] * row for row in found]
    return found


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("fractions", list(itertools.permutations([0.1, 0.2, 0.7])))
def test_ten_rows_split_by_tenths_in_any_order(ten, fractions, seed):
    made = rz.split("all", dict(zip("abc", fractions, strict=True)), seed=seed, durable=False)
    assert [len(part) for part in made] == [round(10 * each) for each in fractions]
    found = ids("a") + ids("b") + ids("c")
    assert sorted(found) == list(range(10))
    assert (found == sorted(found)) == (seed is None)


def test_a_seed_decides_the_parts(ten):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        rz.split("all", {name: 0.5, f"{name}2": 0.5}, seed, durable=False)
    assert ids("a") == ids("b") != ids("c")
    assert ids("a") == sorted(ids("a"))


@given(st.integers(0, 10**12), st.lists(st.integers(0, 50), min_size=1, max_size=9).filter(any))
def test_sizes_add_up_and_are_within_a_row_of_their_share(length, weights):
    sizes = part_sizes(length, [weight / sum(weights) for weight in weights])
    assert sum(sizes) == length
    for size, weight in zip(sizes, weights, strict=True):
        assert abs(size - length * weight / sum(weights)) < (1.001 if weight else 0.1)


@pytest.mark.parametrize(
    ("parts", "seed", "message"),
    [
        ({"a": 0.5, "b": 0.4}, None, "add up to 0.9"),
        ({"a": 80, "b": 20}, None, "from 0 to 1"),
        ({"a": float("nan")}, None, "from 0 to 1"),
        ({"a": "1"}, None, "from 0 to 1"),
        ({}, None, "must be a dict"),
        ({"a": 1}, -1, "seed"),
        ({"a": 0.5, "./a/": 0.5}, None, "are the same"),
        ({"a": 0.5, "a-b": 0, "a/b": 0.5}, None, "lies in the other"),
    ],
)
def test_a_bad_split_writes_nothing(ten, parts, seed, message):
    with pytest.raises(rz.Error, match=message):
        rz.split("all", parts, seed)
    assert os.listdir() == ["all"]


def test_no_part_appears_unless_all_are_ready(ten):
    def stop(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rz.split("all", {"a": 0.5, "b": 0.5}, progress=stop)
    rz.copy("all", "b")
    with pytest.raises(rz.ExistsError):
        rz.split("all", {"a": 0.5, "b": 0.5})
    assert sorted(os.listdir()) == ["all", "b"]


def test_merging_the_parts_gives_the_whole(rng, new_place):
    rows, places = make_rows(rng, 23), [new_place("memory") for _ in range(4)]
    source = store(new_place("memory"), rows, unit="m")
    shares = np.array([0.3, 0, 0.7], np.float32)
    parts = rz.split(
        source, {place.url: share for place, share in zip(places, shares, strict=False)}
    )
    made = rz.merge([places[0].url, parts[1], parts[2].select(slice(None))], places[3].url)
    holds(made, rows)
    assert (made.schema, dict(made.attrs)) == (source.schema, {"unit": "m"})
    assert [place.verify() for place in places] == [[]] * 4


def test_merging_widens_max_shape_and_says_which_attributes_it_drops(new_place, caplog):
    def bounded(size, count, **attrs):
        rows = [{"x": np.arange(size, dtype=np.int32)}] * count
        schema = {"x": rz.Tensor((None,), "int32", max_shape=(size,))}
        return store(new_place("memory"), rows, schema, **attrs)

    sources, target = (
        [bounded(3, 900, part=1, unit="m"), bounded(500, 1, part=2)],
        new_place("local"),
    )
    assert rz.merge(sources, target.url, dry_run=True).dropped_attrs == ("part",)
    made = rz.merge(sources, target.url)
    holds(made, [*sources[0], *sources[1]])
    assert made.schema["x"].max_shape == made["x"].max_shape == (500,)
    assert dict(made.attrs) == {"unit": "m"}
    assert "['part']" in caplog.text
    assert len(target.keys()) < 12  # the narrow source's tile would cut the long row into 167


def test_merging_refuses_a_clash_unless_it_is_left_out(ten):
    with rz.create("other", {"id": "int64", "x": "float32"}) as ds:
        ds.append({"id": 10, "x": 1})
    with pytest.raises(rz.SchemaError, match='all and .*other cannot be joined: "x"'):
        rz.merge(["all", "other"], "both")
    assert not os.path.exists("both")
    assert rz.merge(["all", "other"], "both", tensors=["id"])["id", :].tolist() == list(range(11))


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_the_commands(ten):
    assert "Wrote 3 rows" in run("copy all a --rows 1:7:2")
    run("copy all b --rows 5,-1 --tile x=4 --shard-rows 2 --compression x=none --max-mem 8MB")
    assert (ids("a"), ids("b")) == ([1, 3, 5], [5, 9])
    assert rz.open("b").schema["x"] == rz.Tensor(
        (None,), "int8", tile=4, shard_rows=2, compression=None
    )
    assert "100%" in run("copy all c --shuffle --seed 3 --progress")
    assert sorted(ids("c")) == list(range(10)) != ids("c")
    run("split all k=v=70% d=0.3")
    run("merge d k=v a --overwrite")
    assert ids("a") == [7, 8, 9, *range(7)]
    run("copy all e --tensor id")
    assert list(rz.open("e").schema) == ["id"]


def test_a_dry_run_prints_the_plan_and_writes_nothing(ten):
    output = run("split all a=0.8 b=0.2 --seed 1 --compression x=gzip --dry-run")
    for text in ("a: 8 rows", "b: 2 rows", "samples   125 B", "moves     id", "recodes   x"):
        assert text in output
    assert os.listdir() == ["all"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("copy nothing a", 1, "no ragzarr dataset"),
        ("copy all all --overwrite", 1, "is the source"),
        ("copy all a --max-mem 1kB", 1, "The least that will do"),
        ("copy all a --rows 99", 1, "out of range"),
        ("copy all a --rows ::0", 1, "cannot select rows"),
        ("copy all a --rows 1-5", 2, "neither a slice"),
        ("copy all a --seed 1", 2, "only with --shuffle"),
        ("copy all a --compression rar", 2, "zstd"),
        ("copy all a --shard-rows 2 --shard-rows x=4", 2, "one value for all"),
        ("split all a b", 2, "train=0.9"),
        ("split all a=0.5 a=0.5", 2, "each URL once"),
        ("merge all", 2, "Missing argument"),
    ],
)
def test_a_bad_command_gets_one_line(ten, line, code, message):
    assert message in run(line, code).splitlines()[-1]
    assert os.listdir() == ["all"]
