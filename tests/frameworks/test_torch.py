import functools
import itertools
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import ragzarr as rz
from ragzarr.errors import ArgumentError
from tests.loader.common import checked_rows, columns, flat, numbered, rows_of
from tests.test_docs import ROOT, run_page

torch = pytest.importorskip("torch")

from torch.utils.data import ChainDataset, DataLoader  # noqa: E402

from ragzarr.interop.torch import LoaderDataset, ResumableDataLoader, pad_collate  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),  # more workers than cores
    pytest.mark.filterwarnings("ignore:.*use of fork\\(\\) may lead to deadlocks"),
]
FORK = {"multiprocessing_context": "fork"}


def fails(batches, kind, message):
    with pytest.raises(kind, match=message) as caught:
        list(batches)
    # Left to the garbage collector, torch takes 5 seconds to end each worker.
    traceback.clear_frames(caught.tb)


def test_the_manuals_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(ROOT / "docs" / "loader.md")


def test_a_dataset_and_a_view_work_in_a_dataloader_as_they_are(local):
    ds = numbered(local, 10)
    for source in ds, ds.select([7, 2, 9, 4]):
        collate = functools.partial(pad_collate, pad_value={"x": -1}, mask=True)
        batch = next(iter(DataLoader(source, 4, collate_fn=collate)))
        values, shapes = source["x"].padded(slice(4), -1)
        assert torch.equal(batch["x"], torch.from_numpy(values))
        assert torch.equal(batch["x/shapes"], torch.from_numpy(shapes))
        assert torch.equal(batch["x/mask"], batch["x"] != -1)
        assert batch["y"].tolist() == source["y", :4].tolist()
    assert [batch["y"].tolist() for batch in DataLoader(ds, 1)] == [[row] for row in range(10)]


def test_pad_collate_follows_a_schema_and_leaves_text_alone(local):
    schema = {"x": rz.Tensor((None, 2), "int8"), "pair": rz.Tensor((2,), "int8"), "text": rz.Text()}
    with local.create(schema) as ds:
        ds.extend({"x": [[[1, 2]], [[3, 4], [5, 6]]], "pair": [[1, 2]] * 2, "text": ["a", "é"]})
        batch = pad_collate(list(ds), mask=True, schema=ds.schema)
    assert list(batch) == ["x", "pair", "text", "x/shapes", "x/mask"]
    assert (batch["x/mask"].tolist(), batch["text"]) == ([[True, False], [True, True]], ["a", "é"])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_each_back_end_after_the_parent_has(new_place, method):
    # Memory belongs to one process, which a forked worker has a copy of.
    kinds = ["local", "minio", "gcs", *["memory"] * (method == "fork")]
    datasets = [numbered(new_place(kind), 10) for kind in kinds]
    assert all(ds[3]["y"] == 3 for ds in datasets)
    loaders = [rz.Loader(ds, 2, window=window) for ds in datasets for window in (None, 1)]
    options = {"multiprocessing_context": method, "timeout": 120}
    # One set of workers serves them all, as starting one takes seconds.
    chained = ChainDataset(list(map(LoaderDataset, loaders)))
    batches = DataLoader(chained, None, num_workers=2, persistent_workers=True, **options)
    first, second = checked_rows(batches), checked_rows(batches)
    assert sorted(flat(first)) == sorted(flat(second)) == sorted([*range(10)] * len(loaders))
    assert first[:4] == rows_of(loaders[0])[:4] != second[:4] == rows_of(loaders[0])[:4]
    plain = DataLoader(
        torch.utils.data.ConcatDataset(datasets),
        5,
        num_workers=1,
        collate_fn=pad_collate,
        **options,
    )
    assert flat(batch["y"].tolist() for batch in plain) == [*range(10)] * len(kinds)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("wrap", ["plain", "resumable"])
def test_each_loop_of_the_workers_is_the_next_epoch(local, wrap, persistent):
    ds = numbered(local, 14)
    reference = rz.Loader(ds, 2, seed=5)
    epochs = [rows_of(reference) for _ in range(3)]
    assert epochs[0] != epochs[1]
    loader, options = rz.Loader(ds, 2, seed=5), {"num_workers": 3, "persistent_workers": persistent}
    if wrap == "plain":
        control = LoaderDataset(loader)
        batches = DataLoader(control, None, **options, **FORK)
    else:
        control = batches = ResumableDataLoader(loader, **options, **FORK)
    assert len(batches) == 7
    for epoch in range(2):
        torch.manual_seed(0)  # so the workers get the same seeds each time
        assert checked_rows(batches) == epochs[epoch]
    assert rows_of([next(iter(batches))]) == epochs[2][:1]  # left early
    control.set_epoch(1)
    assert rows_of(batches) == epochs[1]
    assert rows_of(batches) == epochs[2]


@pytest.mark.parametrize("mode", [{}, {"window": 1}, {"window": 1, "max_elements": 14}], ids=str)
def test_three_workers_resume_after_every_step(local, mode):
    ds = numbered(local, 10)

    def build():
        loader = rz.Loader(ds, 2, even="exact", **mode)
        return ResumableDataLoader(loader, num_workers=3, persistent_workers=True, **FORK)

    unbroken, resumed, whole, states = build(), build(), [], []
    count = len(unbroken)
    for batch in unbroken:
        whole += checked_rows([batch])
        states.append(json.dumps(unbroken.state_dict()))
    assert (len(whole), sorted(flat(whole))) == (count, list(range(10)))
    for taken, saved in enumerate(states, 1):
        resumed.load_state_dict(json.loads(saved))
        assert checked_rows(resumed) == whole[taken:]


def test_a_full_shuffle_resumes_on_other_workers_and_a_windowed_one_refuses(local):
    ds = numbered(local, 14)
    whole = rows_of(rz.Loader(ds, 2, epochs=2))
    loader = rz.Loader(ds, 2, epochs=2)
    head = rows_of(itertools.islice(ResumableDataLoader(loader, num_workers=2, **FORK), 3))
    assert head + rows_of(DataLoader(LoaderDataset(loader), None, num_workers=3, **FORK)) == whole
    windowed = rz.Loader(ds, 2, window=1)
    next(iter(windowed))
    other = ResumableDataLoader(rz.Loader(ds, 2, window=1), num_workers=2)
    with pytest.raises(ArgumentError, match="begun by 1 worker"):
        other.load_state_dict(windowed.state_dict())
    fails(DataLoader(LoaderDataset(windowed), None, num_workers=2, **FORK), ArgumentError, "by 1")


def test_persistent_workers_see_rows_that_were_appended_between_loops(local):
    ds = numbered(local, 4)
    batches = ResumableDataLoader(rz.Loader(ds, 2), num_workers=2, persistent_workers=True, **FORK)
    assert len(checked_rows(batches)) == 2
    with local.open("r+") as writer:
        writer.extend(columns(range(4, 8)))
    ds.refresh()
    assert sorted(flat(checked_rows(batches))) == list(range(8))


def test_an_error_in_a_worker_names_its_row(local):
    def fragile(sample):
        return {"z": 1 // (int(sample["y"]) - 5)}

    loader = rz.Loader(numbered(local, 10), 2, transform=fragile)
    fails(ResumableDataLoader(loader, num_workers=2, **FORK), ZeroDivisionError, "row 5")


def test_options_that_would_change_the_batches_are_refused(local):
    ds = numbered(local, 4)
    for option in {"batch_size": 2}, {"shuffle": True}, {"in_order": False}:
        with pytest.raises(ArgumentError, match=next(iter(option))):
            ResumableDataLoader(rz.Loader(ds, 2), **option)
    with pytest.raises(ArgumentError, match="not a Dataset"):
        LoaderDataset(ds)


def test_two_gloo_ranks_stay_in_step(local, tmp_path):
    ds = numbered(local, 21)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).with_name("ddp_rank.py")]
    ranks = [
        subprocess.Popen(
            [*command, rank, tmp_path, local.url], stdout=subprocess.PIPE, env=environment
        )
        for rank in "01"
    ]
    try:
        one, other = (json.loads(rank.communicate(timeout=200)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    assert one["weight"] == other["weight"]
    full, windowed = (
        list(zip(*pair, strict=True)) for pair in zip(one["rows"], other["rows"], strict=True)
    )
    assert list(map(flat, full)) == rows_of(rz.Loader(ds, 4))
    assert set(flat(flat(windowed))) == set(range(21))
