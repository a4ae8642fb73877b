"""Parquet, Arrow and NumPy files that other tools wrote."""

import decimal
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ragzarr as rz
from ragzarr import interop
from ragzarr.interop import arrow_in, numpy_in, tables
from tests.interop.helpers import columns, exact, picture

TABLE = {
    "sure": pa.array([1, 2, 3]),
    "tokens": pa.array([[1, 2], [], None], pa.large_list(pa.int32())),
    "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
    "kind": pa.array(["a", None, "a"]).dictionary_encode(),
    "day": pa.array([1, None, 3], pa.date32()),
    "pair": pa.array(
        [{"in": {"x": None}}, None, {"in": None}], pa.struct({"in": pa.struct({"x": pa.int8()})})
    ),
    "map": pa.array([[("k", 1)], None, [("l", 2), ("m", 3)]], pa.map_(pa.string(), pa.int8())),
    "cube": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6).reshape(3, 1, 2)),
    "__index_level_0__": pa.array([9, 8, 7]),
}


def write(format, table, path):
    if format == "parquet":
        return pq.write_table(table, path, row_group_size=2)
    with getattr(pa.ipc, f"new_{format}")(path, table.schema) as writer:
        return writer.write_table(table, max_chunksize=2)


@pytest.mark.parametrize("format", ["parquet", "file", "stream"])
@pytest.mark.parametrize("size", [1, 2**20])
def test_arrow_types(format, size, tmp_path, url, monkeypatch):
    monkeypatch.setattr(arrow_in, "_PART_BYTES", size)
    monkeypatch.setattr(tables, "BATCH_BYTES", size)
    write(format, pa.table(TABLE), tmp_path / "t")
    read = interop.from_parquet if format == "parquet" else interop.from_arrow
    dataset = read(tmp_path / "t").store(url)
    assert columns(dataset) == {
        **{name: TABLE[name].to_pylist() for name in ("sure", "tokens", "vector", "kind")},
        "day": [1, None, 3],
        "pair/_present": [True, False, True],
        "pair/in/_present": [True, None, False],
        "pair/in/x": [None, None, None],
        "map/key": [["k"], None, ["l", "m"]],
        "map/value": [[1], None, [2, 3]],
        "cube": [[[0, 1]], [[2, 3]], [[4, 5]]],
        "index_level_0": [9, 8, 7],
    }
    assert dataset.schema["sure"] == rz.Tensor((), "int64")
    assert dataset.schema["vector"] == rz.Tensor((2,), "float32")
    assert dataset.attrs["arrow_types"] == {"day": "date32[day]"}


def test_a_type_that_no_tensor_holds(tmp_path, url):
    pq.write_table(pa.table({"a": [{"n": 1, "price": decimal.Decimal("1.5")}]}), tmp_path / "t")
    with pytest.raises(rz.SchemaError, match="decimal.*--exclude a/price"):
        interop.from_parquet(tmp_path / "t")
    with pytest.raises(ValueError, match="no column 'price'"):
        interop.from_parquet(tmp_path / "t", exclude=["price"])
    assert columns(interop.from_parquet(tmp_path / "t", exclude=["a/price"]).store(url)) == {
        "a/n": [1]
    }


def test_a_partitioned_folder_on_workers(tmp_path, local):
    table = pa.table({"x": [[1], [2, 3], []], "year": [9, 10, 10]})
    pq.write_to_dataset(table, tmp_path / "t", partition_cols=["year"])
    (tmp_path / "t" / "cut.parquet").write_bytes(b"PAR1")
    with pytest.raises(interop.SourceError, match="cut.parquet cannot be read"):
        interop.from_parquet(tmp_path / "t")
    source = interop.from_parquet(tmp_path / "t", skip_errors=True)
    assert columns(source.store(local.url, scheduler="threads", workers=2)) == table.to_pydict()
    assert len(source.skipped) == 1


def test_hugging_face_features_in_a_file(tmp_path, url):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["a", "b"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    images = [{"bytes": picture((1, 1, 3), 5), "path": "a.png"}, None]
    pq.write_table(pa.table({"image": images, "label": [1, -1]}, metadata=metadata), tmp_path / "t")
    found = columns(interop.from_parquet(tmp_path / "t").store(url))
    assert found == {"image": [[[[5, 5, 5]]], None], "label": [1, None]}
    images[1] = {"bytes": None, "path": str(tmp_path / "t")}
    pq.write_table(pa.table({"image": images}, metadata=metadata), tmp_path / "t")
    with pytest.raises(interop.SourceError, match="paths are not followed"):
        interop.from_parquet(tmp_path / "t")


@pytest.fixture(params=[1, 2**20])
def blocks(request, monkeypatch):
    monkeypatch.setattr(numpy_in, "_ITEM_BYTES", 40 * request.param)
    monkeypatch.setattr(numpy_in, "_BLOCK_BYTES", request.param)


@pytest.mark.parametrize(("order", "dtype"), [("C", "<f4"), ("F", "<i2"), ("C", ">u8")])
def test_one_npy_file(blocks, order, dtype, tmp_path, url):
    array = np.arange(30).reshape(5, 2, 3).astype(dtype, order=order)
    np.save(tmp_path / "run7.npy", array)
    found = interop.from_numpy(tmp_path / "run7.npy").store(url)[:]
    assert exact(found) == exact({"run7": array.astype(dtype[1:])})


def test_npz(blocks, tmp_path, url):
    records = np.array([(1, [2, 3]), (4, [5, 6])], [("价", "i1"), ("b", "f4", 2)])
    arrays = {"text": ["é", ""], "r": records, "day": np.array([1, 2], "M8[D]"), "rate": 8000}
    with pytest.warns(UserWarning, match="format 3.0"):
        np.savez_compressed(tmp_path / "a.npz", **arrays, short=[1], objects=[{}, {}])
    with pytest.raises(interop.SourceError, match="differ in their rows.*--exclude short"):
        interop.from_numpy(tmp_path / "a.npz")
    with pytest.raises(rz.SchemaError, match="pickle.*--exclude objects"):
        interop.from_numpy(tmp_path / "a.npz", exclude=["short"])
    dataset = interop.from_numpy(tmp_path / "a.npz", exclude=["short", "objects"]).store(url)
    assert columns(dataset) == {
        "text": ["é", ""],
        "r/价": [1, 4],
        "r/b": [[2, 3], [5, 6]],
        "day": [1, 2],
    }
    assert dict(dataset.attrs) == {"rate": 8000, "numpy_types": {"day": "datetime64[D]"}}


def test_numbered_chunks(blocks, tmp_path, url):
    (tmp_path / "y").mkdir()
    for number in range(12):
        np.save(tmp_path / f"x_{number}.npy", np.full((2, number % 3), number))
    for number, part in enumerate(np.split(np.arange(24), [5, 5, 20])):
        np.save(tmp_path / "y" / f"{number:03d}.npy", part)
    assert columns(interop.from_numpy(tmp_path).store(url)) == {
        "x": [[n] * (n % 3) for n in range(12) for _ in range(2)],
        "y": list(range(24)),
    }
    (tmp_path / "x_4.npy").unlink()
    with pytest.raises(interop.SourceError, match="x_3.npy is followed by .*x_5.npy"):
        interop.from_numpy(tmp_path)


def test_a_sample_to_a_file(tmp_path, url):
    for name, rows in {"a": 1, "b": 3}.items():
        np.save(tmp_path / f"{name}.npy", np.ones((rows, 2), "f4"))
    dataset = interop.from_numpy(tmp_path, one_per_file=True).store(url)
    assert dataset["data"].shapes[:].tolist() == [[1, 2], [3, 2]]


def test_an_npy_file_that_is_cut_short(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(9))
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    with pytest.raises(interop.SourceError, match="a.npy cannot be read"):
        interop.from_numpy(tmp_path)


def test_skipping_never_puts_columns_out_of_step(tmp_path):
    for name in ("x_0", "x_1", "x_2", "y_0", "y_1", "y_2"):
        np.save(tmp_path / f"{name}.npy", np.arange(2))
    for name in ("x_0", "y_2"):
        (tmp_path / f"{name}.npy").write_bytes(b"")
    with pytest.raises(interop.SourceError, match="out of step"):
        interop.from_numpy(tmp_path, skip_errors=True)


def test_string_views_in_a_struct_with_nulls(tmp_path, url):
    kind = pa.struct({"a": pa.string_view(), "b": pa.large_list(pa.string_view())})
    table = pa.table({"s": pa.array([{"a": "x", "b": ["y"]}, None], kind)})
    write("file", table.replace_schema_metadata({"huggingface": '{"info": 3}'}), tmp_path / "t")
    found = columns(interop.from_arrow(tmp_path / "t").store(url))
    assert found == {"s/_present": [True, False], "s/a": ["x", None], "s/b": [["y"], None]}
