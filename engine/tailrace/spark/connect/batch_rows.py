"""The rows of a foreachBatch batch, staged in the checkpoint so that they outlive an executor.

A batch is computed again after a crash. So on a local disk they are plain scratch files, which
readers map. In a remote store they are compressed blobs.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from tailrace.checkpoint.blobs import FOLDER, unique_name
from tailrace.checkpoint.records import Part
from tailrace.connectors.outbox import OutboxWriter, read_outbox
from tailrace.errors import QueryError
from tailrace.state.rows import to_buffer
from tailrace.storage import Storage, Store
from tailrace.storage.local import LocalStore


class BatchWriter(OutboxWriter):
    def __init__(self, checkpoint: Store, batch: int, schema: str, *, even_if_empty: bool) -> None:
        super().__init__(checkpoint, batch, even_if_empty=even_if_empty)
        self._schema, self._bytes, self._scratch = schema, 0, list[str]()

    def finish(self) -> list[Part]:
        parts = super().finish()
        value = {"schema": self._schema, "bytes": self._bytes, "scratch": self._scratch}
        return [part.model_copy(update={"value": value}) for part in parts]

    def _store(self, rows: pa.Table) -> None:
        self._bytes += rows.nbytes
        if isinstance(self._checkpoint, LocalStore):
            self._scratch.append(key := f"{FOLDER}/{unique_name(self._batch)}.output")
            self._checkpoint.put_scratch(key, memoryview(to_buffer(rows)))
        else:
            super()._store(rows)


@dataclass(frozen=True)
class BatchSplit:
    """What one executor has staged."""

    storage: Storage
    checkpoint: str
    part: Part

    @property
    def size_bytes(self) -> int:
        return int(self.part.value["bytes"])

    @property
    def scratch_keys(self) -> list[str]:
        return list(self.part.value.get("scratch", ()))

    @property
    def keys(self) -> list[str]:
        return [*self.scratch_keys, *(blob.key for blob in self.part.blobs)]

    def read(self) -> Iterator[pa.Table]:
        store = self.storage.open(self.checkpoint)
        try:
            for key in self.scratch_keys:
                with pa.memory_map(f"{store.url}/{key}") as file:
                    rows = pa.ipc.open_stream(file).read_all()
                yield rows
            yield from read_outbox(store, [self.part])
        except (QueryError, FileNotFoundError):
            if all(map(store.stat, self.keys)):
                raise
            raise QueryError(
                "this batch's rows are gone. A large batch of foreachBatch lasts only until the "
                "function returns. To keep it, call localCheckpoint on it before then. On a "
                "cluster, all nodes must see the checkpoint's folder."
            ) from None
