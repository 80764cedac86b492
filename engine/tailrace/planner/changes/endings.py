"""What each sink gets of a result that changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tailrace import datatypes as dt
from tailrace.connectors.protocols.sinks import DELETED, SinkConnector
from tailrace.errors import QueryError, suggest
from tailrace.expressions.tree import Column, call, literal
from tailrace.planner.changes.weights import Weighted
from tailrace.planner.logical import nodes
from tailrace.planner.logical.changes import ResultChanges, ResultUpserts, WholeResult
from tailrace.planner.logical.nodes import NamedExpr, Node, extend, kept, project
from tailrace.spec.sinks import Sink

CHANGE = "change"
Places = tuple[int, ...]
"""Columns of the result, by position."""


@dataclass(frozen=True, kw_only=True)
class Ending:
    output_mode: str
    """The mode in which the sink takes its rows."""
    key: tuple[str, ...] = ()
    rows: Callable[[Node], Node] | None = None
    """In the output mode `changes`: from the result to those rows."""


@dataclass(frozen=True, kw_only=True)
class Result:
    columns: Sequence[Column]
    keys: Sequence[Places]
    order: Sequence[tuple[int, nodes.SortOrder]]
    """The ORDER BY, with the position of each term's column. Those come after the result's."""
    only_grows: bool

    def ending_for(self, sink: Sink, connector: SinkConnector) -> Ending:
        if sink.custom and not connector.takes_changes:
            raise QueryError(
                f"The sink {sink.custom.type} cannot take outputMode changes, because it cannot "
                "delete rows. Use foreachBatch, a database, a table format or Kafka."
            )
        if sink.memory or sink.dashboard:
            return Ending(output_mode="complete", rows=self._whole)
        if self.only_grows and sink.custom and not self.keys:
            return Ending(output_mode="changes", rows=self._never_deleted)
        if self.only_grows and not (sink.options.key_columns() or sink.custom):
            return Ending(output_mode="append", rows=self._plain)
        if sink.console:
            return Ending(output_mode="append", rows=self._listed)
        key = self._key_of(sink)
        names = tuple(self.columns[n].name for n in key)
        error = (
            f"The result has several rows with the same {', '.join(names)}, so that cannot be the "
            f"key of the sink {sink.label}. Add columns to the key, or group by it."
        )
        is_unique = any(set(each) <= set(key) for each in self.keys)
        rows = partial(self._upserts, key, None if is_unique else error)
        return Ending(output_mode="changes", key=names, rows=rows)

    def _key_of(self, sink: Sink) -> Places:
        places = {column.name.lower(): n for n, column in enumerate(self.columns)}
        for name in (given := sink.options.key_columns()):
            if name.lower() not in places:
                raise QueryError(
                    f"The key {name} of the sink {sink.label} is not in the result."
                    f"{suggest(name, [column.name for column in self.columns])}"
                )
        if given:
            return tuple(places[name.lower()] for name in given)
        if not self.keys:
            raise QueryError(
                f"The sink {sink.label} replaces and deletes rows by key, but no columns of the "
                "result are known to tell its rows apart. Select the primary keys or the GROUP BY "
                "columns as they are, or name the key in the sink."
            )
        return self.keys[0] or tuple(range(len(self.columns)))

    def _plain(self, result: Node) -> Node:
        return project(result, kept(result.columns[: len(self.columns)]))

    def _never_deleted(self, result: Node) -> Node:
        return extend(self._plain(result), NamedExpr.named(literal(False), DELETED))

    def _weighted(self, result: Node, width: int) -> Node:
        rows = Weighted(result, None if self.only_grows else result.columns[-1]).with_weight().rows
        return project(rows, kept([*rows.columns[:width], rows.columns[-1]]))

    def _whole(self, result: Node) -> Node:
        rows: Node = WholeResult(
            children=(self._weighted(result, len(self.columns) + len(self.order)),)
        )
        if order := tuple(each._replace(value=result.columns[n]) for n, each in self.order):
            rows = nodes.Sort(children=(rows,), order=order)
        return self._plain(rows)

    def _listed(self, result: Node) -> Node:
        *columns, weight = (rows := self._weighted(result, len(self.columns))).columns
        change = NamedExpr.named(call(dt.STRING, "printf('%+d', $0)", weight), CHANGE)
        return project(
            ResultChanges(children=(rows,), keys=tuple(columns)), [change, *kept(columns)]
        )

    def _upserts(self, key: Places, repeated_key: str | None, result: Node) -> Node:
        return ResultUpserts(
            children=(self._weighted(result, len(self.columns)),),
            keys=tuple(result.columns[n] for n in key),
            deleted=Column(type=dt.BOOLEAN, name=DELETED),
            repeated_key=repeated_key,
        )
