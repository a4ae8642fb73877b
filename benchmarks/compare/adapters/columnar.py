"""Samples to and from an Arrow column, without a Python call into Arrow for each one.

The column is a large_binary, or a large_list of int32.
"""

import numpy as np
import pyarrow as pa


def record_batches(samples, schema, rows):
    kind = schema[0].type
    for start in range(0, len(samples), rows):
        block = samples[start : start + rows]
        offsets = np.cumsum([0, *[sample.nbytes for sample in block]], dtype=np.int64)
        memory = b"".join(block)
        if kind == pa.large_binary():
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(memory)]
            column = pa.Array.from_buffers(kind, len(block), buffers)
        else:
            column = pa.LargeListArray.from_arrays(offsets // 4, np.frombuffer(memory, "i4"), kind)
        yield pa.record_batch([column], schema=schema)


def parts(column):
    """Views of the bytes of a column, and of its samples' offsets in them."""
    _, offsets, *values = column.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    if len(values) > 1:
        offsets = 4 * (offsets + column.values.offset)
    return np.frombuffer(values[-1] or b"", np.uint8), offsets
