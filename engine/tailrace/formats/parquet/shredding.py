"""VARIANT columns, of which a writer may have moved some members to typed columns."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.formats.variant import Temporal
from tailrace.formats.variant.binary import MISSING, decode, encode


def is_variant(stored: pa.DataType) -> bool:
    parts = set(stored.names) if pa.types.is_struct(stored) else set()
    return {"metadata"} < parts <= {"metadata", "value", "typed_value"}


def variants(stored: pa.StructArray) -> pa.Array:
    kind, parts = dt.VARIANT.arrow(), dict(zip(stored.type.names, stored.flatten(), strict=True))
    columns = [parts.get("value"), parts["metadata"]]
    if "typed_value" in parts:
        trees = _trees(stored, parts["metadata"].to_pylist())
        encoded = [encode(None if tree is MISSING else tree) for tree in trees]
        columns = [pa.array([each[n] for each in encoded], pa.binary()) for n in (0, 1)]
    columns = [pa.array(column).cast(pa.binary()) for column in columns]
    return pa.StructArray.from_arrays(columns, type=kind, mask=stored.is_null())


def _trees(group: pa.StructArray, metadata: list[bytes]) -> Iterator[Any]:
    """Of a struct with `value`, `typed_value` or both. An object's members may be in either."""
    parts, absent = dict(zip(group.type.names, group.flatten(), strict=True)), pa.nulls(len(group))
    typed = parts.get("typed_value", absent)
    rows = zip(parts.get("value", absent).to_pylist(), typed.is_valid().to_pylist(), strict=True)
    for (data, is_typed), tree, keys in zip(rows, _typed(typed, metadata), metadata, strict=True):
        rest = MISSING if data is None else decode((data, keys))
        if not is_typed:
            yield rest
        else:
            yield tree | rest if isinstance(tree, dict) and isinstance(rest, dict) else tree


def _typed(values: pa.Array, metadata: list[bytes]) -> list[Any]:
    stored, is_a = values.type, pa.types
    if is_a.is_struct(stored):
        rows = zip(*(_trees(member, metadata) for member in values.flatten()), strict=True)
        return [
            {
                name: tree
                for name, tree in zip(stored.names, row, strict=True)
                if tree is not MISSING
            }
            for row in rows
        ]
    if is_a.is_list(stored):
        lengths = pc.list_value_length(values).fill_null(0).to_pylist()
        repeated = [keys for keys, n in zip(metadata, lengths, strict=True) for _ in range(n)]
        items = (None if tree is MISSING else tree for tree in _trees(values.flatten(), repeated))
        return [list(islice(items, n)) for n in lengths]
    if is_a.is_date(stored):
        return [Temporal(dt.DATE, n) for n in values.view(pa.int32()).to_pylist()]
    if is_a.is_timestamp(stored):
        kind = dt.TIMESTAMP if stored.tz else dt.TIMESTAMP_NTZ
        return [Temporal(kind, n) for n in values.cast(kind.arrow()).view(pa.int64()).to_pylist()]
    if is_a.is_float32(stored):
        return list(np.asarray(values.fill_null(0)))
    return list(values.to_pylist())
