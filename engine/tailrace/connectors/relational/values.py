"""A server's text for a column, as typed values."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type
from tailrace.formats import numbers, record_format
from tailrace.formats.by_column import validity
from tailrace.formats.decoding import Request

_BOOLEANS = pa.array(["f", "t", "0", "1", "false", "true"])


def typed(
    text: pa.Array, kind: Type, request: Request, *, converts: bool
) -> tuple[pa.Array, np.ndarray]:
    """The values, and a mask of those that do not fit. A nested value's text is JSON."""
    if kind.is_nested:
        return _from_json(text, kind, request)
    if kind.is_datetime:
        values = replace(request, permissive=False).times(text, kind)
    elif kind == dt.BOOLEAN:
        values = pc.bit_wise_and(pc.index_in(text, _BOOLEANS), 1).cast(pa.bool_())
    elif kind.is_numeric:
        values = numbers.parse(text, kind)
        if converts and kind.is_integer and values.null_count > text.null_count:
            values = numbers.parse(pc.replace_substring_regex(text, r"\.\d*$", ""), kind)
    else:
        values = text.cast(kind.arrow())
    return values, validity(text) & ~validity(values)


def decimal_of(precision: int, scale: int, *, converts: bool) -> Type:
    """A wider one than Spark has gives up fraction digits. Spark itself gives up all it can."""
    if (excess := precision - dt.MAX_PRECISION) > 0:
        scale = scale - excess if converts else min(scale, 18)
    return dt.decimal(precision, max(0, scale))


def _from_json(text: pa.Array, kind: Type, request: Request) -> tuple[pa.Array, np.ndarray]:
    fields = (Field("v", kind),)
    records = pc.binary_join_element_wise('{"v":', text.fill_null("null"), "}", "")
    decoder = record_format("json", replace(request, fields=fields, schema=fields))
    decoded = decoder.decode_column(records.cast(pa.binary()))
    places, is_bad = np.full(len(text), -1), np.zeros(len(text), bool)
    places[decoded.origins] = np.arange(len(decoded.origins))
    is_bad[[reject.index for reject in decoded.rejects]] = True
    return decoded.table[0].combine_chunks().take(pa.array(places, mask=places < 0)), is_bad
