"""A Cassandra table as a keyed store. Each write has its row's version as its timestamp."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cassandra import ConsistencyLevel, InvalidRequest
from cassandra.cluster import Session
from cassandra.query import UNSET_VALUE, BoundStatement, PreparedStatement

from tailrace.connectors.cassandra import requests
from tailrace.connectors.cassandra.cluster import CassandraCluster
from tailrace.connectors.cassandra.table import TIMESTAMP, TTL, CqlTable
from tailrace.connectors.cassandra.values import Encoder, encoder, with_lengths
from tailrace.connectors.keyed.keys import key_of, require_whole_keys
from tailrace.connectors.keyed.requests import sizes_of
from tailrace.connectors.keyed.store import KEY, Failure, KeyedStore, Limits, Request
from tailrace.connectors.protocols.sinks import Destination
from tailrace.datatypes import Field
from tailrace.errors import BadInput, Refused, Unavailable
from tailrace.formats.binary_columns import numbers_of, packed
from tailrace.formats.pieces import joined
from tailrace.spec.connectors.cassandra import MAX_TTL_S, CassandraSink

_VALUE = "value:"
"""Starts the name of an encoded column that has a value for the table."""
_MOST_KEY_BYTES = 0xFFFF
_CELL_BYTES = 32
"""About what the server counts for a cell, besides its value."""


class CassandraStore(KeyedStore):
    limits = Limits(request_rows=10_000, request_bytes=4 << 20, row_bytes=(16 << 20) - (64 << 10))

    def __init__(self, destination: Destination) -> None:
        self._options = options = destination.spec.options_as(CassandraSink)
        self._destination, self._cluster = destination, CassandraCluster(destination)
        self.place = f"the Cassandra table {options.target()}"
        self.replaces_rows = not (
            options.ignore_nulls or options.if_not_exists or options.sets_write_time
        )
        self.needs_deadline = False
        self._prepared: dict[str, PreparedStatement] = {}

    def check(self) -> None:
        names = list(self._encoders)
        key_of(
            self._destination, [self._columns[n].name for n in self._table.primary_key], self.place
        )
        if self._options.sets_write_time and self._table.has_lists(names):
            raise Refused(
                f"With a fixed write time, a retry would repeat the elements of a list in "
                f"{self.place}. Make the list frozen, or remove the write time."
            )
        # The server checks the user's rights before it finds that the key is missing.
        with self._cluster.connected() as session, suppress(InvalidRequest):
            prepared = self._statement(session, self._table.insertion(names))
            session.execute(BoundStatement(prepared, routing_key=b"\0").bind([None] * len(names)))

    def has_rows(self) -> bool:
        with self._cluster.connected() as session:
            return bool(session.execute(f"SELECT * FROM {self._table.name} LIMIT 1").one())

    def encode(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Table:
        table, columns = self._table, self._columns
        require_whole_keys(rows, [columns[name].name for name in table.primary_key], self.place)
        values = {}
        for name, encode in self._encoders.items():
            given = rows[columns[name].name].combine_chunks()
            if is_deleted.any() and name not in (*table.primary_key, TIMESTAMP):
                given = pc.if_else(is_deleted, None, given)
            values[name] = encode(given)
        self._require_valid(values)
        key = joined(
            [p for name in table.primary_key for p in with_lengths(values[name])], len(rows)
        )
        return pa.table({KEY: key} | {_VALUE + name: each for name, each in values.items()})

    def send(self, request: Request) -> list[Failure]:
        table, options = self._table, self._options
        values = {n.removeprefix(_VALUE): request.rows[n] for n in request.rows.schema.names[1:]}
        self.needs_deadline = table.has_lists(list(values))
        if not options.if_not_exists:
            own = packed(self._timestamps(request), ">i8")
            values[TIMESTAMP] = pc.coalesce(values.pop(TIMESTAMP, own), own)
        sizes = sizes_of(request.rows) + _CELL_BYTES * len(values)
        with self._cluster.connected() as session:
            statements = self._bound(session, values, request.is_deleted)
            if options.if_not_exists:  # A batch of such writes could span only one partition.
                firsts = np.unique(request.rows[KEY].dictionary_encode().indices, return_index=True)
                groups = (requests.Group([row], b"") for row in firsts[1].tolist())
                return requests.execute(session, statements, groups)
            partitions = _routing_keys([values[name] for name in table.partition_key])
            batches = requests.groups_of(session, options.keyspace, partitions, sizes)
            return requests.execute(session, statements, batches)

    def clear(self, version: int, deadline: float) -> None:
        with self._cluster.connected() as session:
            session.execute(f"TRUNCATE {self._table.name}", timeout=120)

    @cached_property
    def _table(self) -> CqlTable:
        with self._cluster.connected() as session:
            return CqlTable.described(session, self._options)

    @cached_property
    def _columns(self) -> dict[str, Field]:
        filled = self._table.filled_by(self._destination.columns)
        return dict(sorted(filled.items(), key=lambda item: item[0] in (TTL, TIMESTAMP)))

    @cached_property
    def _encoders(self) -> dict[str, Encoder]:
        with self._cluster.connected() as session:
            statement = self._statement(session, self._table.insertion(list(self._columns)))
        pairs = zip(self._columns.items(), statement.column_metadata, strict=True)
        return {
            name: encoder(column.name, column.type, marker.type, self._options.time_zone)
            for (name, column), marker in pairs
        }

    def _statement(self, session: Session, text: str) -> PreparedStatement:
        if text not in self._prepared:
            prepared = self._prepared[text] = session.prepare(text)
            prepared.consistency_level = ConsistencyLevel.name_to_value[self._options.consistency]
        return self._prepared[text]

    def _timestamps(self, request: Request) -> np.ndarray:
        if self._options.write_time:
            return np.full(len(request), self._options.write_time)
        if not (request.is_repeat and self.needs_deadline):
            return request.versions
        # A list that is written twice with one timestamp has each element twice. The present time
        # replaces it, and is below the next batch's versions if the deadline has not passed.
        now_us = time.time_ns() // 1000
        if time.monotonic() > request.deadline:
            raise Unavailable(f"A write to {self.place} was held up for too long.")
        return np.asarray(np.maximum(request.versions + 1, now_us + np.arange(len(request))))

    def _bound(
        self, session: Session, values: dict[str, pa.Array], is_deleted: np.ndarray
    ) -> list[BoundStatement]:
        statements = np.empty(len(is_deleted), object)
        for is_chosen, text, names in (
            (~is_deleted, self._table.insertion(list(values)), list(values)),
            (is_deleted, self._table.deletion(), [TIMESTAMP, *self._table.primary_key]),
        ):
            if len(rows := np.flatnonzero(is_chosen)):
                prepared = self._statement(session, text)
                cells = (self._cells(name, values[name].take(rows)) for name in names)
                for row, own in zip(rows.tolist(), zip(*cells, strict=True), strict=True):
                    statement = statements[row] = BoundStatement(prepared)
                    statement.values = own  # They are serialised already.
        return list(statements)

    def _cells(self, name: str, values: pa.Array) -> np.ndarray:
        cells: np.ndarray = values.to_numpy(zero_copy_only=False, writable=True)
        if values.null_count and (self._options.ignore_nulls or name == TTL):
            cells[np.asarray(values.is_null())] = UNSET_VALUE
        return cells

    def _require_valid(self, values: dict[str, pa.Array]) -> None:
        """The server would reject these rows, after their batch has committed."""
        table, problem = self._table, None
        partitions = _routing_keys([values[name] for name in table.partition_key])
        clustering = [values[name] for name in table.primary_key[len(table.partition_key) :]]
        sizes = np.asarray(pc.binary_length(partitions))
        others = np.sum([pc.binary_length(each) for each in clustering], axis=0)
        if not sizes.all():
            problem = f"an empty partition key, {table.partition_key[0]}"
        elif np.maximum(sizes, others).max() > _MOST_KEY_BYTES:
            problem = f"a key of over {_MOST_KEY_BYTES:,} bytes"
        elif TTL in values and pc.any(pc.greater(values[TTL], MAX_TTL_S.to_bytes(4))).as_py():
            problem = "a ttl that is negative or over 20 years"
        if problem:
            raise BadInput(
                f"A row has {problem}, which {self.place} does not allow. Filter such rows out.",
                detail="",
            )


def _routing_keys(parts: Sequence[pa.Array]) -> pa.Array:
    """The partition key in the form that the cluster hashes."""
    if len(parts) == 1:
        return parts[0]
    framed = ((packed(numbers_of(pc.binary_length(each)), ">u2"), each, b"\0") for each in parts)
    return joined([piece for pieces in framed for piece in pieces], len(parts[0]))
