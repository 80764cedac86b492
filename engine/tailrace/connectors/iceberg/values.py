"""Single values in Iceberg's binary form, in which bounds and partition values are kept.

A *plain* value is a number, text or bytes: a date or time is its count from 1970, and a decimal is
unscaled. Python's own dates would not reach far enough.
"""

import struct
import uuid
from collections.abc import Sequence
from decimal import Context, Decimal
from typing import Any

import pyarrow as pa

from tailrace.connectors.iceberg.schema import kind_of, parameters, spark_type
from tailrace.datatypes import utf8

_PACKING = {
    "boolean": "<?",
    "int": "<i",
    "date": "<i",
    "float": "<f",
    "double": "<d",
    **dict.fromkeys(("long", "time", "timestamp", "timestamptz"), "<q"),
}
_BEFORE_PROMOTION = {"<q": "<i", "<d": "<f"}
_EXACT = Context(prec=76)


def to_bytes(value: Any, target: str) -> bytes:
    """A decimal may also be given as Avro and Parquet keep it, in bytes."""
    if packing := _PACKING.get(target):
        return struct.pack(packing, value)
    if target.startswith("decimal"):
        number = value if isinstance(value, int) else int.from_bytes(value, signed=True)
        return number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, signed=True)
    return value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value)


def from_bytes(data: bytes, target: str) -> Any:
    if packing := _PACKING.get(target):
        older = _BEFORE_PROMOTION.get(packing, packing)
        return struct.unpack(older if len(data) == 4 else packing, data)[0]
    if target.startswith("decimal"):
        return int.from_bytes(data, signed=True)
    return data.decode(errors="surrogateescape") if target == "string" else data


def scalar_bytes(value: pa.Scalar, target: str) -> bytes | None:
    if not value.is_valid:
        return None
    if pa.types.is_temporal(value.type):
        return to_bytes(value.value, target)
    if pa.types.is_decimal(value.type):
        return to_bytes(int(value.as_py().scaleb(value.type.scale, _EXACT)), target)
    return to_bytes(value.as_buffer() if target == "string" else value.as_py(), target)


def as_array(values: Sequence[bytes | None], target: str) -> pa.Array:
    """With the type that a column of the table has in a query."""
    layout = spark_type({"name": "", "type": target}).arrow()
    if target == "string":
        return utf8.from_bytes(pa.array(values, pa.binary()))

    def convert(data: bytes) -> Any:
        value = from_bytes(data, target)
        if kind_of(target) == "decimal":
            return Decimal(value).scaleb(-parameters(target)[1], _EXACT)
        if target == "uuid":
            return str(uuid.UUID(bytes=value))
        return value * 1000 if target == "time" else value

    return pa.array([None if data is None else convert(data) for data in values], layout)
