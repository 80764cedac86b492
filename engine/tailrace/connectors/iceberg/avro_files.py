"""The Avro schemas of manifests and manifest lists, and reading and writing such files."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any

import fastavro

from tailrace.checkpoint.records import Json
from tailrace.connectors.iceberg.schema import kind_of, parameters
from tailrace.formats.avro import container

_TIME = {"type": "long", "logicalType": "timestamp-micros"}
_PRIMITIVES: Json = {
    "binary": "bytes",
    "date": {"type": "int", "logicalType": "date"},
    "time": {"type": "long", "logicalType": "time-micros"},
    "timestamp": _TIME | {"adjust-to-utc": False},
    "timestamptz": _TIME | {"adjust-to-utc": True},
}


def read(data: bytes, name: str) -> Iterator[Json]:
    """The records, with dates, times and decimals as they are stored."""
    header = container.Header.read(file := BytesIO(data), name)
    try:
        schema = _without_logical_types(header.schema)
        for _, count, block in header.blocks(file, 0, name):
            stream = BytesIO(block)
            records: list[Any] = [fastavro.schemaless_reader(stream, schema) for _ in range(count)]
            yield from records
    except (EOFError, ValueError, LookupError) as error:
        raise container.damaged(name, error) from None


def written(schema: str, records: Iterable[Json], notes: Mapping[str, str]) -> bytes:
    fastavro.writer(file := BytesIO(), _parsed(schema), records, "deflate", metadata=dict(notes))
    return file.getvalue()


@lru_cache(64)
def _parsed(schema: str) -> Any:
    return fastavro.parse_schema(json.loads(schema))


@lru_cache(64)
def _without_logical_types(schema: str) -> Any:
    def plain(node: Json) -> Json:
        return {name: value for name, value in node.items() if name != "logicalType"}

    return fastavro.parse_schema(json.loads(schema, object_hook=plain))


def stored_size(decimal: str) -> int:
    return int((10 ** parameters(decimal)[0] - 1).bit_length()) // 8 + 1


def _required(number: int, name: str, kind: Any) -> Json:
    return {"name": name, "type": kind, "field-id": number}


def _optional(number: int, name: str, kind: Any) -> Json:
    return _required(number, name, ["null", kind]) | {"default": None}


def _record(name: str, fields: Sequence[Json]) -> Json:
    return {"type": "record", "name": name, "fields": fields}


def _list(element_id: int, kind: Any) -> Json:
    return {"type": "array", "items": kind, "element-id": element_id}


def _by_column(number: int, name: str, key_id: int, kind: str) -> Json:
    pair = [_required(key_id, "key", "int"), _required(key_id + 1, "value", kind)]
    items = _record(f"k{key_id}_v{key_id + 1}", pair)
    return _optional(number, name, {"type": "array", "items": items, "logicalType": "map"})


def _partition_field(field_id: int, target: str) -> Json:
    kind, fixed = kind_of(target), {"type": "fixed", "name": f"fixed_{field_id}"}
    if kind == "decimal":
        digits = dict(zip(("precision", "scale"), parameters(target), strict=True))
        stored = fixed | {"size": stored_size(target), "logicalType": kind} | digits
    elif kind == "uuid":
        stored = fixed | {"size": 16, "logicalType": kind}
    elif kind == "fixed":
        stored = fixed | {"size": parameters(target)[0]}
    else:
        stored = _PRIMITIVES.get(kind, kind)
    return _optional(field_id, f"p{field_id}", stored)


@lru_cache(64)
def manifest_schema(version: int, partition: tuple[tuple[int, str], ...]) -> str:
    """`partition` has each field's id and type."""
    of_deletes = [
        _optional(135, "equality_ids", _list(136, "int")),
        _optional(143, "referenced_data_file", "string"),
    ]
    of_format_3 = [
        _optional(142, "first_row_id", "long"),
        _optional(144, "content_offset", "long"),
        _optional(145, "content_size_in_bytes", "long"),
    ]
    file = [
        *([_required(134, "content", "int")] if version > 1 else []),
        _required(100, "file_path", "string"),
        _required(101, "file_format", "string"),
        _required(102, "partition", _record("r102", [_partition_field(*f) for f in partition])),
        _required(103, "record_count", "long"),
        _required(104, "file_size_in_bytes", "long"),
        *([_required(105, "block_size_in_bytes", "long")] if version == 1 else []),
        _by_column(108, "column_sizes", 117, "long"),
        _by_column(109, "value_counts", 119, "long"),
        _by_column(110, "null_value_counts", 121, "long"),
        _by_column(137, "nan_value_counts", 138, "long"),
        _by_column(125, "lower_bounds", 126, "bytes"),
        _by_column(128, "upper_bounds", 129, "bytes"),
        _optional(131, "key_metadata", "bytes"),
        _optional(132, "split_offsets", _list(133, "long")),
        _optional(140, "sort_order_id", "int"),
        *(of_deletes if version > 1 else []),
        *(of_format_3 if version > 2 else []),
    ]
    numbers = [
        _optional(1, "snapshot_id", "long"),
        _optional(3, "sequence_number", "long"),
        _optional(4, "file_sequence_number", "long"),
    ]
    entry = [
        _required(0, "status", "int"),
        *(numbers if version > 1 else [_required(1, "snapshot_id", "long")]),
        _required(2, "data_file", _record("r2", file)),
    ]
    return json.dumps(_record("manifest_entry", entry))


@lru_cache
def manifest_list_schema(version: int) -> str:
    summary = [
        _required(509, "contains_null", "boolean"),
        _optional(518, "contains_nan", "boolean"),
        _optional(510, "lower_bound", "bytes"),
        _optional(511, "upper_bound", "bytes"),
    ]
    numbers = [
        _required(517, "content", "int"),
        _required(515, "sequence_number", "long"),
        _required(516, "min_sequence_number", "long"),
    ]
    counted, states = _required if version > 1 else _optional, ("added", "existing", "deleted")
    fields = [
        _required(500, "manifest_path", "string"),
        _required(501, "manifest_length", "long"),
        _required(502, "partition_spec_id", "int"),
        *(numbers if version > 1 else []),
        counted(503, "added_snapshot_id", "long"),
        *(counted(504 + n, f"{state}_files_count", "int") for n, state in enumerate(states)),
        *(counted(512 + n, f"{state}_rows_count", "long") for n, state in enumerate(states)),
        _optional(507, "partitions", _list(508, _record("r508", summary))),
        _optional(519, "key_metadata", "bytes"),
        *([_optional(520, "first_row_id", "long")] if version > 2 else []),
    ]
    return json.dumps(_record("manifest_file", fields))
