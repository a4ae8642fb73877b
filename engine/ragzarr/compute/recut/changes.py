"""From the options `tensors`, `tile`, `shard_rows` and `compression` to the target's schema."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ragzarr.dataset.joining import Contents
from ragzarr.dataset.view import View
from ragzarr.dataset.views import contents
from ragzarr.errors import ArgumentError, SchemaError
from ragzarr.format.keys import inside
from ragzarr.format.layout import choose_layout
from ragzarr.format.spec import Spec
from ragzarr.schema.catalog import Catalog
from ragzarr.schema.declare import flatten


def chosen(views: Sequence[View], wanted: Any) -> list[Contents]:
    """What each source has under these names: a tensor's, a field's or a group's. None is all."""
    if wanted is None:
        return list(map(contents, views))
    if isinstance(wanted, str):
        wanted = [wanted]
    if not isinstance(wanted, Iterable) or not (wanted := list(wanted)):
        raise ArgumentError(f"tensors must be a list of one or more names, not {wanted!r}.")
    return [
        contents(view).only(
            [name for group in wanted for name in _under(view, view.columns, group)]
        )
        for view in views
    ]


def _under(view: View, names: Iterable[str], group: Any) -> list[str]:
    found = [name for name in names if isinstance(group, str) and inside(name, group)]
    if found:
        return found
    if isinstance(group, str) and any(inside(name, group) for name in view.columns):
        raise ArgumentError(f'An option names "{group}", which is not among the tensors to copy.')
    raise view.unknown(str(group))


def changed(view: View, contents: Contents, options: Mapping[str, Any]) -> Contents:
    """`options` has the ones that were given. `view` is a source, for messages."""
    specs = dict(contents.specs)
    for option, given in options.items():
        if isinstance(given, Mapping):
            # Shorter names first, so that a tensor's own value wins over its group's.
            pairs = sorted(flatten(given), key=lambda pair: len(pair[0]))
            groups = [(_under(view, specs, group), value) for group, value in pairs]
        else:
            groups = [(list(specs), given)]
        for names, value in groups:
            for name in _tiled_by(value, names, specs) if option == "tile" else names:
                try:
                    specs[name] = specs[name].replace(**{option: value})
                except SchemaError as error:
                    raise SchemaError(f'"{name}": {error}') from None
    known = Catalog(contents.specs, contents.fields).fields
    if lost := known.keys() - Catalog(specs, contents.fields).fields.keys():
        raise SchemaError(f'The field "{min(lost)}" cannot be stored with {dict(options)}.')
    return contents._replace(specs=specs)


def _tiled_by(tile: Any, names: list[str], specs: Mapping[str, Spec]) -> list[str]:
    """Of several tensors, a tile is meant for those with as many axes that are tiled at all."""
    if tile is None or len(names) == 1:
        return names
    axes = len(tile) if isinstance(tile, Sequence) or np.ndim(tile) else 1
    fitting = [name for name in names if len(specs[name].shape) == axes]
    if not fitting:
        raise SchemaError(
            f"tile={tile!r} has {axes} axes, and no tensor has as many. Give a tile for each "
            'tensor by name, as in {"image": (256, 256, 3)}.'
        )
    return [name for name in fitting if choose_layout(specs[name]).chunk_rows == 1] or fitting
