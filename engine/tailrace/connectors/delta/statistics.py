"""Column minima and maxima, by which readers skip a file. Any that JSON cannot hold is omitted."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import utf8

_PREFIX_CHARS = 32
_LAST_CHAR = "\U0010ffff"


def as_json(value: Any) -> str:
    """deltalake misreads some characters that are escaped as surrogate pairs."""
    return json.dumps(value, ensure_ascii=False)


def statistics(rows: pa.Table, most_columns: int | None) -> str:
    found: dict[str, Any] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    for path, values in list(_leaves(rows.column_names, rows.columns))[:most_columns]:
        texts = (*_bounds(values), str(values.null_count))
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


def _leaves(
    names: Iterable[str], columns: Iterable[pa.ChunkedArray]
) -> Iterator[tuple[list[str], pa.ChunkedArray]]:
    for name, values in zip(names, columns, strict=True):
        if pa.types.is_struct(values.type):
            for path, leaf in _leaves(values.type.names, values.flatten()):
                yield [name, *path], leaf
        else:
            yield [name], values


def _bounds(values: pa.ChunkedArray) -> tuple[str | None, str | None]:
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
            kept = high[:_PREFIX_CHARS] + (_LAST_CHAR if len(high) > _PREFIX_CHARS else "")
            return as_json(low[:_PREFIX_CHARS]), as_json(kept) if kept >= high else None
        spelling = '"{}"' if is_a.is_date(kind) else "{:f}" if is_a.is_decimal(kind) else "{}"
        return spelling.format(low), spelling.format(high)
    return None, None


def _time(milliseconds: int, kind: pa.DataType) -> str:
    time = datetime(1970, 1, 1) + timedelta(milliseconds=milliseconds)
    return f'"{time.isoformat(timespec="milliseconds")}{"Z" if kind.tz else ""}"'
