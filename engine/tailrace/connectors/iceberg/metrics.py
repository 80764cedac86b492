"""A data file's counts and bounds for each column, by which readers skip it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg import schema, values
from tailrace.errors import Refused, excerpt

NAMES = ("column_sizes", "value_counts", "null_value_counts", "nan_value_counts")
BOUNDS = ("lower_bounds", "upper_bounds")
_PREFIX = "write.metadata.metrics."
_USUAL_COLUMNS = 100
_SURROGATES = range(0xD800, 0xE000)


class Mode(NamedTuple):
    has_bounds: bool
    length: int | None = None


def modes(struct: Json, properties: Mapping[str, str]) -> dict[int, Mode]:
    """For each field that gets metrics. Its refusal needs `naming`."""
    paths = (path for path in schema.walk(struct) if not schema.is_repeated(path))
    leaves = sorted((p for p in paths if isinstance(p[-1]["type"], str)), key=len)
    most = properties.get(f"{_PREFIX}max-inferred-column-defaults", "")
    found = {}
    for n, path in enumerate(leaves):
        usual = "truncate(16)" if n < (int(most) if most.isdigit() else _USUAL_COLUMNS) else "none"
        default = properties.get(f"{_PREFIX}default", usual)
        text = properties.get(f"{_PREFIX}column.{schema.dotted(path)}", default).lower().strip()
        if not re.fullmatch(r"none|counts|full|truncate\([1-9]\d*\)", text):
            raise Refused(
                f"has the metrics mode {excerpt(text)}. Use none, counts, truncate(N) or full."
            )
        if text != "none":
            found[path[-1]["id"]] = Mode(text != "counts", *schema.parameters(text))
    return found


def of_file(
    data: bytes, rows: pa.Table, paths: Mapping[int, list[Json]], wanted: Mapping[int, Mode]
) -> Json:
    """From the file's footer, as JSON. Each column's list follows `NAMES` and `BOUNDS`."""
    footer = pq.read_metadata(pa.BufferReader(data))
    groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
    leaves, columns = (leaf for field in rows.schema for leaf in _leaves(field)), {}
    for index, field_id in enumerate(leaves):
        chunks = [group.column(index) for group in groups]
        facts = [chunk.statistics for chunk in chunks]
        if (mode := wanted.get(field_id)) is None or not all(f and f.has_null_count for f in facts):
            continue
        kind, nans = paths[field_id][-1]["type"], None
        if kind in ("float", "double"):
            nans = pc.sum(pc.is_nan(_values(rows, paths[field_id])), min_count=0).as_py()
        filled = [each for each in facts if each.num_values]
        # Spark sorts NaN last, but would skip the file by an upper bound that leaves it out.
        is_bounded = mode.has_bounds and filled and not nans and all(f.has_min_max for f in filled)
        bounds = _bounds(filled, kind, mode.length) if is_bounded else (None, None)
        columns[str(field_id)] = [
            sum(chunk.total_compressed_size for chunk in chunks),
            len(rows),
            sum(each.null_count for each in facts),
            nans,
            *(None if bound is None else bound.hex() for bound in bounds),
        ]
    firsts = (group.column(0) for group in groups)
    offsets = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in firsts]
    return {"columns": columns, "offsets": offsets}


def as_fields(found: Json) -> Json:
    """What `of_file` found, as a manifest has it."""
    fields: Json = {"split_offsets": found["offsets"]}
    for n, name in enumerate((*NAMES, *BOUNDS)):
        convert: Any = bytes.fromhex if name in BOUNDS else int
        given = ((key, each[n]) for key, each in found["columns"].items() if each[n] is not None)
        fields[name] = [{"key": int(key), "value": convert(value)} for key, value in given]
    return fields


def _leaves(field: pa.Field) -> list[int]:
    """The ids of Parquet's columns, in their order."""
    if not field.type.num_fields:
        return [int(field.metadata[schema.FIELD_ID])]
    return [leaf for n in range(field.type.num_fields) for leaf in _leaves(field.type.field(n))]


def _values(rows: pa.Table, path: list[Json]) -> pa.ChunkedArray:
    column = rows[path[0]["name"]]
    for field in path[1:]:
        column = pc.struct_field(column, [column.type.get_field_index(field["name"])])
    return column


def _bounds(facts: list[Any], kind: str, length: int | None) -> tuple[bytes | None, bytes | None]:
    def plain(raw: Any) -> Any:
        is_decimal = kind.startswith("decimal") and isinstance(raw, bytes)
        return int.from_bytes(raw, signed=True) if is_decimal else raw

    low, high = min(plain(f.min_raw) for f in facts), max(plain(f.max_raw) for f in facts)
    if kind == "string":
        try:
            low, high = low.decode(), high.decode()
        except UnicodeDecodeError:
            return None, None
    if length and kind in ("string", "binary"):
        low, high = low[:length], _above(high, length)
    return values.to_bytes(low, kind), None if high is None else values.to_bytes(high, kind)


def _above(value: str | bytes, length: int) -> str | bytes | None:
    """The least value of at most that length that is not below this one."""
    if len(value) <= length:
        return value
    if isinstance(value, bytes):
        kept = value[:length].rstrip(b"\xff")
        return kept[:-1] + bytes([kept[-1] + 1]) if kept else None
    if not (text := value[:length].rstrip("\U0010ffff")):
        return None
    code = ord(text[-1]) + 1
    return text[:-1] + chr(_SURROGATES.stop if code in _SURROGATES else code)
