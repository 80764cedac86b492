"""Operations that choose, add and rename columns."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.datatypes import Field
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.tree import Column, literal
from tailrace.planner.logical import nodes
from tailrace.spark.connect import types
from tailrace.spark.connect.expressions import alias_tree
from tailrace.spark.connect.fields import Named, map_structs
from tailrace.spark.connect.planner import ConnectPlanner, relation
from tailrace.spark.connect.protocol import Message
from tailrace.spark.connect.trees import aliased, column_tree, value_tree
from tailrace.sql.scope import Relation


@relation("project")
def _project(planner: ConnectPlanner, message: Message) -> Relation:
    has_input = message.HasField("input")
    child = planner.relation(message.input) if has_input else Relation.of(nodes.OneRow())
    return planner.select(child, planner.items(message.expressions, child))


@relation("with_columns")
def _with_columns(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    added = {each.name[0].lower(): each for each in message.aliases}
    if len(added) < len(message.aliases):
        raise QueryError("[COLUMN_ALREADY_EXISTS] withColumns names a column twice.")

    def computed(name: str) -> exp.Expr:
        return alias_tree(planner, added[name])

    names = [column.name.lower() for column in child.shown()]
    items = [
        computed(name) if name in added else column_tree(column)
        for name, column in zip(names, child.shown(), strict=True)
    ]
    return planner.select(child, items + [computed(name) for name in added if name not in names])


@relation("with_columns_renamed")
def _renamed(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    names = [column.name for column in child.shown()]
    at_once = {old.lower(): new for old, new in message.rename_columns_map.items()}  # PySpark 3.
    if len(at_once) > 1 and any(at_once.get(new.lower(), new) != new for new in at_once.values()):
        raise QueryError(
            "PySpark 3 does not send the order of withColumnsRenamed, which matters here, since a "
            "new name is also an old one. Call withColumnRenamed for each."
        )
    names = [at_once.get(name.lower(), name) for name in names]
    for each in message.renames:
        old, new = each.col_name.lower(), each.new_col_name
        names = [new if name.lower() == old else name for name in names]
    return _named(planner, child, names)


@relation("to_df")
def _to_df(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    if len(names := list(message.column_names)) != len(child.shown()):
        raise QueryError(f"toDF is given {len(names)} names for {len(child.shown())} columns.")
    return _named(planner, child, names)


def _named(planner: ConnectPlanner, child: Relation, names: list[str]) -> Relation:
    return planner.select(child, list(map(aliased, map(column_tree, child.shown()), names)))


@relation("to_schema")
def _to_schema(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    made = _conformed([(c.name, c) for c in child.shown()], types.from_proto(message.schema).fields)
    return planner.select(child, [aliased(value_tree(value), name) for name, value in made])


def _conformed(given: Named, wanted: Sequence[Field]) -> Named:
    by_name, made = {name.lower(): value for name, value in given}, []
    for field in wanted:
        value = by_name.get(field.name.lower()) or literal(None, field.type)
        value = map_structs(value, field.type, _conformed)
        if value.type.kind == "string" != field.type.kind:
            raise QueryError(
                f"[INVALID_COLUMN_OR_FIELD_DATA_TYPE] {field.name} is a string, but {field.type} "
                "is needed. Add a cast."
            )
        made.append((field.name, cast(value, field.type)))
    return made


@relation("drop")
def _drop(planner: ConnectPlanner, message: Message) -> Relation:
    child = planner.relation(message.input)
    names, dropped = {name.lower() for name in message.column_names}, set()
    for each in message.columns:
        try:
            if isinstance(value := planner.resolver(child)(planner.tree(each)), Column):
                dropped.add(value.id)
        except QueryError as error:
            if "no column" not in str(error):  # As in Spark, a missing column is not an error.
                raise
    kept = (
        entry
        for entry in child.entries
        if entry.column.id not in dropped and entry.column.name.lower() not in names
    )
    return replace(child, entries=tuple(kept))


@relation("subquery_alias")
def _alias(planner: ConnectPlanner, message: Message) -> Relation:
    return Relation.of(planner.plan(message.input), message.alias)
