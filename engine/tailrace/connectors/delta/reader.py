"""Reading one executor's share of a stream's batch."""

from collections.abc import Iterator

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.keyed import with_deleted_flag
from tailrace.connectors.delta.pieces import read_pieces
from tailrace.connectors.delta.scan import FileScan
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.formats.decoding import Chunk
from tailrace.spec.connectors.delta_inputs import DeltaSource


class DeltaReader:
    def __init__(self, context: ReaderContext) -> None:
        self._folder = TableFolder.at(context.spec.options_as(DeltaSource).path, context.storage)
        self._request, self._flags_deletes = context.request, bool(context.metadata)

    def read(self, share: Json) -> Iterator[Chunk]:
        scan = FileScan(self._folder, self._request, **share["layout"])
        read = with_deleted_flag if self._flags_deletes else read_pieces
        return map(Chunk, read(scan, share["pieces"]))

    def close(self) -> None:
        pass
