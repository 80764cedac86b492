"""The files source for a DStream, which reads only files that appear after the first start."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from tailrace.checkpoint.records import Json, Position
from tailrace.connectors.files import rotation
from tailrace.connectors.files.changes import ChangeDetector
from tailrace.connectors.files.marks import FileRange, Mark
from tailrace.connectors.files.source import FilesSource
from tailrace.connectors.protocols.sources import ReaderContext, SourceContext
from tailrace.errors import QueryError
from tailrace.formats.decoding import Chunk
from tailrace.spark.dstream.rdd.file_inputs import records
from tailrace.storage import FileStatus


class NewFiles(FilesSource):
    _obeys_spark_log = False

    def __init__(self, context: SourceContext) -> None:
        assert context.spec.files
        files = context.spec.files.model_copy(
            update={"on_edit": "ignore", "fail_on_data_loss": False, "wait_for_newline": False}
        )
        spec = context.spec.model_copy(update={"files": files})
        super().__init__(replace(context, spec=spec))

    def starting_position(self) -> Position:
        self.open(empty := super().starting_position(), 0)
        marks = [self._as_read(entry) for entry in self._files.entries() if entry.size]
        return Position(value=empty.value | {"marks": marks})

    def _as_read(self, entry: FileStatus) -> Mark:
        """Marks a file as read. An S3 object cannot grow, so its checksum is not fetched."""
        found = self._detector.unread(entry) if self._files.is_local else None
        return found.mark if found else Mark(entry.key, entry.size, -1, "", "", entry.version)


class NewRecordFiles(NewFiles):
    def __init__(self, length: int, context: SourceContext) -> None:
        super().__init__(context)
        self._length = length

    def open(self, position: Position, epoch: int) -> None:
        super().open(position, epoch)
        whole = _Records(self._context, self._files, self._marks, self._end_checker, self._since_s)
        self._detector = whole
        whole.length, whole._rotates = self._length, False


class _Records(ChangeDetector):
    """Fixed-length records. A partly written record waits for the next batch."""

    length: int

    def _range(
        self, entry: FileStatus, copy: rotation.FileText, last: Mark | None, mark: Mark
    ) -> FileRange:
        end = entry.size - entry.size % self.length
        mark = self.sampler.ending_at(self._store, entry.key, end, mark)
        return FileRange(last.offset if last else 0, mark)


class RecordsReader:
    def __init__(self, length: int, context: ReaderContext) -> None:
        self._length, self._storage = length, context.storage

    def read(self, share: Json) -> Iterator[Chunk]:
        store = self._storage.open(share["url"])
        for start, end, stored in share["files"]:
            mark = FileRange.load(stored).mark
            key = rotation.locate(store, mark)
            if len(data := store.get_range(key, start, end) if key else b"") < end - start:
                raise QueryError(
                    f"{store.url}/{mark.key} vanished or changed after a batch had planned it. Put "
                    "it back as it was."
                )
            yield Chunk(pa.table({"value": pa.array(records(self._length, data), pa.binary())}))

    def close(self) -> None:
        pass
