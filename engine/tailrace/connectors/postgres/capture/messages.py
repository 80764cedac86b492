"""pgoutput's inserts, updates and deletes of one table, cut into columns of text."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.datatypes.changes import DELETED, UNCHANGED
from tailrace.formats.by_column import array_of
from tailrace.native import kernel, run_loop
from tailrace.native.primitives import Bytes, Longs, Offsets

_INSERT, _UPDATE, _DELETE, _NEW = b"IUDN"
_TEXT, _KEPT = b"tu"
_ADDS, _REMOVES, _REPLACES = range(3)
"""What a row does. One that replaces comes just after its own old version, which is removed."""
_COLUMN = re.compile(rb".([^\0]*)\0.{8}", re.DOTALL)
_RELATION_HEAD = re.compile(rb".{5}[^\0]*\0[^\0]*\0.{3}", re.DOTALL)


class Incomplete(Exception):
    """The changes do not have all of a row's values, so only a new snapshot has them."""


def column_names(relation: memoryview) -> list[str]:
    head = _RELATION_HEAD.match(relation)
    assert head
    return [name.decode() for name in _COLUMN.findall(relation[head.end() :])]


@kernel
def _find_values(data: Bytes, width: int, spans: Offsets, states: Bytes, roles: Longs) -> int:
    """Notes each value's start, end and state, and each row's role. Returns the number of rows."""
    at, rows, has_old = 0, 0, 0
    while at < len(data):
        mark = data[at]
        if mark == _INSERT or mark == _UPDATE or mark == _DELETE:  # noqa: SIM109
            at, has_old = at + 5, 0
            continue
        roles[rows] = _REMOVES if mark != _NEW else _REPLACES if has_old else _ADDS
        at, has_old = at + 3, 1
        for column in range(width):
            value = rows * width + column
            states[value] = data[at]
            at, size = at + 1, 0
            if states[value] == _TEXT:
                for n in range(4):
                    size = size << 8 | data[at + n]
                at += 4
            spans[2 * value] = at
            at += size
            spans[2 * value + 1] = at
        rows += 1
    return rows


def changes_in(
    messages: bytearray, count: int, sent: Sequence[str], wanted: dict[str, str]
) -> dict[str, pa.Array]:
    """`sent` are the messages' columns. `wanted` has the table's name for each of the schema's."""
    if not set(sent).issuperset(wanted.values()):
        raise Incomplete
    width, most = len(sent), 2 * count
    spans, all_states = np.empty(2 * most * width, np.int32), np.empty(most * width, np.uint8)
    all_roles = np.empty(most, np.int64)
    rows = run_loop(_find_values, 2 * len(messages), messages, width, spans, all_states, all_roles)
    states, roles = all_states[: rows * width], all_roles[:rows]
    # Each second item of this array is a value, and the others are the gaps.
    is_valid = np.repeat(states == _TEXT, 2)[:-1]
    items = array_of(pa.string(), is_valid, spans[: 2 * len(states)], np.frombuffer(messages, "B"))
    places: np.ndarray = np.arange(rows * width).reshape(rows, width)
    places = places[:, [sent.index(name) for name in wanted.values()]]
    # An update leaves out a large value that it has not changed, but the old version may have it.
    is_kept = (states[places] == _KEPT) & (roles != _REMOVES)[:, None]
    from_old = is_kept & (roles == _REPLACES)[:, None]
    places[from_old] -= width
    if (states[places[from_old]] != _TEXT).any():
        raise Incomplete
    is_kept &= ~from_old
    ends = np.concatenate([[0], np.cumsum(is_kept.sum(axis=1))]).astype(np.int32)
    kept = pa.array(list(wanted)).take(np.nonzero(is_kept)[1])
    return {name: items.take(2 * places[:, n]) for n, name in enumerate(wanted)} | {
        DELETED.name: pa.array(roles == _REMOVES),
        UNCHANGED.name: pa.ListArray.from_arrays(ends, kept),
    }
