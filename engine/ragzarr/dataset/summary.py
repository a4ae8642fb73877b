"""A dataset's summary as HTML, for notebooks and the preview page. It reads no object."""

import json
from html import escape
from typing import Any

from ragzarr.dataset.catalogs import catalog_of
from ragzarr.dataset.view import View

_MAX_ENTRIES = 200
_MAX_CHARACTERS = 300


def text(value: str, limit: int = _MAX_CHARACTERS) -> str:
    """Users' text, shortened, as HTML that stays text in an element or a quoted attribute."""
    shown = value if len(value) <= limit else f"{value[:limit]}…"
    return escape(shown.replace("\0", "␀").encode(errors="replace").decode())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def summary(view: View) -> str:
    manifest = view.snapshot.manifest
    declared = {name: repr(each) for name, each in catalog_of(view).schema.items()}
    attrs = {name: json.dumps(each, ensure_ascii=False) for name, each in view.attrs.items()}
    return (
        f'<div class="ragzarr"><p><strong>{text(view.snapshot.storage.url)}</strong>: '
        f"{counted(view.length, 'row')}, version {manifest.version}</p>"
        f"{_table('Name', 'Holds', declared)}{_table('Attribute', 'Value', attrs)}</div>"
    )


def _table(key: str, value: str, entries: dict[str, Any]) -> str:
    if not entries:
        return ""
    left = ' style="text-align:left"'  # notebooks align cells to the right
    rows = [
        f"<tr><td{left}>{text(name)}</td><td{left}><code>{text(each)}</code></td></tr>"
        for name, each in list(entries.items())[:_MAX_ENTRIES]
    ]
    if len(entries) > _MAX_ENTRIES:
        rows.append(f'<tr><td colspan="2"{left}>and {len(entries) - _MAX_ENTRIES:,} more</td></tr>')
    return f"<table><tr><th{left}>{key}</th><th{left}>{value}</th></tr>{''.join(rows)}</table>"
