"""Operations that hand each group of rows to a function of the user's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tailrace import datatypes as dt
from tailrace.errors import QueryError, suggest
from tailrace.expressions.tree import Column
from tailrace.operators.python.stateful import Clock
from tailrace.planner.logical import nodes
from tailrace.planner.logical.python import MapGroups, MapWithState
from tailrace.spark.connect import types
from tailrace.spark.connect.planner import ConnectPlanner, relation
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.relations.python_functions import PythonFunction, columns_of
from tailrace.spark.udfs.group_state import GroupStateTask
from tailrace.spark.udfs.groups import GROUP_KINDS, GroupUdf
from tailrace.spark.udfs.processor import ROW_KINDS, ProcessorTask
from tailrace.sql.scope import Relation

_STAR = pb.Expression(unresolved_star={})
_TIMEOUTS: dict[str, Clock] = {
    "NoTimeout": "never",
    "ProcessingTimeTimeout": "clock",
    "EventTimeTimeout": "watermark",
}
_TIME_MODES: dict[str, Clock] = {
    "None": "never",
    "ProcessingTime": "clock",
    "EventTime": "watermark",
}


def _keyed(
    planner: ConnectPlanner, given: Message, keys: Sequence[Message]
) -> tuple[nodes.Node, tuple[Column, ...], tuple[Column, ...]]:
    """Returns a node with the keys before the frame's columns, the keys, and the columns."""
    child = planner.relation(given)
    node = planner.select(child, planner.items([*keys, _STAR], child)).node
    count = len(node.columns) - len(child.shown())
    for key in node.columns[:count]:
        nodes.as_key(key)
    return node, node.columns[:count], node.columns[count:]


def _grouped(planner: ConnectPlanner, message: Message) -> tuple[GroupUdf, dict[str, Any]]:
    """The function, and the fields of its node."""
    child, keys, given = _keyed(planner, message.input, message.grouping_expressions)
    session, function = planner.session, PythonFunction.of(message.func)
    output, made = function.output(), function.returns.fields
    udf = GroupUdf(**function.fields(session, given, made), keys=columns_of(session, keys))
    return udf, {"children": (child,), "keys": keys, "given": given, "output": output}


@relation("group_map")
def _group_map(planner: ConnectPlanner, message: Message) -> Relation:
    udf, fields = _grouped(planner, message)
    if message.HasField("transform_with_state_info"):
        return _transform_with_state(planner, message, udf, fields)
    if udf.kind not in GROUP_KINDS:
        raise QueryError(f"{udf.name} is not a function of a whole group. Give it to agg.")
    return Relation.of(MapGroups(name="a function of groups", function=udf, **fields))


@relation("apply_in_pandas_with_state")
def _apply_with_state(planner: ConnectPlanner, message: Message) -> Relation:
    (udf, fields), name = _grouped(planner, message), "applyInPandasWithState"
    timeout = _chosen(name, "timeoutConf", message.timeout_conf, list(_TIMEOUTS))
    state = columns_of(planner.session, types.from_text(message.state_schema).fields)
    has_watermark = any(column.event_time for column in fields["given"])
    node = MapWithState(
        name=name,
        open_task=partial(GroupStateTask, udf, state, timeout, has_watermark),
        clock=_TIMEOUTS[timeout],
        state=dt.struct_of(state.fields),
        mode=_chosen(name, "outputMode", message.output_mode, ["append", "update"]),
        **fields,
    )
    return _checked(node)


def _transform_with_state(
    planner: ConnectPlanner, message: Message, udf: GroupUdf, fields: dict[str, Any]
) -> Relation:
    name = "transformWithState" if udf.kind in ROW_KINDS else "transformWithStateInPandas"
    info, initial = message.transform_with_state_info, None
    # Spark only validates the mode. The processor decides what is emitted.
    _chosen(name, "outputMode", message.output_mode, ["append", "update", "complete"])
    clock = _TIME_MODES[_chosen(name, "timeMode", info.time_mode, list(_TIME_MODES))]
    if message.HasField("initial_input"):
        rows, keys, given = _keyed(
            planner, message.initial_input, message.initial_grouping_expressions
        )
        if rows.streaming or [k.type for k in keys] != [k.type for k in fields["keys"]]:
            raise QueryError(
                f"the initial state of {name} must be a static frame, grouped by keys of the same "
                "types as the stream's."
            )
        fields["children"] += (rows,)
        initial = columns_of(planner.session, given)
    output, at = list(fields["output"]), None
    if time := info.event_time_column_name.lower():
        times = (
            n for n, c in enumerate(output) if (c.name.lower(), c.type) == (time, dt.TIMESTAMP)
        )
        if (at := next(times, None)) is None or clock != "watermark":
            raise QueryError(
                "eventTimeColumnName needs the time mode EventTime, and must name a TIMESTAMP "
                "column of the output."
            )
        output[at] = replace(output[at], event_time=True)
    task = partial(ProcessorTask, udf, initial, clock, at, set())
    fields["output"] = tuple(output)
    return _checked(MapWithState(name=name, open_task=task, clock=clock, **fields))


def _checked(node: MapWithState) -> Relation:
    if not node.child.streaming:
        raise QueryError(f"{node.name} is supported only on a stream. Use applyInPandas.")
    if node.clock == "watermark" and sum(value.is_event_time for value in node.given) != 1:
        raise QueryError(
            f"{node.name} by event time needs a watermark, on just one of the columns."
        )
    return Relation.of(node)


def _chosen(operation: str, what: str, given: str, known: Sequence[str]) -> str:
    if found := next((each for each in known if each.lower() == given.lower()), None):
        return found
    raise QueryError(f"{operation} has no {what} {given}.{suggest(given, known)}")
