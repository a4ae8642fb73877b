"""A model of a disk that keeps only what was synced, and perhaps some of the rest."""

import os
import random
import stat
from pathlib import Path

import pytest

import ragzarr as rz
from ragzarr.storage.local import LocalStorage
from tests.commit.scenarios import OLD, SCENARIOS, check_next_writer, start, state
from tests.support.seam import Watched


class Disk:
    """A file's content lasts once the file is synced, and its name once its folder is."""

    def __init__(self, root, monkeypatch):
        self.root = Path(root)
        self.synced = {}  # inode -> a file's bytes, or a folder's {name: (inode, is a folder)}
        self.held = []  # open descriptors, so that no inode number is used twice
        monkeypatch.setattr(os, "fsync", self.fsync)

    def fsync(self, descriptor):
        status = os.fstat(descriptor)
        self.held.append(os.dup(descriptor))
        if stat.S_ISDIR(status.st_mode):
            self.synced[status.st_ino] = self.entries(descriptor)
        else:
            path = next(p for p in self.root.rglob("*") if p.stat().st_ino == status.st_ino)
            self.synced[status.st_ino] = path.read_bytes()

    def entries(self, folder):
        with os.scandir(folder) as found:
            return {each.name: (each.inode(), each.is_dir()) for each in found}

    def after_power_loss(self, lasts):
        """Key -> bytes. `lasts()` decides on each change to a folder that was not synced."""
        folders = [self.root, *filter(Path.is_dir, self.root.rglob("*"))]
        now = {path.stat().st_ino: self.entries(path) for path in folders}

        def walk(inode, prefix):
            old = self.synced.get(inode, {})
            new = now.get(inode, {})
            for name in sorted({*old, *new}):
                match (new if lasts() else old).get(name):
                    case (child, True):
                        yield from walk(child, f"{prefix}{name}/")
                    case (child, False):
                        yield prefix + name, self.synced.get(child, b"")

        return dict(walk(self.root.stat().st_ino, ""))

    def close(self):
        for descriptor in self.held:
            os.close(descriptor)


def crash_images(place, monkeypatch, commit, *, durable):
    """What the disk may hold after each step of the commit, and once it was acknowledged."""
    with monkeypatch.context() as patch:
        disk, chance = Disk(place.url, patch), random.Random(0)
        start(place, durable=True)
        choices = [lambda: False, lambda: True, *[lambda: chance.random() < 0.5] * 2]
        during = []

        def hook(number, name, arguments, done):
            if done:
                during.extend(map(disk.after_power_loss, choices))

        commit(Watched(LocalStorage(place.url, durable=durable), hook))
        after = list(map(disk.after_power_loss, choices))
        disk.close()
    return during, after


def restored(new_place, image):
    place = new_place("memory")
    for key, data in image.items():
        place.storage().put(key, [data])
    return place


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_power_loss_at_each_step(new_place, monkeypatch, scenario):
    commit, new = SCENARIOS[scenario]
    during, after = crash_images(new_place("local"), monkeypatch, commit, durable=True)
    distinct = {
        frozenset(item for item in image.items() if "/tmp/" not in item[0]): image
        for image in during + after
    }
    assert len(distinct) > 3
    for image in distinct.values():
        place = restored(new_place, image)
        assert state(place.open()) in ([new] if image in after else [OLD, new])
        check_next_writer(place)


def test_the_model_catches_a_commit_that_is_not_synced(new_place, monkeypatch):
    _, after = crash_images(new_place("local"), monkeypatch, SCENARIOS["append"][0], durable=False)
    assert state(restored(new_place, after[0]).open()) == OLD
    with pytest.raises(rz.CorruptionError):
        state(restored(new_place, after[1]).open())
