"""A batch's output, kept in the checkpoint from before its commit until it has been published."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tailrace.checkpoint.blobs import read_blob, write_blob
from tailrace.checkpoint.records import Blob, Part
from tailrace.connectors.row_buffer import RowBuffer
from tailrace.storage import Store

_BLOB_BYTES = 32 << 20
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class OutboxWriter:
    """A sink's `Writer`. `read_outbox` gives the rows back."""

    def __init__(self, checkpoint: Store, batch: int, *, even_if_empty: bool = False) -> None:
        """With `even_if_empty`, the sink is asked to publish batches that have no rows too."""
        self._checkpoint, self._batch, self._even_if_empty = checkpoint, batch, even_if_empty
        self._buffer = RowBuffer(_BLOB_BYTES, self._store)
        self._blobs: list[Blob] = []
        self._rows = 0

    def write(self, rows: pa.Table) -> None:
        self._rows += rows.num_rows
        self._buffer.add(rows)

    def finish(self) -> list[Part]:
        self._buffer.flush()
        part = Part(value={"rows": self._rows}, blobs=self._blobs)
        return [part] if self._rows or self._even_if_empty else []

    def _store(self, rows: pa.Table) -> None:
        data = stream_bytes(rows)
        self._blobs.append(write_blob(self._checkpoint, self._batch, "output", data))


def stream_bytes(rows: pa.Table) -> bytes:
    """As a compressed Arrow stream."""
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema, options=_WRITING) as writer:
        writer.write_table(rows)
    return bytes(stream.getvalue())


def read_outbox(checkpoint: Store, parts: Iterable[Part]) -> Iterator[pa.Table]:
    """In order, and in tables of bounded size. Their columns are those of the query that wrote
    them, which a restart may have changed since."""
    for blob in (blob for part in parts for blob in part.blobs):
        yield pa.ipc.open_stream(read_blob(checkpoint, blob)).read_all()
