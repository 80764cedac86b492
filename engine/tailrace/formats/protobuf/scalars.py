"""The words that the scanner found for a field of numbers, strings or symbols, as a column."""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type, utf8
from tailrace.formats.avro.schemas import InvalidSchema
from tailrace.formats.by_column import array_of
from tailrace.formats.json.spans import gathered
from tailrace.formats.json.tokens import MAX_BYTES
from tailrace.formats.protobuf.descriptors import Dialect, FieldDescriptor, kind_of, scalar_type
from tailrace.formats.protobuf.scanner import Scan, is_checked_text

Absent: TypeAlias = Literal["null", "default", "null like zero"]
Converter: TypeAlias = Callable[[Scan, np.ndarray, np.ndarray, np.ndarray, Absent], pa.Array]
"""It takes each value's record, its word, and whether it is set."""


def mismatch(field: FieldDescriptor, kind: Type) -> InvalidSchema:
    own = field.message_type.name if field.message_type else kind_of(field)
    repeated = "repeated " if field.is_repeated else ""
    return InvalidSchema(f"has {field.name} as {repeated}{own}, which does not fit {kind}")


def absent_rule(field: FieldDescriptor, *, emits_defaults: bool) -> Absent:
    """Without `optional`, proto3 cannot tell zero from absent. Spark makes both null."""
    is_entry = field.containing_type.GetOptions().map_entry
    if field.has_default_value or is_entry or (emits_defaults and not field.has_presence):
        return "default"
    return "null" if field.has_presence else "null like zero"


def only_where(mask: np.ndarray, values: pa.Array) -> pa.Array:
    return values if mask.all() else pc.if_else(mask, values, pa.scalar(None, values.type))


def converter(field: FieldDescriptor, kind: Type, dialect: Dialect) -> Converter:
    own = scalar_type(field, dialect)
    if field.enum_type:
        fits = kind == dt.STRING or kind.is_integer
    elif own in (dt.STRING, dt.BINARY):
        if kind not in (own, dt.BINARY):
            raise mismatch(field, kind)
        return partial(_bytes, field, kind)
    elif own.is_float:
        fits = kind in (own, dt.DOUBLE)
    else:
        is_days = (own, kind) == (dt.INT, dt.DATE)
        fits = kind == own or is_days or (own.is_numeric and kind.is_numeric and not kind.scale)
    if not fits:
        raise mismatch(field, kind)
    return partial(_scalars, field, kind, kind_of(field) in dialect.unsigned)


def _bytes(
    field: FieldDescriptor,
    kind: Type,
    scan: Scan,
    records: np.ndarray,
    tokens: np.ndarray,
    is_set: np.ndarray,
    absent: Absent,
) -> pa.Array:
    if absent == "null like zero":
        tokens = tokens * (tokens >> 4 & MAX_BYTES > 0)
    elif absent == "default" and not field.default_value:
        tokens = tokens | 1  # An empty value at the start of the data.
    values = gathered(scan.data, tokens).view(pa.binary())
    if kind == dt.STRING:
        is_valid = is_checked_text(field)
        values = values.view(pa.string()) if is_valid else utf8.decoded(utf8.java_string, values)
    return values.fill_null(field.default_value) if absent == "default" else values


def _scalars(
    field: FieldDescriptor,
    kind: Type,
    is_unsigned: bool,
    scan: Scan,
    records: np.ndarray,
    words: np.ndarray,
    is_set: np.ndarray,
    absent: Absent,
) -> pa.Array:
    own = kind_of(field)
    if is_narrow := own.endswith("32") or own in ("enum", "float"):
        words = words.astype(np.int32)
    is_valid = words != 0 if absent == "null like zero" else is_set | (absent == "default")
    values = _numbers(own, words, is_unsigned)
    if absent == "default" and (default := field.default_value):
        if isinstance(default, int):  # An unsigned one may have to wrap around.
            default = np.array(default % 2**64, np.uint64).astype(values.dtype)
        values = np.where(is_set, values, default).astype(values.dtype)
    if kind == dt.BOOLEAN:
        return array_of(pa.bool_(), is_valid, np.packbits(values, bitorder="little"))
    if kind == dt.STRING:
        return _symbols(field, values, is_valid)
    if kind.is_float:
        return array_of(kind.arrow(), is_valid, values.astype(kind.arrow().to_pandas_dtype()))
    bits = dt.INTEGER_BITS.get(kind.kind, 32)
    most = 10**kind.precision - 1 if kind.kind == "decimal" else 2 ** (bits - 1) - 1
    if most < 2 ** ((32 if is_narrow else 64) - (not is_unsigned)) - 1:
        least = -most - (kind.kind != "decimal")
        misfits = records[is_valid & ((values > most) | (values < least))]
        scan.reject(misfits, f"{field.name} does not fit {kind}")
    if kind.kind != "decimal":
        return array_of(kind.arrow(), is_valid, values.astype(f"i{bits // 8}", copy=False))
    low = values.astype(np.int64)
    return array_of(kind.arrow(), is_valid, np.stack([low, (low >> 63) * (not is_unsigned)], 1))


def _numbers(own: str, words: np.ndarray, is_unsigned: bool) -> np.ndarray:
    width = words.itemsize
    if own == "bool":
        return words.astype(bool)
    if own in ("float", "double"):
        return words.view(f"f{width}")
    if own.startswith("sint"):
        halved: np.ndarray = (words.view(f"u{width}") >> 1).view(words.dtype)
        return np.asarray(halved ^ -(words & 1))
    return words.view(f"u{width}") if is_unsigned else words


def _symbols(field: FieldDescriptor, numbers: np.ndarray, is_valid: np.ndarray) -> pa.Array:
    enum, coded = field.enum_type, array_of(pa.int32(), is_valid, numbers).dictionary_encode()
    known = {each.number: each.name for each in reversed(enum.values)}  # The first alias wins.
    found = coded.dictionary.to_pylist()
    names = [known.get(n) or f"UNKNOWN_ENUM_VALUE_{enum.name}_{n}" for n in found]
    return pa.array(names, pa.string()).take(coded.indices)
