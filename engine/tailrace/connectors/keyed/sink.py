"""The keyed sink. Executors stage encoded rows, and send them once their batch has committed."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from tailrace.checkpoint.records import Part
from tailrace.connectors.keyed.backoff import retrying
from tailrace.connectors.keyed.lease import Lease
from tailrace.connectors.keyed.requests import (
    Sender,
    Superseded,
    last_of_each_key,
    sizes_of,
    within,
)
from tailrace.connectors.keyed.store import KEY, SALT_BITS, KeyedStore, Request
from tailrace.connectors.keyed.versions import Versions
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.connectors.protocols.sinks import (
    DELETED,
    Destination,
    Sink,
    SinkConnector,
    SinkContext,
)
from tailrace.errors import BadInput, excerpt

STREAM_PATIENCE_S = 10
"""After this, the driver reports the outage and goes on retrying."""
WRITE_PATIENCE_S = 120
"""For `DataFrame.write`, which nothing else retries."""


def keyed_connector(
    store: Callable[[Destination], KeyedStore], check: Callable[[Destination], None]
) -> SinkConnector:
    """`check` refuses a wrong login, a missing table or unfit columns, before the query starts."""
    reached: set[str] = set()

    def check_patiently(destination: Destination) -> None:
        """`foreachBatch` checks before each write. A server that has answered before has an outage,
        and any other may have a wrong address."""
        name = destination.spec.model_dump_json()
        retrying(lambda: check(destination), WRITE_PATIENCE_S if name in reached else 0)
        reached.add(name)

    return SinkConnector(
        sink=lambda context: KeyedSink(context, store(context)),
        check=check_patiently,
        publishes_from_executors=True,
    )


def _patience_s(context: SinkContext) -> float:
    return STREAM_PATIENCE_S if context.is_stream else WRITE_PATIENCE_S


class KeyedWriter:
    def __init__(self, context: SinkContext, store: KeyedStore, lease: Lease) -> None:
        self._store, self._lease, self._patience_s = store, lease, _patience_s(context)
        self._has_deletes = context.output_mode == "changes"
        is_complete = context.output_mode == "complete"
        self._outbox = OutboxWriter(context.checkpoint, lease.batch, even_if_empty=is_complete)

    def write(self, rows: pa.Table) -> None:
        is_deleted = np.zeros(rows.num_rows, bool)
        if self._has_deletes:
            is_deleted, rows = np.asarray(rows[DELETED]), rows.drop_columns(DELETED)
        encoded = retrying(lambda: self._store.encode(rows, is_deleted), self._patience_s)
        self._require_size(encoded)
        self._outbox.write(encoded.append_column(DELETED, pa.array(is_deleted)))

    def finish(self) -> list[Part]:
        parts = self._outbox.finish()
        self._lease.grant()
        return parts

    def _require_size(self, encoded: pa.Table) -> None:
        sizes, most = sizes_of(encoded), self._store.limits.row_bytes
        if sizes.max(initial=0) > most:
            key = encoded[KEY][sizes.argmax()].as_py() if KEY in encoded.column_names else None
            raise BadInput(
                f"A row has {sizes.max():,} bytes, and {self._store.place} takes {most:,} at most. "
                "Filter such rows out, or leave out or shorten their largest column.",
                detail=f"Its key is {excerpt(key)}." if key else "",
            )


class KeyedSink(Sink):
    def __init__(self, context: SinkContext, store: KeyedStore) -> None:
        self._context, self._store = context, store
        self._notes = f"sinks/{context.spec.label}"
        self._versions = Versions(context.checkpoint, self._notes)
        self._lease: Lease | None = None

    def recover(self) -> None:
        self._versions.recover()

    def writer(self, batch: int, task: int) -> KeyedWriter:
        self._lease = Lease(self._context.checkpoint, self._notes, batch)
        return KeyedWriter(self._context, self._store, self._lease)

    def prepare(self, batch: int, parts: Sequence[Part]) -> None:
        """Adds the rows' versions and ids to the parts, so that the commit fixes them."""
        if self._context.output_mode == "complete":  # One process must clear, and then write.
            for part in parts[1:]:
                parts[0].blobs.extend(part.blobs)
                parts[0].value["rows"] += part.value["rows"]
                part.blobs.clear()
                part.value["rows"] = 0
            parts[0].value["clears"] = True
        # The version before the first is for clearing.
        version = self._versions.take(1 + sum(part.value["rows"] for part in parts)) + 1
        salt = secrets.randbits(SALT_BITS)
        for part in parts:
            part.value.update(version=version, salt=salt)
            version += part.value["rows"]

    def publish(self, batch: int, parts: Sequence[Part]) -> None:
        context, store = self._context, self._store
        own = self._lease if self._lease and self._lease.batch == batch else None
        lease = own or Lease(context.checkpoint, self._notes, batch)
        sender = Sender(store, lease, _patience_s(context), is_replay=not own)
        with suppress(Superseded):
            for part in parts:
                if part.value.get("clears"):
                    sender.clear(part.value["version"] - 1)
                for request in self._requests(part):
                    sender.send(request)
            store.published()
        last_deadline = sender.unanswered_until if own else lease.revoke_all()
        if store.needs_deadline or context.output_mode == "complete":
            time.sleep(max(0, last_deadline - time.monotonic()))

    def close(self) -> None:
        self._store.close()

    def _requests(self, part: Part) -> Iterator[Request]:
        version = part.value["version"]
        for table in read_outbox(self._context.checkpoint, [part]):
            for rows in table.combine_chunks().to_batches():
                request = Request(
                    rows=rows.drop_columns(DELETED),
                    is_deleted=np.asarray(rows[DELETED]),
                    versions=np.arange(version, version := version + rows.num_rows),
                    salt=part.value["salt"],
                )
                if self._store.replaces_rows and KEY in rows.schema.names:
                    request = last_of_each_key(request)
                yield from within(self._store.limits, request)
