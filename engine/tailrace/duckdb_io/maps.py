"""Maps, which DuckDB sees as lists of entries.

It checks the keys of its own maps value by value, whenever it reads or makes one, and that takes
ten times as long as a lookup. The layouts are the same, so nothing is copied. An entry's fields are
`key` and `value`, and any other struct's are numbered, which tells the two apart in a result.
"""

from functools import lru_cache

import pyarrow as pa

from tailrace.datatypes import relabel

_ENTRY = ["key", "value"]


@lru_cache(4096)
def as_lists(layout: pa.DataType) -> pa.DataType:
    if pa.types.is_map(layout):
        parts = as_lists(layout.key_type), as_lists(layout.item_type)
        return pa.list_(pa.struct(zip(_ENTRY, parts, strict=True)))
    if pa.types.is_list(layout):
        inner = as_lists(layout.value_type)
        return layout if inner == layout.value_type else pa.list_(inner)
    if pa.types.is_struct(layout):
        return pa.struct(field.with_type(as_lists(field.type)) for field in layout)
    return layout


@lru_cache(4096)
def as_maps(layout: pa.DataType) -> pa.DataType:
    if pa.types.is_list(layout):
        inner = as_maps(layout.value_type)
        if pa.types.is_struct(inner) and inner.names == _ENTRY:
            return pa.map_(*(field.type for field in inner))
        return layout if inner == layout.value_type else pa.list_(inner)
    if pa.types.is_struct(layout):
        return pa.struct(field.with_type(as_maps(field.type)) for field in layout)
    return layout


def with_maps(rows: pa.Table) -> pa.Table:
    """A result of DuckDB's, with its lists of entries as maps."""
    for n, layout in enumerate(rows.schema.types):
        if layout.num_fields and (wanted := as_maps(layout)) != layout:
            rows = rows.set_column(n, rows.field(n).name, relabel(rows[n], wanted))
    return rows
