"""The result as Kafka messages: `value`, and any of `key`, `headers`, `topic` and `partition`."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.connectors.kafka.columns import HEADERS
from tailrace.datatypes.zone import session_zone
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.escapes import repaired
from tailrace.expressions.tree import ENCODE, Column, Expr, encoding, make_struct, op_of
from tailrace.formats import writers
from tailrace.planner.logical.nodes import NamedExpr, Node, project
from tailrace.planner.physical.file_form import encoded
from tailrace.spec.sinks import Sink

_BYTES = (dt.STRING, dt.BINARY)
_ENVELOPE = {
    "key": _BYTES,
    "headers": (HEADERS.type,),
    "topic": (dt.STRING,),
    "partition": (dt.INT,),
}


def for_messages(plan: Node, sink: Sink, key: Sequence[str] = ()) -> Node:
    if sink.format == "csv" and (
        sink.csv.separator != "," or sink.csv.escape or sink.csv.null_value
    ):
        raise QueryError(
            f"The sink {sink.label}: CSV messages take no separator, escape or nullValue. Make "
            "the column value with to_csv."
        )
    others = {column.name: column for column in plan.columns}
    if not (sink.options.target() or "topic" in others):
        raise QueryError(f"The sink {sink.label} needs kafka.topic, or a column named topic.")
    items = [
        (name, _one_of(types, others.pop(name), "Cast it, or rename it with AS."))
        for name, types in _ENVELOPE.items()
        if name in others and not (name == "topic" and sink.options.target())
    ]
    if "value" in others and not sink.format:
        advice = "Cast it, or set the sink's format to json to make the value of all the columns."
        value = _one_of(_BYTES, others["value"], advice)
    else:
        value = _encoded(list(others.values()), sink.format_name)
    parts = [*items, ("value", value)]
    return project(plan, [NamedExpr.named(_as_sent(name, part), name) for name, part in parts])


def _as_sent(name: str, part: Expr) -> Expr:
    keeps_bytes = name in ("key", "value") and part.type == dt.STRING and part.may_hold_escapes
    return cast(part, dt.BINARY) if keeps_bytes else repaired(part)


def _one_of(types: Sequence[dt.Type], column: Column, advice: str) -> Expr:
    if column.type == dt.VOID:
        return cast(column, types[0])
    if str(column.type).lower() not in map(str, types):
        raise QueryError(
            f"spec.sql: the column {column.name} is {column.type}, but Kafka needs it to be "
            f"{' or '.join(map(str, types))}. {advice}"
        )
    return column


def _encoded(columns: Sequence[Column], format_name: str) -> Expr:
    if not columns:
        raise QueryError("spec.sql: no column is left for the value of a Kafka message. Add one.")
    if format_name in ("text", "binary"):
        if len(columns) > 1:
            raise QueryError(
                f"spec.sql: format {format_name} takes one column as a message's value, but there "
                f"are {', '.join(column.name for column in columns)}. Select one, or use json."
            )
        return _one_of(_BYTES, columns[0], "Cast it.")
    values = [item.value for item in encoded(columns, format_name)]
    if format_name == "csv":
        # The writer prints numbers and times itself.
        fields = [each.args[0] if op_of(each) == ENCODE else each for each in values]
        given = tuple(field.type for field in fields), session_zone()
        return encoding(dt.STRING, writers.csv_messages, *fields, given=given)
    return values[0] if format_name == "json" else make_struct([c.name for c in columns], values)
