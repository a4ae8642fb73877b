"""Loops, ranks, states and settings, on real datasets."""

import itertools
import json
import pickle

import numpy as np
import pytest

import ragzarr as rz
from ragzarr.errors import ArgumentError
from tests.loader.common import Watch, checked_rows, columns, flat, numbered, rows_of, sample

MODES = [
    {},
    {"window": 2},
    {"bucket_by": "x"},
    {"max_elements": 20},
    {"window": 2, "bucket_by": "x", "max_elements": 20},
]
each_mode = pytest.mark.parametrize("mode", MODES, ids=lambda mode: "+".join(mode) or "full")


@pytest.fixture
def ds(local):
    return numbered(local, 23)


def test_every_row_comes_once_on_each_back_end(place):
    ds = numbered(place, 23)
    for mode in MODES[:1] + MODES[-1:]:
        rows = flat(checked_rows(rz.Loader(ds, 4, even="exact", **mode)))
        assert sorted(rows) == list(range(23)) != rows


def test_without_a_shuffle_rows_come_in_order(ds):
    for mode in MODES[:2]:
        rows = flat(checked_rows(rz.Loader(ds, 5, shuffle=False, **mode)))
        assert rows == [*range(23), 0, 1]


@each_mode
def test_threads_do_not_change_the_order(ds, mode):
    runs = [
        checked_rows(rz.Loader(ds, 3, epochs=2, threads=threads, prefetch=prefetch, **mode))
        for threads, prefetch in [(0, 4), (1, 1), (4, 0), (4, 9)]
    ]
    assert all(run == runs[0] for run in runs)


@pytest.mark.parametrize(
    ("count", "even", "sizes"),
    [
        (5, "pad", [[2, 2], [2, 2]]),
        (5, "drop", [[2], [2]]),
        (5, "exact", [[2, 1], [2, 0]]),
        (1, "pad", [[2], [2]]),
        (1, "drop", [[], []]),
        (1, "exact", [[1], [0]]),
        (0, "pad", [[], []]),
    ],
)
@pytest.mark.parametrize("window", [None, 1])
def test_two_ranks_take_the_steps_that_len_gives(local, count, even, sizes, window):
    ds = numbered(local, count)
    for rank in range(2):
        loader = rz.Loader(ds, 2, rank=rank, world_size=2, even=even, window=window)
        assert len(loader) == len(sizes[rank])
        assert list(map(len, checked_rows(loader))) == sizes[rank]


@each_mode
def test_resuming_after_every_step(local, ds, mode):
    whole = rows_of(rz.Loader(ds, 3, epochs=2, **mode))
    found, saved = [], rz.Loader(ds, 3, epochs=2, **mode).state_dict()
    for _ in range(len(whole) + 1):
        loader = rz.Loader(local.open(), 3, epochs=2, **mode)
        loader.load_state_dict(json.loads(json.dumps(saved)))
        found += checked_rows(itertools.islice(loader, 1))
        saved = loader.state_dict()
        assert len(json.dumps(saved)) < 400
    assert found == whole


def test_a_job_resumes_on_another_number_of_ranks(ds):
    whole = rows_of(rz.Loader(ds, 6))
    first = rz.Loader(ds, 3, rank=1, world_size=2)
    next(iter(first))
    ranks = [rz.Loader(ds, 2, rank=rank, world_size=3) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(first.state_dict())
    assert [flat(step) for step in zip(*map(rows_of, ranks), strict=True)] == whole[1:]


@pytest.mark.parametrize("window", [None, 5])
def test_a_resume_reads_nothing_that_it_skips(local, window):
    first = rz.Loader(numbered(local, 40, shard_rows=1), 2, window=window)
    list(itertools.islice(first, 13))
    watch = Watch(ds := local.open())
    loader = rz.Loader(ds, 2, window=window)
    loader.load_state_dict(first.state_dict())
    rows = flat(checked_rows(loader))
    assert len(rows) == 14
    assert watch.shards() == set(rows)


@each_mode
def test_each_loop_carries_on_from_the_last(ds, mode):
    endless = rz.Loader(ds, 4, epochs=None, **mode)
    expected = rows_of(itertools.islice(endless, 90))
    loader, found = rz.Loader(ds, 4, **mode), []
    for epoch in range(2):
        assert (loader.epoch, len(loader)) == (epoch, loader.steps_per_epoch)
        count = len(loader)
        found.append(rows_of(loader))
        assert len(found[-1]) == count
    assert found[0] != found[1]
    found.append(rows_of(itertools.islice(loader, 2)))  # left early
    found.append(rows_of(loader))
    found.append(rows_of(itertools.islice(loader, len(loader))))  # left after its last batch
    found.append(rows_of(loader))
    assert all(found)
    assert flat(found) == expected[: len(flat(found))]
    with pytest.raises(TypeError, match="steps_per_epoch"):
        len(endless)


def test_set_epoch_restarts_but_keeps_a_loaded_step(ds):
    loader = rz.Loader(ds, 4)
    epochs = [rows_of(loader), rows_of(loader)]
    loader.set_epoch(1)
    next(iter(loader))
    saved = loader.state_dict()
    loader.set_epoch(1)
    assert rows_of(loader) == epochs[1]
    loader.load_state_dict(saved)
    loader.set_epoch(1)
    assert rows_of(loader) == epochs[1][1:]
    loader.load_state_dict(saved)
    loader.set_epoch(0)
    assert rows_of(loader) == epochs[0]


def test_a_loop_that_was_overtaken_says_so(ds):
    loader = rz.Loader(ds, 4)
    loop = iter(loader)
    next(loop)
    loader.set_epoch(5)
    with pytest.raises(ArgumentError, match="cannot go on"):
        next(loop)
    assert loader.epoch == 5


def test_a_pickled_loader_goes_on_from_the_same_place(ds):
    loader = rz.Loader(ds, 4, window=2, bucket_by="x")
    next(iter(loader))
    assert checked_rows(pickle.loads(pickle.dumps(loader))) == rows_of(loader)


@each_mode
def test_rows_appended_during_an_epoch_wait_for_the_next_loop(local, ds, mode):
    options = {"even": "exact", "prefetch": 1, **mode}
    whole = rows_of(rz.Loader(ds, 3, **options))
    loader = rz.Loader(ds, 3, **options)
    loop = iter(loader)
    head = rows_of([next(loop)])
    saved = loader.state_dict()
    with local.open("r+") as writer:
        writer.extend(columns(range(23, 40)))
    ds.refresh()
    assert head + checked_rows(loop) == whole
    resumed = rz.Loader(local.open(), 3, **options)
    resumed.load_state_dict(saved)
    assert head + checked_rows(resumed) == whole
    assert sorted(flat(checked_rows(loader))) == list(range(40))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"seed": 1}, "seed was 0 and is 1"),
        ({"batch_size": 5}, "global_batch_size was 4 and is 5"),
        ({"rank": 0, "world_size": 2}, "global_batch_size was 4 and is 8"),
        ({"shuffle": False}, "shuffle was True"),
        ({"even": "drop"}, "even was 'pad'"),
        ({"window": 2}, "window was None"),
        ({"bucket_by": "x"}, "bucket_by was None"),
        ({"max_elements": 50}, "max_elements was None"),
        ({"tensors": ["x"]}, "tensors"),
    ],
)
def test_a_state_is_refused_under_other_settings(ds, other, message):
    with pytest.raises(ArgumentError, match=message):
        rz.Loader(ds, **{"batch_size": 4, **other}).load_state_dict(rz.Loader(ds, 4).state_dict())


@pytest.mark.parametrize("mode", MODES[1:], ids=str)
def test_only_the_full_shuffle_resumes_on_other_ranks(ds, mode):
    saved = rz.Loader(ds, 4, **mode).state_dict()
    with pytest.raises(ArgumentError, match="world_size was 1 and is 2"):
        rz.Loader(ds, 2, rank=0, world_size=2, **mode).load_state_dict(saved)


def test_a_state_is_refused_for_another_dataset(local, new_place, ds):
    loader = rz.Loader(ds, 4)
    next(iter(loader))
    saved = loader.state_dict()
    for other in numbered(new_place("local"), 23), ds.select(slice(None, None, -1)):
        with pytest.raises(ArgumentError, match="another dataset"):
            rz.Loader(other, 4).load_state_dict(saved)
    with local.open("r+") as writer:
        writer.resize(20)
    with pytest.raises(ArgumentError, match="saved with 23 rows, but the dataset has 20"):
        rz.Loader(local.open(), 4).load_state_dict(saved)


def test_a_damaged_state_is_refused_and_changes_nothing(ds):
    loader = rz.Loader(ds, 4)
    next(iter(loader))
    good = loader.state_dict()
    bad = [None, {}, json.dumps(good), {**good, "rows": None}, {**good, "settings": {}}]
    bad += [{**good, "step": 7}, {**good, "part": 1}]
    bad += [{**good, key: value} for key in good for value in (-1, "1", [])]
    bad += [{key: good[key] for key in good if key != absent} for absent in good]
    for saved in bad:
        with pytest.raises(ArgumentError):
            loader.load_state_dict(saved)
    assert loader.state_dict() == good


@pytest.mark.parametrize(
    "options",
    [
        *({"batch_size": each} for each in (0, -1, 2.0, True, "4", None, 2**40)),
        *({"seed": each} for each in (None, -1, 0.5)),
        *({"window": each} for each in (0, True)),
        *({"tensors": each} for each in ([], [0], 3)),
        *({"bucket_by": each} for each in ("y", ["x"])),
        {"shuffle": "no"},
        {"epochs": 0},
        {"epochs": None, "even": "drop", "batch_size": 24},
        {"rank": 2, "world_size": 2},
        {"rank": -1, "world_size": 2},
        {"rank": 1},
        {"world_size": 2},
        {"world_size": 0},
        {"even": "wrap"},
        {"max_elements": 0},
        {"max_elements": 9, "tensors": "y"},
        {"collate": "stack"},
        {"mask": True},
        {"pad_value": {"z": 1}},
        {"transform": 3},
        {"threads": -1},
        {"prefetch": -1},
    ],
    ids=str,
)
def test_bad_settings_are_refused_by_name_at_once(ds, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        rz.Loader(ds, **{"batch_size": 4, **options})


def test_bad_names_values_and_sources_are_refused_at_once(local, ds):
    for options in {"tensors": ["x", "z"]}, {"bucket_by": "z"}:
        with pytest.raises(KeyError, match='no tensor "z"'):
            rz.Loader(ds, 4, **options)
    with pytest.raises(rz.DTypeError, match="pad_value"):
        rz.Loader(ds, 4, collate="padded", pad_value=0.5)
    with pytest.raises(ArgumentError, match=r"ragzarr\.open"):
        rz.Loader(local.url, 4)
    with pytest.raises(ArgumentError, match="0 rows"):
        rz.Loader(ds.select([]), 4, epochs=None)


@pytest.mark.parametrize(
    "names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")], ids=str
)
def test_the_rank_comes_from_the_launcher(ds, monkeypatch, names):
    expected, alone = rows_of(rz.Loader(ds, 4, rank=2, world_size=3)), rows_of(rz.Loader(ds, 4))
    monkeypatch.setenv(names[0], "2")
    monkeypatch.setenv(names[1], "3")
    assert rows_of(rz.Loader(ds, 4)) == expected
    assert rows_of(rz.Loader(ds, 4, world_size=1)) == alone
    monkeypatch.delenv(names[0])
    with pytest.raises(ArgumentError, match=names[0]):
        rz.Loader(ds, 4)


@pytest.mark.parametrize("prefetch", [0, 4])
def test_the_first_windowed_batch_needs_few_shards(local, prefetch):
    numbered(local, 1000, shard_rows=10)
    watch = Watch(ds := local.open())
    (rows,) = checked_rows([next(iter(rz.Loader(ds, 2, window=2, prefetch=prefetch)))])
    assert {row // 10 for row in rows} <= watch.shards()
    assert len(watch.shards()) <= (4 if prefetch else 2)


def test_windows_fetch_each_byte_once(new_place):
    place = new_place("minio")
    with place.create({"x": rz.Tensor((None,), "int32", shard_rows=100)}) as writer:
        writer.extend({"x": [sample(row, 100) for row in range(1230)]})
    scan = Watch(ds := place.open())
    ds["x", :]
    fetched = 0
    for rank in range(3):
        watch = Watch(ds := place.open())
        list(rz.Loader(ds, 7, window=2, rank=rank, world_size=3, even="exact"))
        fetched += watch.bytes()
        assert len(watch.shards()) <= 6
    assert 1230 * 400 < fetched <= scan.bytes() * 1.01


def test_bucketing_leaves_no_padding_and_plans_from_shapes_alone(local):
    with local.create({"x": rz.Tensor((None,), "int32"), "y": "int64"}) as writer:
        writer.extend({"x": [np.ones(size) for size in (1, 9, 1, 9)], "y": range(4)})
    watch = Watch(ds := local.open())
    assert len(rz.Loader(ds, None, bucket_by="x", max_elements=18)) == 2
    found = rows_of(rz.Loader(ds, 2, bucket_by="x", tensors="y"))
    assert sorted(map(sorted, found)) == [[0, 2], [1, 3]]
    assert watch.shards("x/shapes")
    assert not watch.shards("x/data")
    for batch in rz.Loader(ds, 2, bucket_by="x", collate="padded", epochs=5):
        assert batch["x"].all()


@each_mode
def test_views(new_place, rng, mode):
    one, other = numbered(new_place("local"), 23), numbered(new_place("memory"), 17, shard_rows=8)
    joined = rz.concat([one.select(slice(2, None)), other])
    for view in joined, joined.select(rng.integers(38, size=50)), one.select(slice(None, 0, -2)):
        loader, rows = rz.Loader(view, 4, even="exact", **mode), []
        for batch in loader:
            expected = view[batch["_rows"]]
            assert batch["y"].tolist() == expected["y"].tolist()
            assert list(map(list, batch["x"])) == list(map(list, expected["x"]))
            rows += batch["_rows"].tolist()
        assert sorted(rows) == list(range(len(view)))


def test_a_window_of_a_scattered_view_follows_the_stored_shards(local, rng):
    view = numbered(local, 120, shard_rows=10).select(rng.permutation(120))
    for batch in rz.Loader(view, 20, window=2):
        assert len(set(batch["y"] // 10)) == 2


def test_a_writable_handle_loads_its_pending_rows(local, ds):
    with local.open("r+") as writer:
        writer.extend(columns(range(23, 30)))
        for mode in MODES:
            assert sorted(flat(checked_rows(rz.Loader(writer, 4, even="exact", **mode)))) == [
                *range(30)
            ]
