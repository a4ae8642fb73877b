"""Whether a system gives back what it was given, and whether it notices damage."""

import numpy as np

from benchmarks.compare.machine import UnsupportedError


class WrongValuesError(Exception):
    """A system read something other than what was written."""


def check_arrays(found, expected, what):
    if len(found) != len(expected):
        raise WrongValuesError(f"{what} gave {len(found)} samples for {len(expected)}")
    for at, (got, sample) in enumerate(zip(found, expected, strict=True)):
        if not isinstance(got, np.ndarray):
            raise WrongValuesError(f"{what} gave a {type(got).__name__} for sample {at}")
        if (got.dtype, got.shape) != (sample.dtype, sample.shape):
            raise WrongValuesError(
                f"{what} gave {got.dtype} {got.shape} for {sample.dtype} {sample.shape}"
            )
        if got.tobytes() != sample.tobytes():
            raise WrongValuesError(f"{what} gave other values for sample {at}")


def check_padded(found, expected, what):
    """Builds no second batch, which would take longer than the read."""
    shape = len(expected), *map(max, zip(*(sample.shape for sample in expected), strict=True))
    if not isinstance(found, np.ndarray) or found.shape != shape:
        raise WrongValuesError(f"{what} gave no array of shape {shape}")
    pairs = zip(found, expected, strict=True)
    check_arrays([row[tuple(map(slice, sample.shape))] for row, sample in pairs], expected, what)
    if np.count_nonzero(found) != sum(map(np.count_nonzero, expected)):
        raise WrongValuesError(f"{what} gave padding that is not zero")


def check_bytes(found, expected, what):
    if b"".join(found) != b"".join(expected):
        raise WrongValuesError(f"{what} gave other bytes")


def notices_damage(adapter, files, samples):
    """Flips one stored bit of a sample. True if each way of reading that sample then fails."""
    row = len(samples) // 2
    reads = (
        lambda: adapter.one(row),
        lambda: adapter.take([0, row])[1],
        lambda: [each for part in adapter.scan_all(len(samples), 16) for each in part][row],
    )
    # They work before the damage, so nothing else can be what makes them fail after it.
    check_arrays([read() for read in reads], [samples[row]] * len(reads), "an undamaged read")
    adapter.close()
    needle = samples[row].tobytes()[100:132]
    holders = [file for file in files if needle in file.read_bytes()]
    if not holders:
        raise UnsupportedError("the sample's bytes are not stored as they are")
    for file in holders:
        with file.open("r+b") as stored:
            stored.seek(stored.read().index(needle))
            stored.write(bytes([needle[0] ^ 1]))

    def fails(read):
        adapter.open()
        try:
            found = read()
        except Exception:  # noqa: BLE001 (each library has errors of its own)
            return True
        if np.array_equal(found, samples[row]):
            raise UnsupportedError("the damaged byte was not read")
        return False

    return all(map(fails, reads))
