"""The catalog of a view, made on first use and kept for as long as the view."""

import weakref

from ragzarr.dataset.view import View
from ragzarr.schema.catalog import Catalog

_made: weakref.WeakKeyDictionary[View, Catalog] = weakref.WeakKeyDictionary()


def catalog_of(view: View) -> Catalog:
    catalog = _made.get(view)
    if (
        catalog is None
        or catalog.documents != view.fields
        or catalog.specs.keys() != view.columns.keys()
    ):
        specs = {name: column.meta.spec for name, column in dict(view.columns).items()}
        catalog = _made[view] = Catalog(specs, view.fields)
    return catalog


def forget(view: View) -> None:
    """Call this after changing the spec of a tensor, which `catalog_of` does not look at."""
    _made.pop(view, None)
