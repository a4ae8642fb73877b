"""The preview page. It has no script and loads nothing; users' text passes through `text`."""

from importlib import resources

import numpy as np

from ragzarr.cli.page.cards import card
from ragzarr.cli.page.histograms import panel
from ragzarr.dataset.dataset import Dataset
from ragzarr.dataset.summary import counted, text

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_NAMES = 200


def render(dataset: Dataset, rows: int) -> str:
    schema = dict(list(dataset.schema.items())[:_MAX_NAMES])
    length = len(dataset)
    shown = np.linspace(0, length - 1, min(rows, length)).round().astype(int).tolist()
    title = text(dataset.url.rstrip("/").rpartition("/")[2])
    style = resources.files(__name__).joinpath("style.css").read_text(encoding="utf-8")
    panels = "".join(panel(dataset, name, each) for name, each in schema.items() if length)
    cards = "".join(card(dataset, schema, row) for row in shown)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title} · ragzarr</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
{dataset._repr_html_()}
{_section("Shapes", panels)}
{_section(f"Samples <small>{len(shown):,} of {counted(length, 'row')}</small>", cards)}
</body>
</html>
"""


def _section(heading: str, boxes: str) -> str:
    return f'<h2>{heading}</h2><div class="grid">{boxes}</div>' if boxes else ""
