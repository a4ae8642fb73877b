"""Decides whether a writer's work can follow the commits that got in before it."""

from dataclasses import dataclass
from typing import Any

from ragzarr.commit.snapshot import News
from ragzarr.format.manifest import Manifest
from ragzarr.format.ranges import Ranges

_ABSENT: Any = object()


@dataclass(frozen=True)
class Work:
    """What a writer did to `base`."""

    base: Manifest
    result: Manifest
    kept: int
    resized: bool  # by `resize`, whose row numbers cannot shift as an append's do
    rows: dict[str, Ranges]


def changed_keys(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    def text(values: dict[str, Any], key: str) -> str:
        return repr(values.get(key, _ABSENT))  # 1, 1.0 and True are different values

    return [key for key in {**before, **after} if text(before, key) != text(after, key)]


def replaced_tensors(before: Manifest, after: Manifest) -> list[str]:
    """Those that were dropped, or dropped and added again, or laid out anew."""
    now = {name: tensor.id for name, tensor in after.tensors.items()}
    return [name for name, tensor in before.tensors.items() if now.get(name) != tensor.id]


def find_clash(work: Work, news: News) -> str | None:
    """What the other writers did that rules this work out, or None."""
    if work.result.commit in news.revoked:
        return "vacuumed this handle's staged data"
    if news.replaced or news.latest is None:
        return "replaced or deleted the dataset"
    theirs = news.latest.manifest
    if work.resized and news.resized:
        return "changed the length, which this handle resized"
    for what, part in (("attribute", "attrs"), ("field", "fields")):
        base, mine, other = (getattr(each, part) for each in (work.base, work.result, theirs))
        both = set(changed_keys(base, mine)).intersection(changed_keys(base, other))
        for key in both.intersection(changed_keys(mine, other)):
            return f'changed the {what} "{key}" too'
    return _schema_clash(work, news, theirs) or _row_clash(work, news)


def _schema_clash(work: Work, news: News, theirs: Manifest) -> str | None:
    dropped = replaced_tensors(work.base, work.result)
    for name in replaced_tensors(work.base, theirs):
        grown = name not in dropped and work.result.tensors[name] != work.base.tensors[name]
        if name in dropped or grown or name in work.rows or work.result.length > work.kept:
            return f'dropped or replaced the tensor "{name}"'
    for name in dropped:
        if name in news.rows or news.resized:
            return f'wrote to the tensor "{name}", which this handle dropped or replaced'
    return None


def _row_clash(work: Work, news: News) -> str | None:
    cut_by_them = Ranges([(news.kept, work.base.length)])
    cut_by_us = Ranges([(work.kept, work.base.length)])
    for name in {**work.rows, **news.rows}:
        mine = work.rows.get(name, Ranges()) | cut_by_us
        row = mine.first_shared(news.rows.get(name, Ranges()) | cut_by_them)
        if row is not None:
            return f'changed "{name}" row {row} too'
    return None
