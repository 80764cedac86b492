"""One of the client's plans as a logical plan, with the inputs that it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sqlglot import exp

from tailrace.catalog.names import dotted
from tailrace.connectors.files.metadata import METADATA
from tailrace.connectors.protocols.sinks import SinkConnector
from tailrace.connectors.protocols.sources import SourceConnector
from tailrace.connectors.protocols.tables import TableConnector
from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.splits import StaticRows
from tailrace.dataflow.table_refresher import TableRefresher
from tailrace.datatypes import Field
from tailrace.datatypes.semantics import using
from tailrace.errors import QueryError
from tailrace.expressions.functions.session import CURRENT_NAMESPACE
from tailrace.expressions.seeds import seeds_of
from tailrace.expressions.tree import Column, Expr, Spelling
from tailrace.planner.logical import nodes
from tailrace.planner.logical.outline import outline
from tailrace.planner.rewrites.positions import with_positions
from tailrace.spark.connect.expressions import EXPRESSIONS
from tailrace.spark.connect.frames import Rows, View
from tailrace.spark.connect.lineage import Lineage
from tailrace.spark.connect.protocol import Message, handler_decorator, pb
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.tables.constants import option_text
from tailrace.spark.connect.trees import (
    aliased,
    column_tree,
    keep_alias_of_cast,
    name_parts,
    spelled_with_alias,
    value_tree,
)
from tailrace.spark.connect.unread import dispatch
from tailrace.spec import inputs
from tailrace.spec.manifest import Spec
from tailrace.sql.catalog import DeclaredInput
from tailrace.sql.compiler import compile_plan, planning
from tailrace.sql.file_names import with_file_metadata
from tailrace.sql.planner import Planner
from tailrace.sql.resolver import EXPANSION, Resolver
from tailrace.sql.scope import Relation, ScopeColumn
from tailrace.sql.select import SelectPlanner
from tailrace.sql.syntax import PlacedError, SqlText

Translate = Callable[["ConnectPlanner", Message], Relation]
RELATIONS: dict[str, Translate] = {}
relation = handler_decorator(RELATIONS)
TABLE_FUNCTIONS: dict[str, Callable[..., nodes.Node]] = {}
"""Those that need the planner, which comes before their usual arguments."""


class _WholeName(NamedTuple):
    parts: Sequence[str]


_Names = Mapping[str, Callable[[], Relation] | _WholeName]


class _NoText(SqlText):
    """A DataFrame has no text for an error to point into."""

    def place(self, node: exp.Expr) -> str:
        return ""

    def error(self, node: exp.Expr, message: str) -> PlacedError:
        return PlacedError(message)


class ConnectPlanner:
    text = _NoText("The plan", "")

    def __init__(self, session: ClientSession) -> None:
        self.session, self.lineage = session, Lineage()
        self.secrets: dict[str, str] = {}
        """The secrets given as options, by the names of their variables."""
        self.supplied_sink: SinkConnector | None = None
        """The connector of the sink, if the job made it."""
        self.used_views: dict[str, Message] = {}
        self.used_names: dict[str, Sequence[str]] = {}
        """By the name that it was given, the whole name of each table of a catalog."""
        self.used_tables: set[str] = set()
        """Their locations."""
        self.used_rows: dict[str, Rows] = {}
        self.references: dict[int, Message] = {}
        """Plans that subqueries name by their ids."""
        self.outer: Resolver | None = None
        """Within a subquery, the enclosing query's resolver."""
        self.qualifiers: dict[int, str] = {}
        """By a column's id, the alias that its table had before a select."""
        self.plan_id = 0
        """The id of the relation that is being translated."""
        self.takes_all_at_once = False
        """Under the trigger `once`, sources ignore their limits for a batch."""
        self.watermarks: dict[bytes, list[int]] = {}
        """The plan ids of the calls of `withWatermark`, by their frame and arguments."""
        self.observed: dict[str, nodes.Node] = {}
        """By name, the aggregate of each `observe` on a stream."""
        self._declared: dict[Any, DeclaredInput] = {}
        self._given: dict[str, StaticRows] = {}
        self._refreshers: dict[str, TableRefresher] = {}
        self._named: _Names = {}
        self._depth, self._makes_names = 0, False

    @classmethod
    @contextmanager
    def of(cls, session: ClientSession) -> Iterator[ConnectPlanner]:
        # Each request has a thread of its own.
        CURRENT_NAMESPACE.set(partial(session.catalogs.namespace, ()))
        with using(chosen := session.settings.semantics), planning(cls.text, chosen.zone):
            yield cls(session)

    def relation(self, message: Message) -> Relation:
        self._depth, self.plan_id = self._depth + 1, message.common.plan_id
        try:
            with self._seeds_of(message):
                made = dispatch(message, "rel_type", RELATIONS, "the DataFrame operation", self)
        finally:
            self._depth -= 1
        made = over(made, with_positions(made.node))
        if entry := self.session.cached(message):
            self.lineage.trace(made.node)
            made = entry.read(entry, self, made)
        if message.common.HasField("plan_id"):
            self.lineage.note(message.common.plan_id, self._depth, made)
        return made

    def plan(self, message: Message) -> nodes.Node:
        return self.relation(message).visible()

    def tree(self, message: Message) -> exp.Expr:
        return dispatch(message, "expr_type", EXPRESSIONS, "an expression of the kind", self)

    def operand(self, message: Message) -> exp.Expr:
        return self.within(self.tree(message))

    def within(self, tree: exp.Expr) -> exp.Expr:
        """Prepares an operand. Its alias is kept only for use in the column's default name."""
        return spelled_with_alias(tree) if self._makes_names else tree.unalias()

    def items(
        self, messages: Sequence[Message], child: Relation, *, in_pivot: bool = False
    ) -> list[exp.Expr]:
        before, self._makes_names = self._makes_names, True
        try:
            given = list(map(self.tree, messages))
        finally:
            self._makes_names = before
        trees: list[exp.Expr] = []
        for tree in given if in_pivot else map(keep_alias_of_cast, given):
            chosen = tree.meta.get(EXPANSION)
            trees += map(column_tree, chosen(self.resolver(child))) if chosen else [tree]
        return trees

    def named(self, child: Relation, names: Sequence[str]) -> list[Expr]:
        """Without names, all the columns."""
        return [self.resolver(child).name(name_parts(n)) for n in names] or list(child.shown())

    def sql_planner(self, text: SqlText) -> Planner:
        own = {name: partial(each, self) for name, each in TABLE_FUNCTIONS.items()}
        return Planner(
            text,
            self.tables(),
            self.outer,
            self.session.functions,
            {**own, **self.session.table_functions},
            self._table_in_sql,
        )

    def resolver(self, child: Relation) -> Resolver:
        return self.sql_planner(self.text).resolver(child)

    def select(self, child: Relation, items: list[exp.Expr], **clauses: exp.Expr) -> Relation:
        """A column that is only passed on keeps its table's alias."""
        select = exp.Select(expressions=items, **clauses)
        node = SelectPlanner(select, self.resolver(with_file_metadata(child, [select]))).plan()
        self.lineage.trace(node)
        named = [entry for entry in child.entries if entry.table]
        self.qualifiers |= {entry.column.id: entry.table for entry in named}
        entries = []
        for column in node.columns:
            tables = (e.table for e in named if self.lineage.passes_on(column, e.column))
            entries.append(ScopeColumn(column, next(tables, "")))
        return Relation(node, tuple(entries))

    def replacing(self, child: Relation, values: Mapping[int, Expr]) -> Relation:
        """The frame with some columns, by their ids, replaced under the same names."""
        items = [aliased(value_tree(values.get(c.id, c)), c.name) for c in child.shown()]
        return self.select(child, items)

    def tables(self) -> Mapping[str, Callable[[], Relation]]:
        views = self.session.views | self.session.host.global_views
        own = {name: partial(self._view, name, view) for name, view in views.items()}
        return {
            name: each
            for name, each in {**own, **self._named}.items()
            if not isinstance(each, _WholeName)
        }

    def whole_name(self, parts: Sequence[str]) -> Sequence[str]:
        """A view keeps the table that it first found, whatever is the current database later."""
        bound = self._named.get(key := ".".join(parts).lower())
        if isinstance(bound, _WholeName):
            return bound.parts
        self.used_names[key] = self.session.catalogs.resolve(parts).parts
        return parts

    def _table_in_sql(self, parts: Sequence[str], given: Mapping[str, Expr]) -> Relation:
        options = {name: option_text(name, value) for name, value in given.items()}
        table = {"unparsed_identifier": dotted(parts), "options": options}
        return self.relation(pb.Relation(read={"named_table": table}))

    @contextmanager
    def naming(
        self, named: Mapping[str, Message], tables: Mapping[str, Sequence[str]] = {}
    ) -> Iterator[None]:
        """Adds temporary names for plans, which cannot see the new names, and for tables."""
        before = self._named
        added = {name: partial(self._within, before, each) for name, each in named.items()}
        self._named = {**before, **added, **{n: _WholeName(each) for n, each in tables.items()}}
        try:
            yield
        finally:
            self._named = before

    def input(
        self,
        key: Any,
        make: Callable[[str], inputs.Source | inputs.Table],
        *,
        streams: bool,
        supplied: SourceConnector | TableConnector | None = None,
    ) -> Relation:
        """Registers an input once for each key. Inputs are named in the order of first use."""
        if key not in self._declared:
            count = sum(
                streams == isinstance(d.spec, inputs.Source) for d in self._declared.values()
            )
            spec = make(f"{'source' if streams else 'table'}_{count}")
            table, extra = f"input_{len(self._declared)}", (METADATA,) if spec.files else ()
            self._declared[key] = DeclaredInput(
                spec, spec.kind, table, True, extra=extra, supplied=supplied
            )
        frame = self._declared[key].relation()
        return Relation.of(frame.visible()) if self._declared[key].extra else frame

    def rows(self, rows: Rows, again: Callable[[], Rows] | None = None) -> Relation:
        """A scan of the rows. A stream that joins them calls `again` before each batch."""
        name = f"rows_{len(self._given)}"
        self._given[name] = rows.table
        if again:
            self._refreshers[name] = TableRefresher(partial(_with_same_fields, rows.fields, again))
        columns = (
            Column(
                type=f.type,
                name=f.name,
                spelling=Spelling.of_column("rows", f.name),
                declared=rows.shape.part(n),
            )
            for n, f in enumerate(rows.fields)
        )
        fields = dict(enumerate(columns))
        scan = nodes.Scan(table=name, stream=False, fields=fields, is_ordered=rows.is_ordered)
        return Relation.of(scan)

    def renew_rows(self) -> None:
        self._given |= {name: each.rows() for name, each in self._refreshers.items()}

    def given_by(self, plan: nodes.Node) -> Rows | None:
        """The rows, if the plan does nothing but read them."""
        table = self._given.get(plan.table) if isinstance(plan, nodes.Scan) else None
        return None if table is None else Rows(fields_of(plan), table)

    def spec(self, **fields: Any) -> Spec:
        """The job's spec, with this plan's inputs."""
        declared = [each.spec for each in self._declared.values()]
        return self.session.host.spec.model_copy(
            update={
                "sources": [each for each in declared if isinstance(each, inputs.Source)],
                "tables": [each for each in declared if isinstance(each, inputs.Table)],
                "time_zone": self.session.settings.time_zone,
                "state": self.session.settings.state(self.session.host.spec.state),
                **fields,
            }
        )

    def compiled(self, plan: nodes.Node, spec: Spec) -> CompiledQuery:
        declared, sink = list(self._declared.values()), self.supplied_sink
        sink = sink if spec.sink and not spec.sink.memory else None
        if not any(node.streaming for node in plan.walk()):
            return compile_plan(plan, declared, spec, self._given, sink)
        query = compile_plan(
            plan, list(map(_refreshed_each_batch, declared)), spec, self._given, sink
        )
        refreshers = {name: each for name, each in self._refreshers.items() if name in query.given}
        return replace(query, refreshers=dict(refreshers))

    def outline(self, plan: nodes.Node) -> list[str]:
        names = {each.table: each.spec.name for each in self._declared.values()}
        return list(outline(plan, names | {name: name for name in self._given}))

    def _seeds_of(self, message: Message) -> AbstractContextManager[None]:
        """As in a classic job, a DataFrame has the same random values wherever it is used."""
        if not message.common.HasField("plan_id"):
            return nullcontext()
        session = self.session.client_id.encode()
        return seeds_of(lambda: session + message.SerializeToString(deterministic=True))

    def _view(self, name: str, view: View | Callable[[], Rows]) -> Relation:
        if callable(view):
            return self.rows(view(), view)
        self.used_views[name] = view.plan
        used, made = dict(self.used_views), self._within({}, view.plan)
        self.used_views = used
        return made

    def _within(self, named: _Names, message: Message) -> Relation:
        before, self._named = self._named, named
        try:
            return Relation.of(self.plan(message))
        finally:
            self._named = before


def _refreshed_each_batch(declared: DeclaredInput) -> DeclaredInput:
    """As in Spark, each batch of a stream sees a table as it is then."""
    if not isinstance(spec := declared.spec, inputs.Table) or spec.refresh_interval:
        return declared
    changes = {"refresh_interval": "0s", "finds_new_files": False}
    return replace(declared, spec=spec.model_copy(update=changes))


def _with_same_fields(fields: tuple[Field, ...], again: Callable[[], Rows]) -> StaticRows:
    if (rows := again()).fields != fields:
        raise QueryError("a frame that the stream joins has other columns now. Start it again.")
    return rows.table


def over(frame: Relation, node: nodes.Node) -> Relation:
    """The frame's columns, taken from a node that is above the frame's own."""
    return replace(frame, node=node)


def fields_of(plan: nodes.Node) -> tuple[Field, ...]:
    return tuple(Field(column.name, column.type) for column in plan.columns)
