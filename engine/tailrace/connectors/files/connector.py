"""The entry points for files."""

import posixpath

from tailrace.connectors.files.reader import FilesReader
from tailrace.connectors.files.replay import FilesReplay, waypoint_of
from tailrace.connectors.files.sink import FilesSink, check_folder
from tailrace.connectors.files.source import FilesSource
from tailrace.connectors.files.table import read_table, split_table
from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector
from tailrace.spec.inputs import Input, Source
from tailrace.storage import Storage


def _identity(spec: Source) -> str:
    assert spec.files
    return f"files at {posixpath.normpath(spec.files.path).replace(':/', '://')}"


def _find_schema(spec: Input, storage: Storage) -> str:
    # Imported late, because executors do not need it.
    from tailrace.connectors.files.schema import infer_schema

    return infer_schema(spec, storage)


SOURCE = SourceConnector(
    plans_ahead=True,
    source=FilesSource,
    replay=FilesReplay,
    waypoint=waypoint_of,
    reader=FilesReader,
    identity=_identity,
    skipped_unit="file range",
    find_schema=_find_schema,
)
TABLE = TableConnector(read=read_table, split=split_table, find_schema=_find_schema)
SINK = SinkConnector(sink=FilesSink, check=check_folder, form="encoded")
