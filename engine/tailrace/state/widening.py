"""State rows that were written before the query gave some of its numbers a wider type."""

from collections.abc import Sequence

import pyarrow as pa

from tailrace.datatypes import Type


def widened(rows: pa.Table, kinds: Sequence[Type]) -> pa.Table:
    fields = (
        field.with_type(_with_numbers_of(field.type, kind.arrow()))
        for field, kind in zip(rows.schema, kinds, strict=True)
    )
    schema = pa.schema(fields)
    if schema == rows.schema:
        return rows
    columns = [  # Casting to a double may round.
        column.cast(field.type, safe="double" not in str(field.type))
        for column, field in zip(rows.columns, schema, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _with_numbers_of(stored: pa.DataType, wanted: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(stored):
        pairs = zip(stored, wanted, strict=True)
        return pa.struct(a.with_type(_with_numbers_of(a.type, b.type)) for a, b in pairs)
    if pa.types.is_list(stored) or pa.types.is_large_list(stored):
        item = stored.value_field.with_type(_with_numbers_of(stored.value_type, wanted.value_type))
        return pa.list_(item) if pa.types.is_list(stored) else pa.large_list(item)
    return wanted if _is_number(stored) and _is_number(wanted) else stored


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_float64(kind))
