"""A stream's sink. A batch's rows and its number commit in one transaction."""

import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from tailrace.checkpoint.records import Part
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkConnector, SinkContext
from tailrace.connectors.relational.catalog import Table
from tailrace.connectors.relational.target import Target
from tailrace.connectors.relational.writer import TableWriter
from tailrace.errors import QueryError


def sink_connector(kind: type[Target[Any]]) -> SinkConnector:
    return SinkConnector(
        sink=partial(TableSink, kind),
        check=partial(_check, kind),
        place=partial(_place_of, kind),
        republishes=True,
        writes_tables=True,
    )


def _place_of(kind: type[Target[Any]], destination: Destination) -> str:
    """Names the table without its host, which a failover may change."""
    target = kind(destination, is_stream=True)
    database = f"database {target.options.database}, " if target.options.database else ""
    return f"{target.place} ({database}sink {destination.spec.label})"


def _check(kind: type[Target[Any]], destination: Destination) -> None:
    target = kind(destination, is_stream=True)
    target.require_storable()
    target.new_columns()
    with target.opened():
        if table := target.find():
            target.require_compatible(table)
        target.require_rights(table)


class TableSink(Sink):
    def __init__(self, kind: type[Target[Any]], context: SinkContext) -> None:
        self._context, self._target = context, kind(context, is_stream=True)
        self._lock = _lock_for(context.query_id, context.spec.label)
        self._prepared: int | None = None

    def check_markers(self) -> None:
        target = self._target
        with target.opened():
            table = target.find()
            if markers := table and target.markers(table, self._context, create=False):
                markers.last_batch()

    def recover(self) -> None:
        self.close()
        target = self._target
        with target.errors():
            target.open()
            markers = target.markers(target.created(), self._context, create=True)
            assert markers
            self._markers = markers
            markers.last_batch()
            # Another driver of this query, paused or gone, may have left a transaction open.
            target.end_holder(self._lock)

    def writer(self, batch: int, task: int) -> TableWriter:
        return TableWriter(self._target, self._context, batch)

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        target = self._target
        with target.errors():
            if (taken := self._begin(batch)) >= batch:
                raise QueryError(f"{target.options.table} has this query's batch {taken} already.")
            target.require_compatible(table := target.locked_table())
            self._load(table, batch, parts)
        self._prepared = batch

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        prepared, self._prepared = self._prepared, None
        with self._target.errors():
            if prepared != batch and self._begin(batch) < batch:
                self._load(self._target.locked_table(), batch, parts)
            self._target.commit()

    def close(self) -> None:
        self._target.close()
        self._prepared = None

    def _begin(self, batch: int) -> int:
        """Returns the table's last batch. If this batch is not there yet, locks out other
        writers."""
        target = self._target
        target.begin()
        if (taken := self._markers.last_batch()) >= batch:
            return taken  # A driver that wakes up late must not disturb its successor.
        if not target.lock(self._lock, wait=False):
            target.end_holder(self._lock)
            target.lock(self._lock, wait=True)
        # Also lock out the same query running on another checkpoint.
        if signature := self._context.signature:
            shared = _lock_for(signature.lineage[-1], target.name, self._context.spec.label)
            target.lock(shared, wait=True)
        return self._markers.last_batch()

    def _load(self, table: Table[Any], batch: int, parts: Sequence[Part]) -> None:
        if self._context.output_mode == "complete":
            self._target.clear(table)
        self._target.load(table, self._context.checkpoint, parts)
        self._markers.record(batch)


def _lock_for(*names: str) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(names).encode()).digest()[:7])
