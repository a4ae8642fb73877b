import numpy as np
import pytest

import ragzarr as rz

torch = pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_view_works_in_a_data_loader(new_place, context):
    parts = []
    for first in (0, 10):
        place = new_place("local")
        with place.create({"id": "int64", "x": rz.Tensor((2,), "float32")}) as ds:
            ds.extend({"id": np.arange(5) + first, "x": np.full((5, 2), first)})
        parts.append(place.open())
    view = rz.concat(parts).select([9, 0, 5, 4, 1])
    loader = torch.utils.data.DataLoader(view, 2, num_workers=1, multiprocessing_context=context)
    batches = list(loader)
    assert [batch["id"].tolist() for batch in batches] == [[14, 0], [10, 4], [1]]
    assert batches[0]["x"].tolist() == [[10, 10], [0, 0]]
