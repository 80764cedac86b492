"""cache, persist and checkpoint. A small frame stays in memory, and a large one on disk."""

import uuid
from dataclasses import replace
from functools import partial

from tailrace.dataflow.blocks import store
from tailrace.dataflow.splits import SplitTable
from tailrace.errors import Refused
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nullability import nullability_of
from tailrace.spark.connect.bounded import stored
from tailrace.spark.connect.frames import Cached, Rows
from tailrace.spark.connect.planner import Planning, fields_of
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.session import ClientSession
from tailrace.sql.scope import Relation


def persist(planning: Planning, plan: Message, level: Message) -> None:
    if planning.session.cached(plan):
        return
    if planning.relation(plan).node.streaming:
        raise Refused("A stream cannot be cached. Cache its batches, in foreachBatch.")
    planning.session.caches[plan.common.plan_id] = Cached(plan, level, _from_cache)


def unpersist(session: ClientSession, plan: Message) -> None:
    if session.cached(plan):
        session.caches.pop(plan.common.plan_id, None)


def checkpoint(session: ClientSession, plan: Message) -> str:
    with Planning.of(session) as planning:
        rows = _materialised(planning, planning.plan(plan))
    if isinstance(rows.table, SplitTable):  # It has no plan any more, so it must outlive executors.
        splits = [store(split.read(), 0).own() for split in rows.table.splits]
        rows = replace(rows, table=SplitTable(splits))
    session.held[name := str(uuid.uuid4())] = rows
    return name


def _materialised(planning: Planning, node: nodes.Node) -> Rows:
    is_ordered = any(isinstance(each, nodes.Scan) and each.is_ordered for each in node.walk())
    return replace(stored(planning, node), shape=nullability_of(node), is_ordered=is_ordered)


def _current_rows(session: ClientSession, entry: Cached) -> Rows:
    """The rows for a stream's next batch: from a cache of the same plan, or computed afresh."""
    if session.cached(entry.plan) is not entry:
        held = list(session.caches.values())
        entry = next((e for e in held if e.form == entry.form), replace(entry, rows=None))
    if entry.rows:
        return entry.rows
    with Planning.of(session) as planning:
        return stored(planning, planning.plan(entry.plan))


def _from_cache(entry: Cached, planning: Planning, frame: Relation) -> Relation:
    """Scans the cache, but keeps the frame's column ids, so that `df.column` still resolves."""
    node = frame.visible()
    if entry.rows is None or entry.rows.fields != fields_of(node):  # A view may have changed.
        entry.rows = _materialised(planning, node)
    scan = planning.rows(entry.rows, partial(_current_rows, planning.session, entry)).node
    items = list(map(nodes.Item, node.columns, scan.columns))
    entries = tuple(each for each in frame.entries if each.column in node.columns)
    return Relation(nodes.project(scan, items), entries)
