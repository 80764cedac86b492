"""The connector for Flume."""

from functools import partial

from tailrace.connectors.flume.calls import HEADERS
from tailrace.connectors.flume.receiver import FlumeReceiver
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.pushed.records import RecordReader
from tailrace.connectors.pushed.source import PushedSource
from tailrace.connectors.pushed.tap import BlockTap

_CAVEAT = (
    "Events are acknowledged once they are in the checkpoint, so only spec.checkpoint keeps "
    "them through a crash. Flume resends what was not acknowledged, which may repeat events."
)
SOURCE = SourceConnector(
    source=partial(PushedSource, caveat=_CAVEAT),
    reader=RecordReader,
    tap=partial(BlockTap, RecordReader),
    receiver=FlumeReceiver,
    metadata=(HEADERS,),
)
