"""The result as Kafka messages: `value`, and any of `key`, `headers`, `topic` and `partition`."""

from collections.abc import Container, Sequence

from tailrace import datatypes as dt
from tailrace.connectors.kafka.columns import HEADERS, SHAPES
from tailrace.datatypes.zone import session_zone
from tailrace.errors import QueryError, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.escapes import repaired
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import ENCODE, Column, Expr, encoding, literal, make_struct, op_of
from tailrace.formats import writers
from tailrace.planner.logical.nodes import NamedExpr, Node, project
from tailrace.planner.physical.file_form import encoded
from tailrace.spec.connectors.kafka import KafkaSink
from tailrace.spec.sinks import Sink

_BYTES = (dt.STRING, dt.BINARY)
_ENVELOPE = {
    "headers": (HEADERS.type,),
    "topic": (dt.STRING,),
    "partition": (dt.INT,),
}


def for_messages(plan: Node, sink: Sink, key: Sequence[str] = ()) -> Node:
    """`key` is the result's, if its rows change."""
    if sink.format == "csv" and (
        sink.csv.separator != "," or sink.csv.escape or sink.csv.null_value
    ):
        raise QueryError(
            f"The sink {sink.label}: CSV messages take no separator, escape or nullValue. Make "
            "the column value with to_csv."
        )
    options, others = sink.options_as(KafkaSink), {column.name: column for column in plan.columns}
    if not (options.topic or "topic" in others):
        raise QueryError(f"The sink {sink.label} needs kafka.topic, or a column named topic.")
    if key:
        _require_one_place(options, key, others)
    parts = _key(options, _key_columns(key or options.key, plan), others, sink.format)
    parts += [
        (name, _one_of(types, others.pop(name), "Cast it, or rename it with AS."))
        for name, types in _ENVELOPE.items()
        if name in others and not (name == "topic" and options.topic)
    ]
    # With a key of several columns, one named value is only part of a row.
    if "value" in others and not sink.format and (len(others) == 1 or not key or "key" in key):
        advice = "Cast it, or set the sink's format to json to make the value of all the columns."
        parts.append(("value", _one_of(_BYTES, others["value"], advice)))
    else:
        columns, own = (
            list(others.values()),
            "json" if sink.format == "debezium" else sink.format_name,
        )
        parts += _shape(options, "value", _struct(columns)) if own == "json" and columns else []
        parts.append(("value", _encoded(columns, own)))
    return project(plan, [NamedExpr.named(_as_sent(name, part), name) for name, part in parts])


def _require_one_place(options: KafkaSink, key: Sequence[str], columns: Container[str]) -> None:
    """A delete must follow the row that it deletes."""
    for name in ("partition", *([] if options.topic else ["topic"])):
        if name in columns and name not in key:
            raise QueryError(
                f"spec.sql: the column {name} could send the changes of one key to different "
                "places. Rename it with AS, or add it to the sink's kafka.key."
            )


def _key_columns(names: Sequence[str], plan: Node) -> list[Column]:
    known = {column.name.lower(): column for column in plan.columns}
    if absent := next((name for name in names if name.lower() not in known), None):
        raise QueryError(f"kafka.key: the result has no column {absent}.{suggest(absent, known)}")
    return [known[name.lower()] for name in names]


def _key(
    options: KafkaSink, columns: list[Column], others: dict[str, Column], value_format: str | None
) -> list[tuple[str, Expr]]:
    """A column named key is the key itself, and leaves `others`. Any other is a field of it."""
    own, is_event = options.key_format, value_format == "debezium"
    if is_event and own not in (None, "json"):
        raise QueryError("The format debezium has keys in JSON. Remove kafka.keyFormat.")
    if not (columns := columns or [others[name] for name in others.keys() & {"key"}]):
        if own:
            raise QueryError("kafka.keyFormat needs kafka.key, or a column named key.")
        return []
    is_whole = [column.name for column in columns] == ["key"] and not is_event
    value = others.pop("key") if is_whole else _struct(columns)
    if own is None:
        if is_whole:
            advice = "Cast it, rename it with AS, or set kafka.keyFormat."
            return [("key", _one_of(_BYTES, columns[0], advice))]
        has_schema = options.schema_registry and value_format in ("avro", "protobuf")
        own = "json" if not has_schema else "avro" if value_format == "avro" else "protobuf"
    if own == "text":
        if len(columns) > 1:
            raise QueryError("kafka.keyFormat text takes a key of one column. Use json.")
        return [("key", cast(columns[0], dt.STRING))]
    if own != "avro" and value.type.kind != "struct":
        value = _struct(columns)
    if own == "json":
        return [*_shape(options, "key", value), ("key", apply("to_json", value))]
    return [("key", value)]


def _struct(columns: Sequence[Column]) -> Expr:
    return make_struct([column.name for column in columns], list(columns))


def _shape(options: KafkaSink, part: str, value: Expr) -> list[tuple[str, Expr]]:
    return [(SHAPES[part], cast(literal(None), value.type))] if options.schema_registry else []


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
