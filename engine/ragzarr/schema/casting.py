"""Converts a value to a dtype exactly, or refuses. Only floats may round, to narrower floats."""

import numbers
from typing import Any

import numpy as np

from ragzarr.errors import DTypeError, ShapeError
from ragzarr.format.types import Array

_EXACT_IN_FLOAT64 = 2.0**53


def cast(value: Any, dtype: np.dtype[Any]) -> Array:
    """May return `value` itself. Error messages leave it to the caller to say where."""
    array = as_array(value)
    if array.dtype.kind in "fc" and isinstance(value, list | tuple) and array.size:
        # NumPy makes floats of a list such as [2**63, -1] or [2**53 + 1, 0.5], and rounds.
        wide = np.abs(array.real) >= np.float64(_EXACT_IN_FLOAT64)
        if (wide & np.isfinite(array)).any() and array.real.itemsize >= 8:
            array = np.array(value, object)
    if array.dtype == dtype:
        return array
    if array.size == 0:
        return np.empty(array.shape, dtype)
    if array.dtype.kind == "O":
        return _cast_objects(array, dtype)
    if array.dtype.kind not in "biufc":
        hint = " Use np.frombuffer for bytes, and encode text first." * (array.dtype.kind in "SU")
        raise DTypeError(f"expected numbers for {dtype.name}, but got {array.dtype}.{hint}")
    with np.errstate(all="ignore"):
        source = array.real if array.dtype.kind == "c" and dtype.kind != "c" else array
        result = source.astype(dtype, order="C")
        fits = _fits(source, result)
        if source is not array:
            fits = fits & (array.imag == 0)
    if not np.all(fits):
        raise _refusal(array[~np.broadcast_to(fits, array.shape)][0].item(), dtype)
    return result


def as_array(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise DTypeError("the array has masked values. Call .filled(value) on it first.")
    try:
        return np.asarray(_from_torch(value) if hasattr(value, "resolve_conj") else value)
    except ValueError as error:
        raise ShapeError(f"the value is not a rectangular array ({error})") from None
    except (TypeError, RuntimeError) as error:
        raise DTypeError(f"the value does not convert to a NumPy array ({error})") from None


def _from_torch(tensor: Any) -> Any:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    # NumPy lacks bfloat16 and the float8 types, and float32 holds them all exactly.
    lacking = any(name in str(tensor.dtype) for name in ("bfloat16", "float8"))
    return (tensor.float() if lacking else tensor).numpy()


def _fits(source: Array, result: Array) -> Any:
    """For each element, or for all at once, whether `result` holds the value of `source`."""
    given, wanted = source.dtype.kind, result.dtype.kind
    if given == "b":
        return True
    if wanted == "b":
        return (source == 0) | (source == 1)
    if wanted in "iu":
        if given in "iu" and np.can_cast(source.dtype, result.dtype):
            return True
        return _in_range(source, result.dtype) & (given in "iu" or source == np.trunc(source))
    if given in "iu":
        return _in_range(result.real, source.dtype) & (result.real.astype(source.dtype) == source)
    if np.can_cast(source.dtype, result.dtype):
        return True
    finite = np.isfinite(result.real) == np.isfinite(source.real)
    return finite & (given == "f" or np.isfinite(result.imag) == np.isfinite(source.imag))


def _in_range(values: Array, dtype: np.dtype[Any]) -> Any:
    info = np.iinfo(dtype)
    if values.dtype.kind in "iu":
        return (values >= info.min) & (values <= info.max)
    # `max + 1` is a power of two, so a float holds it exactly where it would round `max`.
    return (values >= np.float64(info.min)) & (values < np.float64(info.max + 1))


def _cast_objects(array: Array, dtype: np.dtype[Any]) -> Array:
    result = np.empty(array.size, dtype)
    for position, item in enumerate(array.flat):
        if isinstance(item, list | tuple) or getattr(item, "shape", ()) != ():
            raise ShapeError("the value is not a rectangular array.")
        if isinstance(item, int) and not -(2**63) <= item < 2**64:
            if item.bit_length() > 1023 or dtype.kind not in "fc":
                raise _refusal(item if item.bit_length() < 256 else "such an integer", dtype)
            result[position] = cast(float(item), dtype)
            if int(result[position].real) != item:
                raise _refusal(item, dtype)
        elif isinstance(item, numbers.Number | np.generic | np.ndarray) and (
            np.asarray(item).dtype.kind != "O"
        ):
            result[position] = cast(np.asarray(item), dtype)
        else:
            raise DTypeError(f"expected numbers for {dtype.name}, but got {type(item).__name__}.")
    return result.reshape(array.shape)


def _refusal(value: object, dtype: np.dtype[Any]) -> DTypeError:
    return DTypeError(
        f"{dtype.name} cannot hold {value}. Convert the values yourself, or declare another dtype."
    )
