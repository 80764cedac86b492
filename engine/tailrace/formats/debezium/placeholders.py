"""What Debezium sends in place of a large value that an update has left as it was."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import Field
from tailrace.datatypes.changes import UNCHANGED
from tailrace.formats.binary_columns import numbers_of
from tailrace.formats.by_column import array_of

_TEXT = "__debezium_unavailable_value"
_IN_UUID_ARRAYS = "b68a35a7-17ad-35b3-af2a-ae46edb4545a"


def is_placeholder(values: pa.Array) -> np.ndarray:
    """A list has it as its one item, or its bytes as numbers. A map has it as its one key."""
    kind, found = values.type, np.zeros(len(values), bool)
    if kind in (pa.string(), pa.binary()):
        return np.asarray(pc.equal(values, pa.scalar(_TEXT, kind)).fill_null(False))
    if not (pa.types.is_list(kind) or pa.types.is_map(kind)):
        return found
    lists = values.view(pa.list_(kind.field(0)))
    has_numbers = pa.types.is_integer(lists.type.value_type)
    size = len(_TEXT) if has_numbers else 1
    rows = np.flatnonzero(numbers_of(pc.list_value_length(lists)) == size)
    items = lists.take(rows).flatten()
    items = items.field(0) if pa.types.is_map(kind) else items
    if has_numbers:
        found[rows] = (numbers_of(items).reshape(-1, size) == list(_TEXT.encode())).all(axis=1)
    elif items.type == pa.string():
        found[rows] = pc.is_in(items, pa.array([_TEXT, _IN_UUID_ARRAYS]))
    else:
        found[rows] = is_placeholder(items)
    return found


def unchanged_names(masks: Mapping[Field, np.ndarray], count: int) -> pa.Array:
    """For each row, the columns whose mask is true."""
    used = {field.name: mask for field, mask in masks.items() if mask.any()}
    rows, columns = np.nonzero(np.array(list(used.values())).reshape(len(used), count).T)
    offsets = np.searchsorted(rows, np.arange(count + 1)).astype(np.int32)
    names = pa.array(list(used), pa.string()).take(columns)
    return array_of(UNCHANGED.type.arrow(), np.diff(offsets), offsets, children=[names])
