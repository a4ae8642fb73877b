"""Samples to and from Arrow's large_binary, without a Python call into Arrow for each one."""

import numpy as np
import pyarrow as pa


def record_batches(samples, schema, rows):
    for start in range(0, len(samples), rows):
        block = samples[start : start + rows]
        offsets = np.cumsum([0, *[sample.nbytes for sample in block]], dtype=np.int64)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(block))]
        column = pa.Array.from_buffers(pa.large_binary(), len(block), buffers)
        yield pa.record_batch([column], schema=schema)


def parts(column):
    """Views of the bytes of a large_binary array, and of its samples' offsets in them."""
    _, offsets, memory = column.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    return np.frombuffer(memory or b"", np.uint8), offsets
