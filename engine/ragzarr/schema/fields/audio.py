"""`Audio`."""

from typing import Any

from ragzarr.errors import DTypeError, SchemaError
from ragzarr.format.spec import whole_number
from ragzarr.schema.field import ArrayField
from ragzarr.schema.media import files, sounds
from ragzarr.schema.samples import is_scalar


class Audio(ArrayField):
    """A sound a row. Takes an array, `(array, rate)`, a path or a file's bytes.

    sample_rate: frames a second. Another rate is an error; nothing is resampled. None admits
        any rate and records none, so keep it in another tensor.
    shape: (frames,) for mono, or (frames, channels), with None where it varies.
    dtype: files are scaled to its full range (-1 to 1 for floats). Arrays are never scaled.
    """

    kind = "audio"
    costly = True

    sample_rate: int | None

    def __init__(
        self,
        sample_rate: int | None,
        shape: Any = (None,),
        dtype: Any = "float32",
        *,
        max_shape: Any = None,
        compression: str | None = "auto",
        optional: bool = False,
        tile: Any = None,
        shard_rows: int | None = None,
    ) -> None:
        if sample_rate is not None:
            sample_rate = whole_number("sample_rate", sample_rate, 1, 2**31 - 1)
        spec = self._declare(
            shape,
            dtype,
            max_shape=max_shape,
            compression=compression,
            optional=optional,
            tile=tile,
            shard_rows=shard_rows,
        )
        if len(spec.shape) not in (1, 2):
            raise SchemaError(f"A sound's shape is (frames,) or (frames, channels), not {shape}.")
        if spec.dtype.name not in sounds.DTYPES:
            raise SchemaError(f"A sound's dtype is one of {sounds.DTYPES}, not {spec.dtype.name}.")
        self._set(sample_rate=sample_rate)

    def encode(self, value: Any) -> tuple[Any]:
        if files.is_file(value):
            with sounds.opened(value) as sound:
                self._check_rate(sound.header.sample_rate)
                frames = sound.read(self.dtype)
            return (frames[:, 0] if len(self.shape) == 1 and frames.shape[1] == 1 else frames,)
        if is_pair(value):
            value, rate = value
            self._check_rate(rate)
            if len(self.shape) == 2 and getattr(value, "ndim", 0) == 1:
                value = value[:, None]  # soundfile gives mono one axis
        return (value,)

    def _check_rate(self, rate: Any) -> None:
        if self.sample_rate is not None and rate != self.sample_rate:
            raise DTypeError(
                f"the sample rate is {rate} Hz, but the field's is {self.sample_rate} Hz. "
                "Resample the sound, or declare sample_rate=None to admit any."
            )


def is_pair(value: Any) -> bool:
    """Whether it is `(frames, rate)`, as `soundfile.read` returns."""
    pair = isinstance(value, tuple) and len(value) == 2
    return pair and not is_scalar(value[0]) and is_scalar(value[1])
