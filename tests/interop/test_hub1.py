import json
import pickle
import tarfile

import numpy as np
import pytest

import ragzarr as rz
from ragzarr import interop
from tests.interop.helpers import columns, lay_out


def hub(folder, sizes=(1, 2), **changes):
    """As Hub wrote them before it had versions."""
    array = {"shape": [2, 2], "chunks": [2, 2], "dtype": "|u1", "compressor": None}
    meta = {
        "shape": [2],
        "schema": {"type": "SchemaDict", "items": {"x": {"type": "Tensor"}}},
        ".zarray": {"/x": {**array, **changes}},
        "--dynamic--/.zarray": {"/x": {**array, "shape": [2, 1], "chunks": [2, 1], "dtype": "<i4"}},
        ".hub.dynamic_tensor": {"/x": {"shape": [2, None]}},
    }
    chunks = {"x/0.0": b"\1\7\2\3", "x/--dynamic--/0.0": np.array(sizes, "<i4").tobytes()}
    return lay_out(folder, {"meta.json": json.dumps(meta), **chunks})


def test_stale_bytes_are_cropped(tmp_path, url):
    assert columns(interop.from_hub1(hub(tmp_path)).store(url)) == {"x": [[1], [2, 3]]}


def test_a_shape_past_the_bound(tmp_path, url):
    with pytest.raises(interop.SourceError, match=r'"x" row 0 has the shape \(9,\)'):
        interop.from_hub1(hub(tmp_path, (9, 2))).store(url)
    source = interop.from_hub1(tmp_path, skip_errors=True)
    assert (columns(source.store(url)), len(source.skipped)) == ({"x": [[2, 3]]}, 1)


@pytest.mark.parametrize(
    "changes", [{"dtype": "|O"}, {"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}]
)
def test_pickled_tensors_are_refused(tmp_path, changes):
    with pytest.raises(rz.SchemaError, match="pickle.*--exclude x"):
        interop.from_hub1(hub(tmp_path, **changes))


def test_a_pickles_code_never_runs(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (hub(tmp_path) / "version.pkl").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(interop.SourceError, match="version.pkl .* never run"):
        interop.from_hub1(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_lost_chunk_never_reads_as_zeros(data, tmp_path, url):
    with tarfile.open(data / "hub1" / "versioned.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    for path in (tmp_path / "versioned" / "series").glob("2.0.0:*"):
        path.unlink()
    with pytest.raises(interop.SourceError, match="series/2.0.0:.* is missing"):
        interop.from_hub1(tmp_path / "versioned").store(url)
