"""TensorFlow Datasets, read without TensorFlow."""

import contextlib
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from ragzarr._extras import require
from ragzarr.errors import ArgumentError
from ragzarr.interop.files import Path, SourceError, blaming
from ragzarr.interop.frameworks import checked_count
from ragzarr.interop.nesting import Refused, attempt, list_of
from ragzarr.interop.source import Skips, Source
from ragzarr.schema.declare import Tensor
from ragzarr.schema.fields import Audio, BBox, Bytes, ClassLabel, Image, List, Text

_FORMATS = ("array_record", "parquet")  # those that can be read by row
_SAMPLED_ROWS = 64


def from_tfds(
    dataset: Any,
    *,
    split: str | None = None,
    num: int | None = None,
    data_dir: Path | None = None,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
) -> Source:
    """A dataset's name, or its builder. TFDS downloads and prepares it if it has to.

    `split` may be left out if there is only one. `num` takes only the first examples.
    """
    tfds, num = require("tensorflow_datasets", "tfds"), checked_count(num)
    builder = _prepared(tfds, dataset, data_dir)
    splits = list(builder.info.splits)
    if split is None and len(splits) != 1:
        raise ArgumentError(f"split must be one of {splits}, or a slice such as 'train[:10%]'.")
    split, features = split or splits[0], builder.info.features
    schema = _declare(tfds.features, features, "")
    try:
        examples = builder.as_data_source(split, decoders=_kept_encoded(tfds, features, schema, ""))
    except (ValueError, KeyError, AssertionError) as error:
        raise ArgumentError(f"{builder.name} cannot give the split {split!r}: {error}") from error
    rows = range(len(examples))[:num]
    _refine(examples, schema, rows)
    return Source(
        f"{builder.name} ({split})",
        schema,
        rows,
        partial(_read, examples, schema),
        exclude=exclude,
        skips=Skips(skip_errors),
        attrs={"tfds": {"name": builder.info.full_name, "split": split}},
        large_items=False,
    )


def _prepared(tfds: Any, dataset: Any, data_dir: Path | None) -> Any:
    if isinstance(dataset, str):
        try:
            dataset = tfds.builder(dataset, data_dir=data_dir, file_format=_FORMATS[0])
        except ValueError as error:
            raise ArgumentError(" ".join(str(error).split())[-400:]) from error
    elif not isinstance(dataset, tfds.core.DatasetBuilder):
        raise ArgumentError(f"Expected a name or a TFDS builder, not a {type(dataset).__name__}.")
    if not dataset.is_prepared():
        if _format_of(dataset) not in _FORMATS:
            dataset.info.set_file_format(_FORMATS[0], override=True)
        dataset.download_and_prepare()
    if (found := _format_of(dataset)) not in _FORMATS:
        raise ArgumentError(
            f"{dataset.name} is prepared as {found}, which only TensorFlow reads. Prepare it in "
            'another data_dir, with file_format="array_record".'
        )
    return dataset


def _format_of(builder: Any) -> str:
    return getattr(builder.info.file_format, "value", "tfrecord")


def _declare(kinds: Any, feature: Any, name: str) -> dict[str, Any]:
    """By full name. TFDS gives a sequence of dicts as a dict of sequences, as we store it."""
    if isinstance(feature, kinds.FeaturesDict):
        groups = (
            _declare(kinds, each, f"{name}/{key}".lstrip("/")) for key, each in feature.items()
        )
        return {key: declared for group in groups for key, declared in group.items()}
    if isinstance(feature, kinds.Sequence):
        inner = _declare(kinds, feature.feature, name)
        return {key: attempt(_sequence_of, each) for key, each in inner.items()}
    return {name or "data": attempt(_leaf, kinds, feature)}


def _sequence_of(inner: Any) -> Any:
    if isinstance(inner, BBox) and inner.shape == (4,):
        return inner.replace(shape=(None, 4))
    if isinstance(inner, Image):
        return List(inner.replace(encoding=None))
    return list_of(inner, None)


def _leaf(kinds: Any, feature: Any) -> Any:
    if isinstance(feature, kinds.ClassLabel) and feature.num_classes:
        names = feature.names if len(set(feature.names)) == feature.num_classes else None
        return ClassLabel(names, num_classes=feature.num_classes)
    if isinstance(feature, kinds.Text):
        return Text()
    if isinstance(feature, kinds.Image):
        plain = np.dtype(feature.np_dtype) != np.uint8
        encoding = None if plain else "png"
        return Image(feature.shape, feature.np_dtype, encoding=encoding)
    if isinstance(feature, kinds.BBoxFeature):
        given = getattr(getattr(feature, "bbox_format", None), "name", "REL_YXYX")
        scale, _, order = given.lower().rpartition("_")
        return BBox((4,), feature.np_dtype, format=order, normalized=bool(scale))
    if isinstance(feature, kinds.Audio):
        sound = attempt(Audio, feature.sample_rate, feature.shape, feature.np_dtype)
        return Tensor(feature.shape, feature.np_dtype) if isinstance(sound, Refused) else sound
    if not isinstance(feature, kinds.Tensor):
        return Refused(f"no field matches its feature, {type(feature).__name__}")
    if np.dtype(feature.np_dtype).kind not in "OSU":
        return Tensor(
            feature.shape, feature.np_dtype, optional=getattr(feature, "_optional", False)
        )
    declared: Any = Bytes()  # TensorFlow's strings need not be text
    for _ in feature.shape:
        declared = List(declared)
    return declared


def _kept_encoded(tfds: Any, feature: Any, schema: dict[str, Any], name: str) -> Any:
    """The decoders that leave images as their files."""
    if isinstance(feature, tfds.features.FeaturesDict):
        found = {
            key: _kept_encoded(tfds, each, schema, f"{name}/{key}".lstrip("/"))
            for key, each in feature.items()
        }
        return {key: decoder for key, decoder in found.items() if decoder} or None
    return tfds.decode.SkipDecoding() if getattr(schema.get(name), "encoding", None) else None


def _refine(examples: Any, schema: dict[str, Any], rows: range) -> None:
    """Features tell neither of unlabelled splits nor which format images really have."""
    names = [
        name
        for name, declared in schema.items()
        if isinstance(declared, ClassLabel) or getattr(declared, "encoding", None)
    ]
    for row in rows[:: max(len(rows) // _SAMPLED_ROWS, 1)] if names else ():
        with contextlib.suppress(SourceError):  # it fails again in its turn
            for name, value in _read(examples, schema, row, names)[0].items():
                if value is None:
                    schema[name] = schema[name].replace(optional=True)
                elif isinstance(value, bytes) and value.startswith(b"\xff\xd8"):
                    schema[name] = schema[name].replace(encoding="jpeg")


def _read(examples: Any, schema: dict[str, Any], row: int, names: list[str]) -> list[Any]:
    with blaming(f"Example {row}"):
        example, found = examples[row], {}
        for name in names:
            value = example
            for key in name.split("/") if isinstance(example, Mapping) else ():
                value = value[key]
            found[name] = _converted(schema[name], value)
        return [found]


def _converted(declared: Any, value: Any) -> Any:
    if isinstance(declared, List):
        return [_converted(declared.inner, each) for each in value]
    if isinstance(declared, Text | Bytes) or getattr(declared, "encoding", None):
        value = value.item() if isinstance(value, np.ndarray) else value
        data = value.encode() if isinstance(value, str) else bytes(value)
        return data.decode() if isinstance(declared, Text) else data
    return None if isinstance(declared, ClassLabel) and value < 0 else value
