"""Arrow's text stays packed on its way to a sink, and acts as its Python objects would."""

import pickle

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tfsynth.columns.arrow import from_arrow
from tfsynth.columns.block import Column, PackedText


def parts(column):
    absent = None if column.absent is None else column.absent.tolist()
    return len(column), column.values.tolist(), [s.tolist() for s in column.splits], absent


TEXT, PLACE = st.binary(max_size=3), st.integers(0, 7)


@given(st.lists(TEXT) | st.lists(st.none() | TEXT) | st.lists(st.lists(TEXT)), PLACE, PLACE)
def test_it_is_cut_joined_and_pickled_like_objects(cells, start, length):
    is_nested = any(isinstance(cell, list) for cell in cells)
    ends = [[b"a"], [b"b\0", b""]] if is_nested else [b"a", b"b\0"]
    _, packed = from_arrow("text", pa.array([ends[0], *cells, *ends]).slice(1))
    assert isinstance(packed, PackedText)
    plain = Column(packed.values, packed.splits, packed.absent)
    assert plain.values.tolist()[-2:] == (ends[1] if is_nested else ends)
    start = min(start, len(cells))
    ours, theirs = (Column.concatenate([c.cut(start, start + length), c]) for c in (packed, plain))
    assert parts(pickle.loads(pickle.dumps(ours))) == parts(theirs)
