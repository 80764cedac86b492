"""Converts the rows of Spark's state to those of our operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.state_schema import OperatorState, StateColumn
from tailrace.operators.base import Operator
from tailrace.operators.python.stateful import Stateful
from tailrace.planner.logical.nodes import Deduplicate, Join, Node
from tailrace.spark.migration.aggregates import value_readers
from tailrace.spark.migration.export import SparkField, SparkState
from tailrace.spark.migration.spark_checkpoint import NotCarried
from tailrace.spark.udfs import stored
from tailrace.spark.udfs.group_state import GroupStateTask

Convert = Callable[[pa.Table], list[pa.Array]]
"""Gives state rows from their time on. The next batch works out their hashes and keys."""


@dataclass(frozen=True)
class _Pairing:
    ours: OperatorState
    operator: Operator
    plan: Node
    sparks: SparkState

    def require(self, fits: bool) -> None:
        if not fits:
            keys, values = (", ".join(map(str, f)) for f in (self.sparks.keys, self.sparks.values))
            raise NotCarried(f"Spark stored other columns: ({keys}) with ({values}).")

    def in_order(self, wanted: Sequence[StateColumn], fields: Sequence[SparkField]) -> None:
        self.require([each.type for each in wanted] == [each.type for each in fields])

    def by_name(self, wanted: StateColumn, fields: Sequence[SparkField]) -> SparkField:
        """Spark's fields have the names of the operator's input."""
        names = {
            column.name.lower()
            for node in self.plan.tree()
            if isinstance(node, Join if self.sparks.side else Deduplicate)
            for column in node.children[-(self.sparks.side == "right")].columns
            if column.spelling.term == wanted.term
        }
        found = [f for f in fields if f.name.lower() in names and f.type == wanted.type]
        self.require(len(found) == 1)
        return found[0]


def conversions(
    query: CompiledQuery, plan: Node, states: Sequence[SparkState]
) -> list[tuple[SparkState, Convert]]:
    """For each of the query's states. Spark numbers its operators by a plan that we cannot see, so
    they are paired by their columns, and there must be only one way to do that."""
    operators = [stage.operator for stage in query.stages for _ in stage.state_inputs]
    ours = query.state_schema.operators
    if len(ours) != len(states):
        raise NotCarried(f"It has {len(ours)} state(s) here, and {len(states)} in Spark.")
    choices = []
    for state, operator in zip(ours, operators, strict=True):
        found, reasons = [], []
        for sparks in states:
            try:
                found.append((sparks, _conversion(_Pairing(state, operator, plan, sparks))))
            except NotCarried as error:
                reasons.append(str(error))
        if not found:
            why = " ".join(dict.fromkeys(reasons))
            raise NotCarried(f"The state of {state.title} cannot be carried over. {why}")
        choices.append(found)
    ways = (way for way in product(*choices) if len({each for each, _ in way}) == len(way))
    if (way := next(ways, None)) is None or next(ways, None):
        raise NotCarried("Spark's state does not show which of its operators is which.")
    return list(way)


def _conversion(pair: _Pairing) -> Convert:
    if pair.ours.kind not in _CONVERSIONS:
        raise NotCarried("There is no conversion for that kind.")
    pair.require(pair.sparks.side == _SIDES.get(pair.ours.kind, ""))
    return _CONVERSIONS[pair.ours.kind](pair)


def _micros(times: pa.Array) -> pa.Array:
    """Of a timestamp, or of a window's end."""
    return (pc.struct_field(times, 1) if pa.types.is_struct(times.type) else times).cast(pa.int64())


def _time(field: SparkField | None, rows: pa.Table) -> pa.Array:
    return _micros(field.of(rows)) if field else pa.nulls(len(rows), pa.int64())


def _aggregate(pair: _Pairing) -> Convert:
    keys = pair.sparks.keys
    pair.in_order(pair.ours.keys, keys)
    readers = value_readers(pair.ours, pair.plan, pair.sparks.values)
    closing = next((f for f, key in zip(keys, pair.ours.keys, strict=True) if key.role), None)
    return lambda rows: [
        _time(closing, rows),
        *(key.of(rows) for key in keys),
        *(read(rows) for read in readers),
    ]


def _sessions(pair: _Pairing) -> Convert:
    """Spark's value repeats the grouping keys, with the session among them."""
    count = len(pair.ours.keys)
    grouping, buffers = pair.sparks.values[:count], pair.sparks.values[count:]
    spans = [field for field in grouping if field.name == "session_window"]
    pair.require(len(spans) == 1 and len(pair.sparks.keys) == count)
    [span], keys = spans, [field for field in grouping if field not in spans]
    pair.in_order([key for key in pair.ours.keys if not key.term.calls("session_window")], keys)
    readers = value_readers(pair.ours, pair.plan, buffers)
    return lambda rows: [
        _time(span if pair.ours.expires else None, rows),
        *(pc.struct_field(span.of(rows), n).cast(pa.int64()) for n in (0, 1)),
        *(key.of(rows) for key in keys),
        *(read(rows) for read in readers),
    ]


def _deduplication(pair: _Pairing) -> Convert:
    """Spark orders these keys by a hash of their names."""
    ours, sparks, is_within = pair.ours, pair.sparks, "within_watermark" in pair.ours.options
    pair.require(len(ours.keys) == len(sparks.keys))
    pair.require([field.name for field in sparks.values] == ["expiresAtMicros"] * is_within)
    keys, closing = [pair.by_name(key, sparks.keys) for key in ours.keys], None
    if is_within:
        [closing] = sparks.values
    elif ours.expires:
        nodes = (node for node in pair.plan.tree() if isinstance(node, Deduplicate))
        times = {key.spelling.term for node in nodes for key in node.keys if key.event_time}
        closing = next(f for f, key in zip(keys, ours.keys, strict=True) if key.term in times)
    return lambda rows: [_time(closing, rows), *(key.of(rows) for key in keys)]


def _join(pair: _Pairing) -> Convert:
    """The next batch also works out a row's two times."""
    *fields, matched = pair.sparks.values
    pair.require(matched.name == "matched")
    values = [pair.by_name(value, fields) for value in pair.ours.values]
    return lambda rows: [
        *[_time(None, rows)] * 2,
        matched.of(rows),
        *(value.of(rows) for value in values),
    ]


def _function_state(pair: _Pairing) -> Convert:
    task = pair.operator.open_task if isinstance(pair.operator, Stateful) else None
    if not (isinstance(task, partial) and task.func is GroupStateTask):
        raise NotCarried("There is no conversion for that kind.")
    pair.in_order(pair.ours.keys, pair.sparks.keys)
    pair.require([field.name for field in pair.sparks.values[:1]] == ["groupState"])
    (state, *timeout), codec = pair.sparks.values, stored.Codec(task.args[1])
    pair.in_order(pair.ours.values, [state])

    def convert(rows: pa.Table) -> list[pa.Array]:
        wakes = _time(next(iter(timeout), None), rows)
        wakes = pc.if_else(
            pc.less(wakes, 0), None, pc.min_element_wise(wakes, 1 << 52, skip_nulls=False)
        )
        values = [
            stored.dumps(None if each is None else codec.encode(each.values()))
            for each in rows[state.column].to_pylist(maps_as_pydicts="strict")
        ]
        keys = (key.of(rows) for key in pair.sparks.keys)
        return [pc.multiply(pc.add(wakes, 1), 1000), *keys, pa.array(values, pa.binary())]

    return convert


_SIDES = {"join_left": "left", "join_right": "right"}
_CONVERSIONS: dict[str, Callable[[_Pairing], Convert]] = {
    "aggregate": _aggregate,
    "sessions": _sessions,
    "deduplication": _deduplication,
    **dict.fromkeys(_SIDES, _join),
    "function_state": _function_state,
}
