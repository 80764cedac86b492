"""What `write` and `writeStream` share: from a format and its options to a sink."""

from collections.abc import Mapping

from tailrace.errors import QueryError
from tailrace.planner.logical.nodes import NamedExpr, Node, project
from tailrace.spark.connect.formats import Format, Write
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.planner import ConnectPlanner
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.secrets import with_secrets
from tailrace.spec.loader import validated_as
from tailrace.spec.sinks import Sink


def options_of(name: str, given: Mapping[str, str], command: Message) -> Options:
    if any(getattr(command, f, None) for f in ("clustering_column_names", "clustering_columns")):
        raise QueryError("clusterBy is not supported. Use partitionBy.")
    return Options(name, {**given, **({"path": command.path} if command.path else {})})


def frame_to_write(write: Write) -> Node:
    """The frame, with the values that the format has put in place of its columns."""
    items = (NamedExpr.named(write.values.get(c, c), c.name) for c in write.frame.shown())
    return project(write.frame.node, list(items)) if write.values else write.frame.visible()


def sink_of(planner: ConnectPlanner, chosen: Format, write: Write) -> Sink:
    name = write.options.format_name
    if chosen.write is None:
        raise QueryError(f"writing the format {name} is not supported.")
    sink = validated_as(Sink, chosen.write(write), name)
    if write.partition_by and not sink.options.location():
        raise QueryError(f"{name} does not take partitionBy. Remove it.")
    planner.secrets |= with_secrets(sink.label, sink.options, write.secrets)
    planner.supplied_sink = write.supplied
    return sink
