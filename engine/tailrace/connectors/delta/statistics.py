"""Column minima and maxima, by which readers skip a file. Any that JSON cannot hold is omitted."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import schema
from tailrace.datatypes import utf8

_CHOSEN = "delta.dataSkippingStatsColumns"
_LAST_CHAR = "\U0010ffff"


def as_json(value: Any) -> str:
    """deltalake misreads some characters that are escaped as surrogate pairs."""
    return json.dumps(value, ensure_ascii=False)


def indexed_paths(
    fields: Sequence[Json], settings: Mapping[str, str], *, is_mapped: bool, wants_all: bool
) -> list[list[str]]:
    """The leaves that the table's settings choose, by the names that files have."""
    leaves = list(_leaves(fields, is_mapped))
    if not wants_all and (chosen := settings.get(_CHOSEN)) is not None:
        prefixes = [_name_parts(name) for name in re.findall(r"(?:`[^`]*`|[^`,])+", chosen)]
        leaves = [(own, s) for own, s in leaves if any(own[: len(p)] == p for p in prefixes)]
    elif not wants_all and (most := int(settings.get("delta.dataSkippingNumIndexedCols", 32))) >= 0:
        leaves = leaves[:most]
    return [stored for _, stored in leaves]


def statistics(rows: pa.Table, paths: Sequence[Sequence[str]], prefix_chars: int) -> str:
    found: dict[str, Any] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    for path in (path for path in paths if path[0] in rows.column_names):
        values = pc.struct_field(rows[path[0]], path[1:]) if path[1:] else rows[path[0]]
        texts = (*_bounds(values, prefix_chars), str(values.null_count))
        for branch, text in zip(found.values(), texts, strict=True):
            if text is not None:
                for name in path[:-1]:
                    branch = branch.setdefault(name, {})
                branch[path[-1]] = text
    return _object({"numRecords": str(len(rows))} | found)


def _object(members: dict[str, Any]) -> str:
    """The values are JSON already, so that decimals keep their digits."""
    texts = ((k, v if isinstance(v, str) else _object(v)) for k, v in members.items())
    return "{" + ",".join(f"{as_json(name)}:{text}" for name, text in texts) + "}"


def _leaves(fields: Sequence[Json], is_mapped: bool) -> Iterator[tuple[list[str], list[str]]]:
    """Each one's path in lower case, and as it is stored."""
    for field in fields:
        own, kind = field["name"].lower(), field["type"]
        stored = schema.stored_name(field) if is_mapped else field["name"]
        is_struct = not isinstance(kind, str) and kind["type"] == "struct"
        for below, below_stored in _leaves(kind["fields"], is_mapped) if is_struct else [([], [])]:
            yield [own, *below], [stored, *below_stored]


def _name_parts(name: str) -> list[str]:
    parts = re.findall(r"`((?:[^`]|``)*)`|([^`.\s]+)", name.lower())
    return [quoted.replace("``", "`") or plain for quoted, plain in parts]


def _bounds(values: pa.ChunkedArray, prefix_chars: int) -> tuple[str | None, str | None]:
    kind, is_a = values.type, pa.types
    if (
        is_a.is_nested(kind)
        or kind in (pa.binary(), pa.bool_())
        or values.null_count == len(values)
    ):
        return None, None
    if is_a.is_floating(kind) and not pc.all(pc.is_finite(values)).as_py():
        return None, None
    bounds = pc.min_max(values.cast(pa.int64()) if is_a.is_timestamp(kind) else values)
    with suppress(OverflowError):  # A year outside 1 to 9999.
        low, high = bounds["min"].as_py(), bounds["max"].as_py()
        if is_a.is_timestamp(kind):
            return _time(low // 1000, kind), _time(-(-high // 1000), kind)
        if is_a.is_string(kind):
            if utf8.MARK in low + high:
                return None, None
            kept = high[:prefix_chars] + (_LAST_CHAR if len(high) > prefix_chars else "")
            return as_json(low[:prefix_chars]), as_json(kept) if kept >= high else None
        spelling = '"{}"' if is_a.is_date(kind) else "{:f}" if is_a.is_decimal(kind) else "{}"
        return spelling.format(low), spelling.format(high)
    return None, None


def _time(milliseconds: int, kind: pa.DataType) -> str:
    time = datetime(1970, 1, 1) + timedelta(milliseconds=milliseconds)
    return f'"{time.isoformat(timespec="milliseconds")}{"Z" if kind.tz else ""}"'
