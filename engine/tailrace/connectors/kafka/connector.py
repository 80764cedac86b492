"""The connector for Kafka."""

from tailrace.connectors.kafka.columns import COLUMNS
from tailrace.connectors.kafka.reader import KafkaReader
from tailrace.connectors.kafka.replay import KafkaReplay
from tailrace.connectors.kafka.schemas import find_schema
from tailrace.connectors.kafka.sink import check_sink, open_sink, place_of
from tailrace.connectors.kafka.source import KafkaSource
from tailrace.connectors.kafka.subscription import identity
from tailrace.connectors.kafka.table import find_table_schema, read_table, split_table
from tailrace.connectors.kafka.tap import KafkaTap
from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector
from tailrace.datatypes.changes import DELETED

SOURCE = SourceConnector(
    source=KafkaSource,
    replay=KafkaReplay,
    reader=KafkaReader,
    tap=KafkaTap,
    plans_ahead=True,
    identity=identity,
    metadata=(*COLUMNS, DELETED),
    find_schema=find_schema,
    skipped_unit="offset",
)
TABLE = TableConnector(read=read_table, split=split_table, find_schema=find_table_schema)
SINK = SinkConnector(
    sink=open_sink, check=check_sink, place=place_of, form="messages", publishes_from_executors=True
)
