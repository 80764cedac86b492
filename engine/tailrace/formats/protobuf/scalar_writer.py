"""Columns of numbers, strings and symbols as the values of a field, without its tag."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.errors import QueryError, excerpt
from tailrace.formats.binary_columns import numbers_of, packed, unscaled_bytes
from tailrace.formats.by_column import validity
from tailrace.formats.pieces import Piece, varints, zigzag_varints
from tailrace.formats.protobuf.descriptors import Dialect, FieldDescriptor, kind_of, scalar_type
from tailrace.formats.protobuf.scalars import mismatch

Written: TypeAlias = tuple[list[Piece], np.ndarray]
"""The bytes, and which values proto3 leaves out. A null is written as the field's default."""
_UNSIGNED = ("uint", "fixed")
_ALSO_IN_SPARK = {"uint32": dt.BIGINT, "uint64": dt.decimal(20, 0)}


def scalar_writer(
    field: FieldDescriptor, kind: Type, *, is_exact: bool
) -> Callable[[pa.Array], Written]:
    own = scalar_type(field, Dialect())
    if field.enum_type:
        fits = kind in (dt.STRING, dt.INT)
    elif own.is_integer and is_exact:
        fits = kind.is_integer or kind == dt.DATE or (kind.kind == "decimal" and not kind.scale)
    elif own.is_integer:
        narrow = (dt.TINYINT, dt.SMALLINT, dt.DATE) if own == dt.INT else ()
        fits = kind in (own, *narrow, _ALSO_IN_SPARK.get(kind_of(field)))
    else:
        fits = kind == own or (is_exact and own == dt.DOUBLE and kind in (dt.FLOAT, dt.INT))
    if not (fits or kind == dt.VOID):
        raise mismatch(field, kind)
    return partial(_write, field, kind, own, is_exact)


def _write(
    field: FieldDescriptor, kind: Type, own: Type, is_exact: bool, values: pa.Array
) -> Written:
    name = kind_of(field)
    if kind == dt.VOID:
        values = pa.nulls(len(values), own.arrow())
    if name in ("string", "bytes"):
        values = values.fill_null(field.default_value) if values.null_count else values
        sizes = numbers_of(pc.binary_length(values))
        # Spark writes empty bytes, which is harmless.
        return [varints(sizes), values], (sizes == 0) & (is_exact or name == "string")
    if field.enum_type:
        numbers = _symbols(field, values)
    elif own.is_integer:
        numbers = _integers(field, values, is_exact or kind.kind == "decimal")
    else:
        numbers = numbers_of(values.cast(own.arrow() if own.is_float else pa.uint8()))
    if values.null_count and field.default_value:
        default = field.default_value if own.is_float else np.uint64(field.default_value % 2**64)
        numbers = np.where(validity(values), numbers, np.array(default).astype(numbers.dtype))
    if own.is_float:
        return [packed(numbers, f"<f{numbers.itemsize}")], numbers.view(f"i{numbers.itemsize}") == 0
    if name == "uint32":
        numbers = numbers.astype(np.uint32)
    if "fixed" in name:
        return [packed(numbers, "<i4" if name.endswith("32") else "<i8")], numbers == 0
    return [(zigzag_varints if name.startswith("sint") else varints)(numbers)], numbers == 0


def _integers(field: FieldDescriptor, values: pa.Array, must_fit: bool) -> np.ndarray:
    """Their lowest 64 bits."""
    name = kind_of(field)
    values = values.view(pa.int32()) if pa.types.is_date(values.type) else values
    bits, is_decimal = int(name[-2:]), pa.types.is_decimal(values.type)
    low, high = (
        (0, 2**bits) if name.startswith(_UNSIGNED) else (-(2 ** (bits - 1)), 2 ** (bits - 1))
    )
    for extreme in pc.min_max(values).as_py().values() if must_fit else ():
        if extreme is not None and not low <= extreme < high:
            raise QueryError(
                f"A value does not fit Protobuf's {name} field {field.full_name}.",
                detail=f"It is {extreme}.",
            )
    if is_decimal:
        return np.where(validity(values), unscaled_bytes(values).view(np.int64)[:, 0], 0)
    return numbers_of(values).astype(np.int64, copy=False)


def _symbols(field: FieldDescriptor, values: pa.Array) -> np.ndarray:
    symbols = field.enum_type.values
    numbers = [each.number for each in symbols]
    known = [each.name for each in symbols] if values.type == pa.string() else numbers
    places = pc.index_in(values, pa.array(known, values.type))
    if places.null_count > values.null_count:
        odd = values.filter(pc.and_(places.is_null(), values.is_valid()))[0].as_py()
        raise QueryError(
            f"[CANNOT_CONVERT_SQL_VALUE_TO_PROTOBUF_ENUM_TYPE] A value of {field.name} is not "
            f"among {excerpt(', '.join(map(str, known)), 300)}.",
            detail=f"It is {excerpt(str(odd))}.",
        )
    return np.where(validity(values), np.array(numbers, np.int64)[numbers_of(places)], 0)
