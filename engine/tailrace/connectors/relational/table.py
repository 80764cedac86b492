"""A static table from a SQL database. The server sends text, which is converted by column."""

import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from tailrace.connectors.protocols.tables import (
    TableConnector,
    TableVersion,
    key_texts,
    prefers_whole_read,
    require_table_size,
)
from tailrace.connectors.relational.column_types import declared_types
from tailrace.connectors.relational.origin import Block, ChangeStamp, Opener, Origin
from tailrace.connectors.relational.values import typed
from tailrace.datatypes import Field
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import QueryError, excerpt
from tailrace.formats.decoding import Request
from tailrace.spec.inputs import Input, Table
from tailrace.storage import Storage

_KEYS_AT_ONCE = 5000


@dataclass(frozen=True)
class _Version(TableVersion):
    stamp: ChangeStamp | None


@dataclass(frozen=True)
class _Scan:
    """The rows that meet a condition. They are streamed, so that one statement sees one
    snapshot."""

    opened: Opener
    spec: Table
    storage: Storage = field(compare=False, repr=False)
    request: Request = field(compare=False)
    size_bytes: int = field(compare=False)
    condition: str
    contents: str
    """Two scans have equal values here only if their rows are equal."""

    def read(self) -> Iterator[pa.Table]:
        with (
            self.opened(self.spec, self.storage) as origin,
            closing(_decoded(origin, self.spec, self.request, self.condition)) as blocks,
        ):
            for _, rows in blocks:
                yield rows


def table_connector(opened: Opener) -> TableConnector:
    return TableConnector(
        read=partial(_read, opened),
        split=partial(_split, opened),
        look_up=partial(_look_up, opened),
        find_schema=partial(_find_schema, opened),
    )


def _find_schema(opened: Opener, spec: Input, storage: Storage) -> str:
    assert isinstance(spec, Table)
    with opened(spec, storage) as origin:
        declared = declared_types(origin.options.column_types)
        return as_ddl(Field(f.name, declared.get(f.name.lower(), f).type) for f in origin.fields)


def _read(
    opened: Opener, spec: Table, storage: Storage, request: Request, known: TableVersion | None
) -> TableVersion:
    known = known if isinstance(known, _Version) else None
    with opened(spec, storage) as origin:
        # Taken before the rows, so that no change is missed.
        stamp = origin.stamp(known.stamp if known else None) if spec.refresh_interval else None
        if known and known.stamp and stamp and stamp.rows == known.stamp.rows:
            return replace(known, stamp=stamp)
        rows, fingerprint = _rows_of(origin, spec, request)
    if known and known.fingerprint == fingerprint:
        return replace(known, stamp=stamp)
    return _Version(rows, fingerprint, stamp)


def _split(
    opened: Opener, spec: Table, storage: Storage, request: Request, target_bytes: int
) -> list[_Scan]:
    with opened(spec, storage) as origin:
        size, conditions = origin.size_bytes(request.fields), _ranges(origin)
        if prefers_whole_read(spec, size):
            return []
        stamp = origin.stamp(None) if spec.refresh_interval else None
    contents, size = stamp.rows if stamp else uuid.uuid4().hex, size // len(conditions)
    return [_Scan(opened, spec, storage, request, size, each, contents) for each in conditions]


def _look_up(
    opened: Opener,
    spec: Table,
    request: Request,
    places: Sequence[int],
    storage: Storage,
    keys: pa.Table,
) -> pa.Table:
    parts, size = [request.empty()], 0
    if not len(keys):
        return parts[0]
    with opened(spec, storage) as origin:
        columns = [origin.place_of(request.fields[n].name) for n in places]
        for some in keys.to_batches(_KEYS_AT_ONCE):
            values = (column.unique().to_pylist() for column in some.columns)
            condition = " AND ".join(map(origin.is_among, columns, values))
            with closing(_decoded(origin, spec, request, condition)) as blocks:
                found = pa.concat_tables([parts[0], *(rows for _, rows in blocks)])
            # With several columns or loose comparisons, a row may also come for other keys.
            parts.append(found.filter(_has_keys(found.select(places), some)))
            require_table_size(size := size + found.nbytes)
    return pa.concat_tables(parts)


def _has_keys(rows: pa.Table, keys: pa.RecordBatch) -> pa.Array:
    return pc.is_in(key_texts(rows), key_texts(pa.Table.from_batches([keys])))


def _ranges(origin: Origin) -> list[str]:
    """Conditions of which each row meets exactly one."""
    if not (partitions := origin.options.partitions):
        return [""]
    place = origin.place_of(partitions.column.strip('"`'))
    column, kind = origin.column(place), origin.fields[place].type
    bounds = [str(b) if isinstance(b, int) else f"'{b}'" for b in partitions.boundaries()]
    if not bounds:
        return [""]
    if not (kind.is_datetime if "'" in bounds[0] else kind.is_numeric):
        raise QueryError(
            f"the partition column {partitions.column} is {kind}. It must be a number, a date or "
            "a timestamp, with bounds of that type."
        )
    inner = (f"{column} >= {low} AND {column} < {high}" for low, high in pairwise(bounds))
    return [f"{column} < {bounds[0]} OR {column} IS NULL", *inner, f"{column} >= {bounds[-1]}"]


def _rows_of(origin: Origin, spec: Table, request: Request) -> tuple[pa.Table, str]:
    """The rows, and their digest."""
    parts, size, digest = [request.empty()], 0, xxhash.xxh3_128()
    with closing(_decoded(origin, spec, request, "")) as blocks:
        for block, rows in blocks:
            digest.update(block.sent)
            parts.append(rows)
            require_table_size(size := size + rows.nbytes)
    return pa.concat_tables(parts), digest.hexdigest()


def _decoded(
    origin: Origin, spec: Table, request: Request, condition: str
) -> Generator[tuple[Block, pa.Table], None, None]:
    zone = origin.options.time_zone or request.zone
    request = replace(request, timestamp_format=None, date_format=None, zone=zone)
    with closing(origin.blocks(request.fields, condition)) as blocks:
        for block in blocks:
            columns, is_bad = [], np.zeros(len(block.columns[0]), bool)
            for text, wanted in zip(block.columns, request.fields, strict=False):
                values, misfits = typed(text, wanted.type, request, converts=origin.options.convert)
                if misfits.any() and spec.on_bad_record == "fail":
                    raise _misfit(wanted, text[misfits.argmax()].as_py(), origin.options.convert)
                columns.append(values)
                is_bad |= misfits
            rows = request.table(columns, len(is_bad))
            yield block, rows.filter(~is_bad) if spec.on_bad_record == "drop" else rows


def _misfit(wanted: Field, text: str, converts: bool) -> QueryError:
    advice = "Give the column another type, such as STRING"
    if text.startswith("0000-00-00"):
        advice = "Set zeroDatesAsNull to true"
    if not converts:
        advice += ", or set onBadRecord to permissive to keep the row with a null"
    problem = f"{excerpt(text)} in the column {wanted.name} is not {wanted.type}"
    return QueryError(detail=f"a row is bad: {problem}. {advice}.")
