"""Pictures, masks, boxes and waveforms as inline HTML."""

import base64
import io

import numpy as np

from ragzarr import _extras
from ragzarr.dataset.summary import text
from ragzarr.format.types import Array, Shape
from ragzarr.schema.fields import BBox

_EDGE = 400  # pixels of a thumbnail's longer side
_TINY = 96  # smaller pictures are enlarged to this, unsmoothed
_COLUMNS = 200
_CHANNELS = 4
_HUES = ("#ffd43b", "#4dd4f7", "#ff8787", "#69db7c", "#da8ff7", "#ffa94d", "#91a7ff", "#c0eb75")


def picture(pixels: Array, overlay: str = "") -> str:
    height, width = pixels.shape[:2]
    pixels = _thinned(pixels, 3 * _EDGE)
    if pixels.ndim == 3 and pixels.shape[2] not in (2, 3, 4):
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
    image = _extras.require("PIL.Image", "image").fromarray(_as_bytes(pixels))
    image.thumbnail((_EDGE, _EDGE))
    tiny = max(height, width) < _TINY
    kind = "jpeg" if image.mode in ("L", "RGB") and not tiny else "png"
    out = io.BytesIO()
    image.save(out, kind, quality=80)
    shown = max(width * min(max(max(height, width), _TINY), _EDGE) // max(height, width), 1)
    return (
        f'<div class="picture" style="width:{shown}px"><img class="{"tiny" * tiny}" '
        f'alt="{height} by {width} pixels" '
        f'src="data:image/{kind};base64,{base64.b64encode(out.getvalue()).decode()}">{overlay}</div>'
    )


def _thinned(pixels: Array, edge: int) -> Array:
    step = -(-max(pixels.shape[:2]) // edge)
    return pixels[::step, ::step]


def _as_bytes(pixels: Array) -> Array:
    """Other dtypes have no agreed white, so they are stretched from zero or their least value."""
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    values = _finite(pixels)
    values -= min(values.min(), 0)
    stretched: Array = (values / (values.max() or 1) * 255).round().astype(np.uint8)
    return stretched


def _finite(values: Array) -> Array:
    found: Array = np.where(np.isfinite(values), values.real, 0).astype(float).clip(-1e300, 1e300)
    return found


def mask(numbers: Array) -> str:
    """Zero is dark and the others are coloured. A stack of masks is laid into one."""
    while numbers.ndim > 2:
        axis = int(np.argmin(numbers.shape))
        numbers = np.where(numbers.any(axis), numbers.argmax(axis) + 1, 0)
    numbers = _thinned(numbers, 3 * _EDGE).astype(np.int64)
    colours = np.array([list(bytes.fromhex(hue[1:])) for hue in (*_HUES, "#20242c")], np.uint8)
    return picture(colours[np.where(numbers == 0, -1, (numbers - 1) % len(_HUES))])


def boxes(field: BBox, values: Array, shape: Shape, classes: list[tuple[int, str]]) -> str:
    values = _finite(values)
    first, second = values[:, :2], values[:, 2:]
    if field.format == "yxyx":
        first, second = first[:, ::-1], second[:, ::-1]
    size = second - first if field.format in ("xyxy", "yxyx") else second
    corner = first - size / 2 if field.format == "cxcywh" else first
    whole = 1 if field.normalized else np.array([shape[1], shape[0]] * 2)
    drawn = []
    for at, (x, y, w, h) in enumerate((100 * np.hstack([corner, size]) / whole).clip(-999, 999)):
        number, name = classes[at] if classes else (0, "")
        place = f"left:{x:.2f}%;top:{y:.2f}%;width:{w:.2f}%;height:{h:.2f}%"
        label = f"<span>{text(name, 30)}</span>" if name else ""
        hue = _HUES[number % len(_HUES)]
        drawn.append(f'<div class="box" style="{place};--hue:{hue}">{label}</div>')
    return "".join(drawn)


def waveform(frames: Array) -> str:
    """The least and the greatest value in each column, for the first few channels."""
    frames = frames.reshape(len(frames), -1)[:, :_CHANNELS]
    starts = np.unique(np.linspace(0, len(frames), _COLUMNS, endpoint=False).astype(np.int64))
    low, high = (_finite(each.reduceat(frames, starts)) for each in (np.fmin, np.fmax))
    scale = -48 / (max(np.abs(low).max(), np.abs(high).max(), 1e-300))
    drawn = []
    for channel in range(frames.shape[1]):
        outline = [*enumerate(high[:, channel]), *reversed(list(enumerate(low[:, channel])))]
        points = " ".join(f"{x},{y * scale:.0f}" for x, y in outline)
        drawn.append(
            f'<svg class="wave" role="img" aria-label="waveform" preserveAspectRatio="none" '
            f'viewBox="0 -50 {max(len(starts) - 1, 1)} 100"><path d="M{points}Z"/></svg>'
        )
    return "".join(drawn)
