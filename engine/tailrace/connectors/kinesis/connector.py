"""The connector for Kinesis."""

from tailrace.connectors.kinesis.columns import COLUMNS
from tailrace.connectors.kinesis.reader import KinesisReader
from tailrace.connectors.protocols.sources import Source, SourceConnector, SourceContext
from tailrace.errors import requires_extra
from tailrace.spec import inputs
from tailrace.spec.connectors import kinesis


def _source(context: SourceContext) -> Source:
    with requires_extra("kinesis"):  # Imported late, because executors never call AWS.
        from tailrace.connectors.kinesis.source import KinesisSource
    return KinesisSource(context)


def _identity(spec: inputs.Source) -> str:
    return f"Kinesis stream {spec.options_as(kinesis.KinesisSource).stream.rpartition('/')[2]}"


SOURCE = SourceConnector(
    source=_source, reader=KinesisReader, identity=_identity, metadata=COLUMNS, skipped_unit="gap"
)
