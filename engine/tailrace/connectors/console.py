"""The console sink."""

from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.shown import ShownSink

SINK = SinkConnector(sink=ShownSink, form="text")
