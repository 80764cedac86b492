"""`foreach`, and the formats that `spark.dataSource.register` adds."""

from collections.abc import Sequence
from functools import partial

from tailrace.datatypes import Field
from tailrace.datatypes.ddl import as_ddl
from tailrace.errors import QueryError
from tailrace.operators.python.base import user_code
from tailrace.spark.connect import types
from tailrace.spark.connect.formats import FORMATS, Fields, Format, Read, Write
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.relations.python_functions import columns_of
from tailrace.spark.udfs.data_sinks import DataSinkOutput, data_sink_connector
from tailrace.spark.udfs.data_sources import DataSourceInput, stream_connector, table_connector
from tailrace.spark.udfs.foreach import Foreach, foreach_connector
from tailrace.spark.udfs.pickled import Pickled

from pyspark.sql.datasource import CaseInsensitiveDict  # isort: skip


def _foreach(write: Write) -> Fields:
    if not write.is_stream or not write.command.foreach_writer.HasField("python_function"):
        raise QueryError("foreach is no format. Call writeStream.foreach with a Python function.")
    function = Pickled.of(write.command.foreach_writer.python_function)
    foreach = Foreach(function, columns_of(write.session, write.frame.shown()))
    return write.supply(foreach_connector(foreach), "foreach")


def _read(kind: Pickled, read: Read) -> Fields:
    options, fields = read.options.take_all(), read.schema
    if fields is None:
        with user_code():
            schema = kind.loaded(CaseInsensitiveDict(options)).schema()
            text = schema if isinstance(schema, str) else schema.json()
        fields = types.from_text(text).fields
    return python_input(read, kind, fields, options)


def python_input(
    read: Read, kind: Pickled, fields: Sequence[Field], options: dict[str, str]
) -> Fields:
    """`kind` builds a DataSource from the options."""
    origin = DataSourceInput(kind, options, columns_of(read.session, fields))
    connector = stream_connector(origin) if read.is_stream else table_connector(origin)
    return {"schema": as_ddl(fields)} | read.supply(connector)


def _write(kind: Pickled, write: Write) -> Fields:
    if write.mode in ("ignore", "error"):
        raise QueryError("a Python data source is written with the mode append or overwrite.")
    options = {**write.command.options, **write.options.take_all()}  # With checkpointLocation.
    columns = columns_of(write.session, write.frame.shown())
    with user_code():
        source = kind.loaded(CaseInsensitiveDict(options))
        make = source.streamWriter if write.is_stream else source.writer
        writer = Pickled.holding(make(columns.spark, write.mode in ("overwrite", "complete")))
    target = DataSinkOutput(writer, columns, write.is_stream)
    return write.supply(data_sink_connector(target), "pyspark", name=write.options.format_name)


def data_source(message: Message) -> Format:
    kind = Pickled.of(message)
    return Format(read=partial(_read, kind), write=partial(_write, kind), needs_checkpoint=False)


FORMATS["foreach"] = Format(write=_foreach, needs_checkpoint=False)
