"""Values as MySQL's literals, made a column at a time. Spark's driver sends the same."""

from collections.abc import Sequence
from datetime import tzinfo

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.connectors.columns import evaluate
from tailrace.connectors.relational.texts import json_text, plain_text
from tailrace.datatypes import Field, Type, relabel
from tailrace.errors import BadInput
from tailrace.formats import pieces, zones
from tailrace.formats.by_column import array_of, bytes_of, validity
from tailrace.formats.datetimes import micros_of

_FIRST_DAY, _DAY_AFTER_LAST = -719_162, 2_932_897  # Of the years 1 to 9999.


def literals(rows: pa.Table, fields: Sequence[Field], zone: tzinfo) -> pa.Table:
    """A null stays null. A TIMESTAMP has the zone's clock."""
    made = (_literals(rows[n], field, zone) for n, field in enumerate(fields))
    return pa.table({f"c{n}": column for n, column in enumerate(made)})


def _literals(column: pa.ChunkedArray, field: Field, zone: tzinfo) -> pa.Array:
    kind = field.type
    values = relabel(column, kind.internal()).combine_chunks()
    if kind == dt.TIMESTAMP:
        values = array_of(values.type, validity(values), zones.to_wall(micros_of(values), zone))
    _require_storable(values, field)
    if kind == dt.BOOLEAN:
        values = values.cast(pa.int8())
    if pa.types.is_integer(values.type) or kind == dt.STRING:
        text = values.cast(pa.string())
    else:
        text = evaluate(_text("c", kind), pa.table({"c": values}))[0].combine_chunks()
    if kind == dt.STRING or kind.is_nested:
        data = bytes_of(text)[0]
        for special in (each for each in "\\'" if ord(each) in data):
            text = pc.replace_substring(text, special, 2 * special)
    if kind.is_numeric or kind in (dt.BOOLEAN, dt.VOID):
        return text.view(pa.binary())
    return pieces.joined([b"X'" if kind == dt.BINARY else b"'", text, b"'"], len(text))


def _text(value: str, kind: Type) -> str:
    if kind.is_nested:
        return json_text(value, kind)
    return f"hex({value})" if kind == dt.BINARY else plain_text(value, kind)


def _require_storable(values: pa.Array, field: Field) -> None:
    problem = None
    if field.type.is_float and pc.all(pc.is_finite(values)).as_py() is False:
        problem = "NaN or an infinity"
    if field.type.is_datetime:
        is_date = field.type == dt.DATE
        ends = pc.min_max(values.view(pa.int32() if is_date else pa.int64())).as_py().values()
        days = ((end or 0) // (1 if is_date else dt.DAY_US) for end in ends)
        if not all(_FIRST_DAY <= day < _DAY_AFTER_LAST for day in days):
            problem = "a year outside 1 to 9999"
    if problem:
        raise BadInput(
            f"The column {field.name} has {problem}, which MySQL cannot store. The batch was not "
            "committed. Make such values null with CASE, or cast the column to STRING.",
            detail="",
        )
