"""PostgreSQL and MySQL, by the options of Spark's JDBC format."""

import json
import re
from importlib import import_module

from tailrace.errors import QueryError, requires_extra
from tailrace.spark.connect.formats import FORMATS, Fields, Format, FormatContext, Read, Write
from tailrace.spark.connect.formats.jdbc_connection import connection_of
from tailrace.spark.connect.options import Options

_TUNING = (
    *("driver", "fetchsize", "batchsize", "queryTimeout", "isolationLevel", "hint"),
    *("pushDownPredicate", "pushDownAggregate", "pushDownLimit", "pushDownOffset", "pushDownJoin"),
    *("pushDownTableSample", "connectionProvider", "refreshKrb5Config"),
)
_BOUNDS = {"column": "partitionColumn", "lowerBound": "lowerBound", "upperBound": "upperBound"}
# Jobs often give reads and writes one set of properties. Each ignores the other's, as in Spark.
_OF_READS = (
    *("customSchema", "sessionInitStatement", "prepareQuery", "preferTimestampNTZ"),
    *("numPartitions", *_BOUNDS.values()),
)
_OF_WRITES = ("createTableColumnTypes", "createTableOptions", "truncate", "cascadeTruncate")
_NAME = r'(?:[\w$]+|"(?:[^"]|"")+"|`(?:[^`]|``)+`)'


def _connection(use: FormatContext) -> tuple[str, Fields]:
    name, fields = connection_of(use)
    use.options.take(*_TUNING)
    use.options.only(preferTimestampNanos="false")
    return name, {"convert": True, "timeZone": use.session.settings.local_zone} | fields


def _read(read: Read) -> Fields:
    options, (name, fields) = read.options, _connection(read)
    if read.is_stream:
        if name != "postgres" or not options.peek("primaryKey"):
            raise QueryError(
                "jdbc is a stream only of a PostgreSQL table's changes, with the option "
                "primaryKey. Otherwise read it with spark.read, and join it to a stream."
            )
        del fields["convert"]
        return {name: fields | {"table": options.need("dbtable")} | options.same("publication")}
    fields |= options.same(initStatement="sessionInitStatement", columnTypes="customSchema")
    fields["preferTimestampNtz"] = options.flag("preferTimestampNTZ")
    fields |= _partitions(options) | _origin(options)
    options.take(*_OF_WRITES)
    return {name: fields} | options.same("refreshInterval")


def _origin(options: Options) -> Fields:
    """A `dbtable` may be anything that can follow FROM."""
    table, query, prefix = map(options.take, ("dbtable", "query", "prepareQuery"))
    predicates = json.loads(options.take("predicates") or "[]")
    if bool(table) == bool(query):
        raise QueryError("jdbc needs either the option dbtable or the option query.")
    if table and re.fullmatch(rf"\s*{_NAME}(\.{_NAME})?\s*", table) and not (prefix or predicates):
        return {"table": table.strip()}
    if query and not prefix:
        return {"query": query}
    select = f"SELECT * FROM {table or f'({query}) q'}"
    # As in Spark, a row comes once for each predicate that it meets.
    selects = [f"{select} WHERE {predicate}" for predicate in predicates] or [select]
    return {"query": f"{prefix or ''} " + "\nUNION ALL ".join(selects)}


def _partitions(options: Options) -> Fields:
    bounds, count = options.same(**_BOUNDS), options.take("numPartitions")
    if bounds and not (count and len(bounds) == len(_BOUNDS)):
        raise QueryError("partitionColumn, lowerBound, upperBound and numPartitions go together.")
    return {"partitions": bounds | {"count": count}} if bounds else {}


def _write(write: Write) -> Fields:
    options, (name, fields) = write.options, _connection(write)
    for only_for_tables in ("tinyintAsBoolean", "zeroDatesAsNull"):
        fields.pop(only_for_tables, None)
    fields["table"] = options.need("dbtable").strip()
    fields["key"] = [
        each.strip() for each in (options.take("key") or "").split(",") if each.strip()
    ]
    fields |= options.same(
        "tableComment", columnTypes="createTableColumnTypes", tableOptions="createTableOptions"
    )
    truncates, cascades = options.flag("truncate"), options.flag("cascadeTruncate")
    options.take(*_OF_READS)
    if not write.is_stream:
        from tailrace.connectors.relational.saving import Save

        with requires_extra(name):
            target = import_module(f"tailrace.connectors.{name}.connector").TARGET
        emptying = "cascade" if cascades else "truncate"
        mode = emptying if write.mode == "overwrite" and truncates else write.mode
        write.supplied = Save(target, mode).connector
    return {name: fields}


FORMATS["jdbc"] = Format(read=_read, write=_write)
