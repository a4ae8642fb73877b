"""The same random steps on a dataset and on lists of NumPy arrays."""

import copy
import tempfile

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import ragzarr as rz
from ragzarr.format.chunks import COMPRESSIONS
from ragzarr.format.spec import DTYPES
from tests.support.checks import noise, same, same_in_zarr
from tests.support.places import Place

MOST = 5  # on a ragged axis


@st.composite
def tensors(draw):
    shape = tuple(draw(st.lists(st.sampled_from([None, None, 1, 3]), max_size=3)))
    bounded = draw(st.booleans())
    small_tile = draw(st.tuples(*(st.integers(2, 6) for _ in shape)))
    return rz.Tensor(
        shape,
        draw(st.sampled_from(DTYPES)),
        max_shape=tuple(size or MOST for size in shape) if bounded else None,
        compression=draw(st.sampled_from(["auto", "auto", *COMPRESSIONS])),
        optional=draw(st.booleans()),
        tile=draw(st.sampled_from([None, small_tile])),
        shard_rows=draw(st.sampled_from([None, 1, 4, 6, 32])),
    )


def blank(spec):
    return None if spec.optional else np.zeros(spec.blank_shape, spec.dtype)


def row_indices(length):
    numbers = st.lists(st.integers(-length, length - 1), max_size=6) if length else st.just([])
    masks = hnp.arrays(bool, length)
    return st.one_of(st.slices(length), numbers, masks)


class Machine(RuleBasedStateMachine):
    @initialize(
        first=tensors(), second=tensors(), length=st.integers(0, 3), seed=st.integers(0, 99)
    )
    def create(self, first, second, length, seed):
        self.folder = tempfile.TemporaryDirectory()
        self.place = Place("local", self.folder.name)
        self.rng = np.random.default_rng(seed)
        self.specs = {"a": first, "group/b": second}
        self.rows = {name: [blank(spec)] * length for name, spec in self.specs.items()}
        self.ds = self.place.create(self.specs, length=length)
        self.mark_committed()

    def teardown(self):
        if hasattr(self, "ds"):
            self.ds.rollback()
            self.folder.cleanup()

    def mark_committed(self):
        self.committed = copy.deepcopy((self.specs, self.rows))
        self.resized = self.reshaped = False
        self.base_length = self.length

    @property
    def length(self):
        return len(self.rows["a"])

    def sample(self, spec):
        if spec.optional and self.rng.random() < 0.25:
            return None
        shape = [size or self.rng.integers(0, MOST + 1) for size in spec.shape]
        return noise(self.rng, shape, spec.dtype)

    def columns(self, count, specs=None):
        specs = specs or self.specs
        return {name: [self.sample(spec) for _ in range(count)] for name, spec in specs.items()}

    def pick(self, data):
        return data.draw(st.sampled_from(list(self.specs)))

    @rule(
        count=st.sampled_from([1, 2, 5, 20, 40]), how=st.sampled_from(["columns", "rows", "each"])
    )
    def add_rows(self, count, how):
        columns = self.columns(count)
        rows = [{name: columns[name][at] for name in columns} for at in range(count)]
        if how == "each":
            for row in rows:
                self.ds.append(row)
        else:
            self.ds.extend(columns if how == "columns" else iter(rows))
        for name, samples in columns.items():
            self.rows[name] = self.rows[name] + samples

    @rule(count=st.sampled_from([0, 3, 40]))
    def extend_and_fail(self, count):
        def rows():
            for _ in range(count):
                yield {name: self.sample(spec) for name, spec in self.specs.items()}
                self.ds[-1]  # a read moves the row on from its queue
            raise ZeroDivisionError

        with pytest.raises(ZeroDivisionError):
            self.ds.extend(rows())

    @rule(data=st.data())
    def overwrite(self, data):
        name, index = self.pick(data), data.draw(row_indices(self.length))
        numbers = np.arange(self.length)[index].tolist()
        samples = self.columns(len(numbers))[name]
        self.ds[name, index] = samples
        for row, sample in zip(numbers, samples, strict=True):
            self.rows[name][row] = sample

    @precondition(lambda self: self.length)
    @rule(data=st.data())
    def overwrite_one(self, data):
        name, row = self.pick(data), data.draw(st.integers(-self.length, self.length - 1))
        self.ds[name, row] = self.rows[name][row] = self.sample(self.specs[name])

    @precondition(lambda self: self.length)
    @rule(data=st.data(), write=st.booleans())
    def region(self, data, write):
        name, row = self.pick(data), data.draw(st.integers(0, self.length - 1))
        sample = self.rows[name][row]
        if sample is None or not sample.ndim:
            return
        index = data.draw(hnp.basic_indices(sample.shape, allow_newaxis=True))
        index = (index if isinstance(index, tuple) else (index,)) or (...,)
        if write:
            sample = self.rows[name][row] = sample.copy()
            value = noise(self.rng, np.shape(sample[index]), sample.dtype)
            self.ds[(name, row, *index)] = sample[index] = value
        same(self.ds[(name, row, *index)], np.array(sample[index], order="C"))

    @rule(data=st.data())
    def read(self, data):
        name, index = self.pick(data), data.draw(row_indices(self.length))
        self.compare(self.ds, name, index)

    def compare(self, ds, name, index):
        spec = self.specs[name]
        expected = [self.rows[name][row] for row in np.arange(self.length)[index]]
        shapes = [spec.blank_shape if each is None else each.shape for each in expected]
        assert list(map(tuple, ds[name].shapes[index].tolist())) == shapes
        if not (spec.ragged or spec.optional):
            expected = np.array(expected, spec.dtype).reshape(-1, *spec.shape)
        same(ds[name, index], expected)

    @rule(change=st.integers(-25, 8))
    def resize(self, change):
        length = max(self.length + change, 0)
        self.ds.resize(length)
        self.resized = True
        for name, spec in self.specs.items():
            self.rows[name] = (self.rows[name] + [blank(spec)] * 8)[:length]

    @rule(spec=tensors(), again=st.booleans())
    def drop_or_add(self, spec, again):
        self.reshaped = True
        if "c" in self.specs:
            self.ds.drop_tensor("c")
            del self.specs["c"], self.rows["c"]
            if not again:
                return
        self.ds.add_tensor("c", spec)
        self.specs["c"], self.rows["c"] = spec, [blank(spec)] * self.length

    @precondition(lambda self: not self.resized and not self.reshaped)
    @rule(count=st.sampled_from([1, 7]), data=st.data())
    def lose_a_race(self, count, data):
        """Another handle appends first, so this one's appended rows move down."""
        columns = self.columns(count)
        with self.place.open("r+") as other:
            other.extend(columns)
        for name, samples in columns.items():
            self.rows[name][self.base_length : self.base_length] = samples
            self.committed[1][name] += samples
        self.base_length += count
        if data.draw(st.booleans()):
            self.ds.commit()
        self.ds.refresh()
        self.commit()

    @rule()
    def commit(self):
        self.ds.commit()
        self.mark_committed()
        group, reader = self.place.zarr(), self.place.open()
        assert reader.schema == self.specs
        for name, samples in self.rows.items():
            same_in_zarr(group, name, samples)
            self.compare(reader, name, slice(None))
        assert self.place.verify() == []
        assert not [key for key in self.place.keys() if "/staged/" in key]

    @rule()
    def rollback(self):
        self.ds.rollback()
        self.specs, self.rows = self.committed
        self.mark_committed()

    @rule()
    def read_all(self):
        for name in self.specs:
            self.compare(self.ds, name, slice(None))

    @invariant()
    def same_length(self):
        assert len(self.ds) == self.length


TestAgainstLists = Machine.TestCase
TestAgainstLists.settings = settings(max_examples=40, stateful_step_count=25)
