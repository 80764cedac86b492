"""The connector for sockets."""

from functools import partial

from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.pushed.source import PushedSource
from tailrace.connectors.pushed.tap import BlockTap
from tailrace.connectors.socket.reader import TIMESTAMP, SocketReader
from tailrace.connectors.socket.receiver import SocketReceiver

_CAVEAT = (
    "A socket cannot acknowledge or resend. Lines are exactly once from when they are "
    "logged, within about 0.1 s of arriving; a crash before that loses them."
)
SOURCE = SourceConnector(
    source=partial(PushedSource, caveat=_CAVEAT),
    reader=SocketReader,
    tap=partial(BlockTap, SocketReader),
    receiver=SocketReceiver,
    metadata=(TIMESTAMP,),
)
