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
from tailrace.spark.connect.frames import CachedFrame, Rows
from tailrace.spark.connect.planner import ConnectPlanner, fields_of
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.session import ClientSession
from tailrace.sql.scope import Relation


def persist(planner: ConnectPlanner, plan: Message, level: Message) -> None:
    if planner.session.cached(plan):
        return
    if planner.relation(plan).node.streaming:
        raise Refused("A stream cannot be cached. Cache its batches, in foreachBatch.")
    planner.session.caches[plan.common.plan_id] = CachedFrame(
        plan, level, _from_cache, planner.used_tables
    )


def unpersist(session: ClientSession, plan: Message) -> None:
    if session.cached(plan):
        session.caches.pop(plan.common.plan_id, None)


def refresh(session: ClientSession) -> None:
    """Each action lists its files anyway, so only caches can be stale."""
    if any(table.spec.files for query in session.queries.active for table in query.compiled.tables):
        raise Refused(
            "a refresh is not supported while a stream joins static files, since it would not see "
            "new ones. Read and join them in foreachBatch, or use a Delta table."
        )
    for entry in list(session.caches.values()):
        entry.rows = None


def checkpoint(session: ClientSession, plan: Message) -> str:
    with ConnectPlanner.of(session) as planner:
        rows = _materialised(planner, planner.plan(plan))
    if isinstance(rows.table, SplitTable):  # It has no plan any more, so it must outlive executors.
        splits = [store(split.read(), 0).own() for split in rows.table.splits]
        rows = replace(rows, table=SplitTable(splits))
    session.held[name := str(uuid.uuid4())] = rows
    return name


def _materialised(planner: ConnectPlanner, node: nodes.Node) -> Rows:
    is_ordered = any(isinstance(each, nodes.Scan) and each.is_ordered for each in node.walk())
    return replace(stored(planner, node), shape=nullability_of(node), is_ordered=is_ordered)


def _current_rows(session: ClientSession, entry: CachedFrame) -> Rows:
    """The rows for a stream's next batch: from a cache of the same plan, or computed afresh."""
    if session.cached(entry.plan) is not entry:
        held = list(session.caches.values())
        entry = next((e for e in held if e.form == entry.form), replace(entry, rows=None))
    if entry.rows:
        return entry.rows
    with ConnectPlanner.of(session) as planner:
        return stored(planner, planner.plan(entry.plan))


def _from_cache(entry: CachedFrame, planner: ConnectPlanner, frame: Relation) -> Relation:
    """Scans the cache, but keeps the frame's column ids, so that `df.column` still resolves."""
    if entry.plan.HasField("cached_remote_relation"):  # A batch or a checkpoint is stored already.
        return frame
    node = frame.visible()
    if entry.rows is None or entry.rows.fields != fields_of(node):  # A view may have changed.
        entry.rows = _materialised(planner, node)
    scan = planner.rows(entry.rows, partial(_current_rows, planner.session, entry)).node
    items = list(map(nodes.NamedExpr, node.columns, scan.columns))
    entries = tuple(each for each in frame.entries if each.column in node.columns)
    return Relation(nodes.project(scan, items), entries)
