"""Filters, sorts, limits, deduplication and watermarks."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.tree import Column, Expr, Position, Subquery, call, has_aggregate
from tailrace.planner.logical import nodes
from tailrace.planner.logical.python import PythonCall
from tailrace.planner.rewrites.positions import partitioned
from tailrace.spark.connect.expressions import ordered
from tailrace.spark.connect.planner import ConnectPlanner, over, relation
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.trees import column_tree, name_parts
from tailrace.spec.durations import duration_us, interval_us
from tailrace.spec.inputs import DropDuplicates, Watermark
from tailrace.spec.loader import validated_as
from tailrace.sql import time_bounds
from tailrace.sql.catalog import deduplicated, watermarked
from tailrace.sql.collations import sort_key
from tailrace.sql.file_names import with_file_metadata
from tailrace.sql.over import order_of
from tailrace.sql.primary_keys import with_primary_key
from tailrace.sql.scope import Relation, ScopeColumn, Visibility

_SEEN_THROUGH = (
    nodes.Project | nodes.Filter | nodes.Sort | nodes.Limit | nodes.Over | nodes.AddPosition
)


@relation("hint")
def _hint(planner: ConnectPlanner, message: Message) -> Relation:
    """Spark's own hints change no answer. A static frame needs no key."""
    child = planner.relation(message.input)
    if message.name.lower().replace("_", "") != "primarykey" or not child.node.streaming:
        return child
    if not (names := [planner.tree(each).name for each in message.parameters]):
        raise QueryError('the hint primary_key needs columns, as in hint("primary_key", "id").')
    return with_primary_key(child, names, "the hint primary_key")


@relation("repartition")
def _repartition(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    if message.num_partitions == 1 and not child.node.streaming:
        return over(child, nodes.Repartition(children=(child.node,)))
    return _in_any_partitions(child)


@relation("repartition_by_expression")
def _repartition_by_keys(planner: ConnectPlanner, message: Message) -> Relation:
    """Keys that are left out make larger partitions, which still keep each key's rows together."""

    def by_keys(frame: Relation) -> nodes.Node:
        resolve, trees = planner.resolver(frame), map(planner.operand, map(_key, given))
        keys = [resolve.per_row(tree, "repartition") for tree in trees]
        if any(isinstance(part, Position) for key in keys for part in key.walk()):
            return _in_any_partitions(frame).node  # Random keys only spread the rows.
        return nodes.Repartition(children=(frame.node,), keys=tuple(filter(_is_plain_key, keys)))

    child, given = planner.relation(message.input), message.partition_exprs
    if child.node.streaming:
        return child
    if message.num_partitions != 1:
        with suppress(QueryError):
            return _seeing_dropped(planner, child, by_keys)
    return over(child, nodes.Repartition(children=(child.node,)))


def _key(message: Message) -> Message:
    """Those of `repartitionByRange` are sort orders."""
    return message.sort_order.child if message.HasField("sort_order") else message


def _is_plain_key(key: Expr) -> bool:
    is_hashed = not key.type.contains("map", *dt.OPAQUE)
    return is_hashed and not any(isinstance(part, PythonCall | Subquery) for part in key.walk())


def _in_any_partitions(frame: Relation) -> Relation:
    """The partitions of `range` no longer decide the rows' positions."""
    if not partitioned(frame.node):
        return frame
    return over(frame, nodes.Sort(children=(frame.node,), order=()))


@relation("filter")
def _filter(planner: ConnectPlanner, message: Message) -> Relation:
    def filtered(frame: Relation, trees: list[exp.Expr]) -> nodes.Node:
        resolver = planner.resolver(frame := with_file_metadata(frame, trees))
        return nodes.where(frame.node, time_bounds.conditions(trees[0], "a filter", resolver))

    return _seeing_groups(planner, message.input, [message.condition], filtered)


@relation("sort")
def _sort(planner: ConnectPlanner, message: Message) -> Relation:
    def sort(frame: Relation, trees: list[exp.Expr]) -> nodes.Node:
        terms = (ordered(planner, each) for each in message.order)
        resolver = planner.resolver(frame)
        if any(map(has_aggregate, values := [sort_key(resolver, tree) for tree in trees])):
            raise QueryError("an aggregate cannot be used in a sort. Compute it with agg first.")
        order = tuple(map(order_of, terms, values))
        return nodes.Sort(children=(frame.node,), order=order, is_global=message.is_global)

    return _seeing_groups(planner, message.input, [each.child for each in message.order], sort)


def _seeing_groups(
    planner: ConnectPlanner,
    source: Message,
    used: list[Message],
    build: Callable[[Relation, list[exp.Expr]], nodes.Node],
) -> Relation:
    """As in Spark, a filter or a sort straight after an aggregate may use other aggregates."""
    frame = planner.relation(source)
    try:
        return _seeing_dropped(planner, frame, lambda f: build(f, list(map(planner.operand, used))))
    except QueryError as error:
        if not source.HasField("aggregate") or source.aggregate.HasField("pivot"):
            raise
        wider = pb.Relation(aggregate=source.aggregate, common=source.common)
        wider.aggregate.aggregate_expressions.extend(used)
        try:
            frame = planner.relation(wider)
        except QueryError:
            raise error from None
    node = build(frame, [column_tree(entry.column) for entry in frame.entries[-len(used) :]])
    return Relation(node, frame.entries[: -len(used)])


def _seeing_dropped(
    planner: ConnectPlanner, frame: Relation, build: Callable[[Relation], nodes.Node]
) -> Relation:
    """As in Spark, a filter or a sort may use a column that a select before it left out."""
    try:
        return over(frame, build(frame))
    except QueryError as error:
        if "no column" not in str(error):
            raise
        node, known = _widened(frame.node), {e.column.name.lower() for e in frame.entries}
        hidden = {c.name.lower(): c for c in reversed(node.columns) if c.name.lower() not in known}
        entries = (
            ScopeColumn(c, planner.qualifiers.get(c.id, ""), Visibility.BY_NAME)
            for c in hidden.values()
        )
        try:
            return over(frame, build(Relation(node, (*frame.entries, *entries))))
        except QueryError:
            raise error from None


def _widened(node: nodes.Node) -> nodes.Node:
    if not isinstance(node, _SEEN_THROUGH):
        return node
    node = node.over(_widened(node.child))
    if not isinstance(node, nodes.Project):
        return node
    left_out = [column for column in node.child.columns if column not in node.columns]
    return replace(node, items=node.items + nodes.kept(left_out))


@relation("limit")
def _limit(planner: ConnectPlanner, message: Message) -> Relation:
    if message.limit < 0:
        raise QueryError("limit takes a whole number, zero or more.")
    child = planner.relation(message.input)
    return over(child, nodes.Limit(children=(child.node,), count=message.limit))


@relation("offset")
def _offset(planner: ConnectPlanner, message: Message) -> Relation:
    if message.offset < 0:
        raise QueryError("offset takes a whole number, zero or more.")
    child = planner.relation(message.input)
    return over(child, nodes.with_offset(child.node, message.offset))


@relation("deduplicate")
def _deduplicate(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    child = over(child, child.visible())
    marks = (node for node in child.node.walk() if isinstance(node, nodes.Watermark))
    delay_us = next((duration_us(mark.settings.delay) for mark in marks), None)
    if message.all_columns_as_keys == bool(message.column_names):
        raise QueryError("dropDuplicates takes some columns' names, or no argument for all.")
    given = {"columns": list(message.column_names), "withinWatermark": message.within_watermark}
    kept = deduplicated(child, DropDuplicates.model_validate(given), delay_us, "dropDuplicates")
    if kept.node.streaming:
        return kept
    assert isinstance(kept.node, nodes.Deduplicate)
    is_first = Column(type=dt.BOOLEAN, name="")
    return over(child, nodes.where(replace(kept.node, mark=is_first), [is_first]))


def _delay(text: str) -> str:
    """The delay in a manifest's units. Valid text is kept as it is, because checkpoints store
    it."""
    with suppress(ValueError):
        if re.search(r"'|month|year", text, re.IGNORECASE):
            return f"{interval_us(text) // 1000} milliseconds"
    return text


@relation("with_watermark")
def _watermark(planner: ConnectPlanner, message: Message) -> Relation:
    plan_id, child = planner.plan_id, planner.relation(message.input)
    given = {
        "column": name_parts(message.event_time)[-1],
        "delay": _delay(message.delay_threshold),
        **planner.session.settings.watermark,
    }
    settings = validated_as(Watermark, given, "withWatermark")
    if not child.node.streaming:
        return child
    name = _watermark_name(planner.watermarks, message.SerializeToString(), plan_id)
    earlier = [c for c in child.shown() if c.event_time and c.name != settings.column]
    if earlier:  # A new watermark takes the place of the last.
        plain = {
            c.id: nodes.NamedExpr.named(call(c.type, "$0", c, safe=True), c.name) for c in earlier
        }
        items = [plain.get(c.id, nodes.NamedExpr(c, c)) for c in child.shown()]
        child = Relation.of(nodes.project(child.node, items))
    return watermarked(child, name, settings, "withWatermark")


def _watermark_name(known: dict[bytes, list[int]], written: bytes, plan_id: int) -> str:
    """As in Spark, each call has its own watermark, which all uses of its frame share.

    Identical calls share a number, so that the numbers that checkpoints store stay the same.
    """
    if plan_id not in (alike := known.setdefault(written, [])):
        alike.append(plan_id)
    name, place = f"watermark_{list(known).index(written)}", alike.index(plan_id)
    return f"{name}_{place}" if place else name
