"""A stream with a primary key, as a table whose rows change."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.datatypes.changes import CHANGE_COLUMNS, DELETED, TRUNCATED, UNCHANGED
from tailrace.errors import QueryError, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.tree import Column, Expr, literal
from tailrace.planner.logical.changes import KeyedRows
from tailrace.planner.logical.nodes import NamedExpr, Node, Project, as_key, project
from tailrace.sql.scope import Relation


def with_primary_key(relation: Relation, names: Sequence[str], place: str) -> Relation:
    """Any of `CHANGE_COLUMNS` are used up."""
    keys = tuple(dict.fromkeys(_key(relation, name, place) for name in names))
    given = {entry.column.name: entry.column for entry in relation.entries}
    for name, field in CHANGE_COLUMNS.items():
        # Debezium's flattened events have the text true or false.
        if name in given and given[name].type not in (
            field.type,
            *[dt.STRING] * (field == DELETED),
        ):
            raise QueryError(f"{place}: {name} must be {field.type}, not {given[name].type}.")
    node = KeyedRows(
        children=(relation.node,),
        keys=keys,
        deleted=cast(given.get(DELETED.name, literal(False)), dt.BOOLEAN),
        truncated=given.get(TRUNCATED.name),
        unchanged=given.get(UNCHANGED.name),
        place=place,
    )
    entries = tuple(e for e in relation.entries if e.column.name not in CHANGE_COLUMNS)
    return Relation(_computed_again(node) if node.unchanged else node, entries)


def _computed_again(node: KeyedRows) -> Node:
    """A computed column must see the values that an update left out."""
    values: dict[int, Expr] = {}
    for below in reversed(list(node.tree())):
        for column, value in below.items if isinstance(below, Project) else ():
            if column != value and not (column in node.keys or column.event_time):
                values[column.id] = value.substitute(values)
    ids = {column.id for column in node.columns}
    again = {id_: value for id_, value in values.items() if value.columns() <= ids}
    return (
        project(node, [NamedExpr(c, again.get(c.id, c)) for c in node.columns]) if again else node
    )


def _key(relation: Relation, name: str, place: str) -> Column:
    if (found := relation.find([name])) is None:
        known = [entry.column.name for entry in relation.entries]
        raise QueryError(f"{place}: there is no column {name}.{suggest(name, known)}")
    try:
        as_key(found[0])
    except QueryError as error:
        raise QueryError(f"{place}: {error}") from None
    return found[0]
