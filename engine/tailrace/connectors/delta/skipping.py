"""The limits of a column's values in each file, by partition values and statistics."""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import columns
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.mutable.protocol import Bounds
from tailrace.datatypes import Field, Type
from tailrace.datatypes.zone import session_zone

_PREFIX_CHARS = 32
_TOP = "\U0010ffff" * 2
_DOUBLE_DIGITS = 15


def bounds(snapshot: Snapshot, adds: Sequence[Json], column: Field) -> Bounds | None:
    """None if the log says nothing reliable about such a column."""
    field, kind = columns.field_named(snapshot.struct, column.name), column.type
    if not field:
        return None
    name = columns.physical_name(field, columns.mapping_mode(snapshot))
    if field["name"] in snapshot.partition_by:
        texts = [add["partitionValues"].get(name) or None for add in adds]
        values = columns.parse_values(texts, kind, session_zone())[0]
        return Bounds(values, values)
    if not _has_exact_statistics(kind):
        return None
    found = [json.loads(add.get("stats") or "{}", parse_float=str, parse_int=str) for add in adds]
    lows, highs = (
        [(each.get(side) or {}).get(name) for each in found] for side in ("minValues", "maxValues")
    )
    if kind.kind == "string":  # Writers cut a long one short, and not all then round it up.
        highs = [
            text and (text if len(text) < _PREFIX_CHARS else text[: _PREFIX_CHARS - 1] + _TOP)
            for text in highs
        ]
    lower, upper = (columns.parse_values(texts, kind, "UTC")[0] for texts in (lows, highs))
    if kind.is_timestamp:  # They are cut to milliseconds.
        margin = pa.scalar(999, pa.duration("us"))
        lower, upper = pc.subtract(lower, margin), pc.add(upper, margin)
    return Bounds(lower, upper)


def _has_exact_statistics(kind: Type) -> bool:
    """Some writers leave NaN out, and store a decimal's limits as doubles."""
    if kind.kind == "decimal":
        return kind.precision <= _DOUBLE_DIGITS
    return kind.is_integer or kind.is_datetime or kind.kind == "string"
