"""The files sink. It only stages files, which the engine moves into place."""

from functools import partial

from tailrace.connectors.files.staging import StagingWriter
from tailrace.connectors.protocols.sinks import Destination, Sink, SinkContext
from tailrace.errors import Refused
from tailrace.formats import writers
from tailrace.storage import Store


def _folder(destination: Destination) -> Store:
    assert destination.spec.files
    return destination.storage.open(destination.spec.files.path)


def check_folder(destination: Destination) -> None:
    spec = destination.spec
    assert spec.files
    if spec.format_name != "parquet" and spec.files.compression not in (None, "none", "gzip"):
        raise Refused(
            f"files.compression: {spec.files.compression} is only for Parquet. Use gzip or none."
        )
    _folder(destination).entries("_probe")


class FilesSink(Sink):
    def __init__(self, context: SinkContext) -> None:
        self._spec, self._query_id, self._store = context.spec, context.query_id, _folder(context)

    def writer(self, batch: int, task: int) -> StagingWriter:
        spec = self._spec
        assert spec.files
        return StagingWriter(
            self._store,
            partial(
                writers.encode,
                format_name=spec.format_name,
                options=spec.csv,
                compression=spec.files.compression,
            ),
            extension=writers.extension(spec.format_name, spec.files.compression),
            query_id=self._query_id,
            batch=batch,
            executor=task,
            folder_columns=len(spec.files.partition_by),
        )
