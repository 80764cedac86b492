"""Partition transforms, over whole columns."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.catalog.definitions import PartitionField
from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import schema, values
from tailrace.errors import Refused, excerpt, suggest

FIRST_FIELD_ID = 1000
_TIMES = ("timestamp", "timestamptz")
_CUTTABLE = ("int", "long", "decimal", "string", "binary")
_SOURCES = {
    **dict.fromkeys(("year", "month", "day"), ("date", *_TIMES)),
    "hour": _TIMES,
    "truncate": _CUTTABLE,
    "bucket": (*_CUTTABLE, "date", *_TIMES, "uuid", "fixed"),
}
_ALIASES = {"date": "day", "date_hour": "hour"}
_SUFFIXES = {"identity": "", "truncate": "_trunc"}


def parse_field(text: str) -> PartitionField:
    """From Spark's spelling: `city`, `days(at)` or `bucket(16, id)`."""
    if not (call := re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text, re.S)):
        return PartitionField(text.strip().strip("`"))
    name = _ALIASES.get(call[1].lower(), call[1].lower().removesuffix("s"))
    given = [argument.strip() for argument in call[2].split(",")]
    numbers = [int(each) for each in given if re.fullmatch("[0-9]{1,9}", each)]
    columns = [each.strip("`") for each in given if not each.isdigit()]
    takes_number = name in ("bucket", "truncate")
    if name not in (*_SOURCES, "identity") or (len(columns), len(numbers)) != (1, takes_number):
        raise Refused(
            f"cannot be partitioned by {excerpt(text)}. Give a column, or one of years(c), "
            "months(c), days(c), hours(c), bucket(N, c) and truncate(N, c)."
        )
    return PartitionField(columns[0], name, *numbers)


def new_field(wanted: PartitionField, struct: Json, field_id: int) -> Json:
    paths = {schema.dotted(p).lower(): p for p in schema.walk(struct) if not schema.is_repeated(p)}
    if not (path := paths.get(wanted.column.lower())):
        raise Refused(
            f"cannot be partitioned by {excerpt(wanted.column)}, which is none of its columns."
            + suggest(wanted.column, paths)
        )
    source, name = path[-1]["type"], wanted.transform
    kind = schema.kind_of(source)
    if not isinstance(source, str) or kind not in _SOURCES.get(name, [kind]):
        raise Refused(f"cannot be partitioned by {wanted}, because {wanted.column} is {kind}.")
    if wanted.argument is not None and wanted.argument < 1:
        raise Refused(f"cannot be partitioned by {wanted}. The number must be at least 1.")
    return {
        "name": schema.dotted(path) + _SUFFIXES.get(name, f"_{name}"),
        "transform": f"{name}[{wanted.argument}]" if wanted.argument else name,
        "source-id": path[-1]["id"],
        "field-id": field_id,
    }


def new_spec(wanted: Sequence[PartitionField], struct: Json) -> list[Json]:
    made = [new_field(each, struct, FIRST_FIELD_ID + n) for n, each in enumerate(wanted)]
    require_distinct(made, struct)
    return made


def require_distinct(spec: Sequence[Json], struct: Json) -> None:
    names = [field["name"] for field in spec]
    for field in spec:
        is_taken = field["transform"] != "identity" and schema.child_named(struct, field["name"])
        if is_taken or names.count(field["name"]) > 1:
            raise Refused(
                f"cannot have the partition field {field['name']}, because a column or another "
                "partition field has that name. Rename the column, or leave the field out."
            )


def described(field: Json, column: str) -> PartitionField:
    transform = field["transform"]
    return PartitionField(column, schema.kind_of(transform), *schema.parameters(transform))


def is_known(transform: str) -> bool:
    return schema.kind_of(transform) in (*_SOURCES, "identity", "void")


def result_type(transform: str, source: str) -> str:
    if schema.kind_of(transform) in ("year", "month", "hour", "bucket"):
        return "int"
    return "date" if transform == "day" else source


def transformed(transform: str, column: pa.Array) -> pa.Array:
    """The column has the layout of a data file."""
    column = getattr(column, "storage", column)
    match schema.kind_of(transform), schema.parameters(transform):
        case "identity", _:
            return column
        case "void", _:
            return pa.nulls(len(column), pa.int32())
        case "truncate", [width]:
            return _truncated(column, width)
        case "bucket", [buckets]:
            numbers = (_hashes(column) & 0x7FFFFFFF) % buckets
        case unit, _:
            stored = "D" if pa.types.is_date(column.type) else "us"
            code = {"year": "Y", "month": "M", "day": "D", "hour": "h"}[unit]
            numbers = _longs(column).view(f"M8[{stored}]").astype(f"M8[{code}]").view(np.int64)
    return pa.array(numbers.astype(np.int32), mask=_nulls(column))


def _nulls(column: pa.Array) -> np.ndarray | None:
    return np.asarray(column.is_null()) if column.null_count else None


def _longs(column: pa.Array) -> np.ndarray:
    numbers = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return np.asarray(numbers.fill_null(0), np.int64)


def _truncated(column: pa.Array, width: int) -> pa.Array:
    if pa.types.is_integer(column.type):
        numbers = np.asarray(column.fill_null(0))
        return pa.array(numbers - numbers % width, mask=_nulls(column))
    if pa.types.is_decimal(column.type):
        # Wide enough for any rounding. The scale does not matter to an unscaled value.
        whole = column.view(pa.decimal128(dt.MAX_PRECISION, 0)).cast(pa.decimal256(50, 0))
        lower = pc.round_to_multiple(whole, pa.scalar(width).cast(whole.type), round_mode="down")
        return lower.cast(pa.decimal128(dt.MAX_PRECISION, 0))
    cut = pc.utf8_slice_codeunits if column.type == pa.string() else pc.binary_slice
    return cut(column, 0, width)


def _hashes(column: pa.Array) -> np.ndarray:
    if pa.types.is_decimal(column.type):
        coded = column.dictionary_encode()
        distinct = [values.scalar_bytes(value, "decimal") for value in coded.dictionary]
        column = pa.array(distinct, pa.binary()).take(coded.indices)
    elif pa.types.is_primitive(column.type):
        words = _longs(column).view(np.uint32).reshape(-1, 2)
        return _murmur3(words, 8)
    column = column.cast(pa.binary()).fill_null(b"")
    lengths, hashes = np.asarray(pc.binary_length(column)), np.zeros(len(column), np.uint32)
    order = np.argsort(lengths, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        if size := int(lengths[rows[0]]):
            data = np.frombuffer(column.take(rows).buffers()[2], np.uint8, len(rows) * size)
            padded = np.pad(data.reshape(-1, size), [(0, 0), (0, -size % 4)])
            hashes[rows] = _murmur3(padded.view(np.uint32), size)
    return hashes


def _murmur3(words: np.ndarray, size: int) -> np.ndarray:
    """The standard 32-bit hash of each row of `size` bytes. Spark's `hash` ends differently."""

    def rotated(word: np.ndarray, bits: int) -> np.ndarray:
        return np.asarray(word << bits | word >> 32 - bits)

    state = np.zeros(len(words), np.uint32)
    for n, word in enumerate(words.T):
        state ^= rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        if n < size // 4:
            state = rotated(state, 13) * 5 + 0xE6546B64
    state ^= size
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16
