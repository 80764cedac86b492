"""A stream with a primary key, as a table whose rows change."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.connectors.protocols.sinks import DELETED
from tailrace.errors import QueryError, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.tree import Column, literal
from tailrace.planner.logical.changes import KeyedRows
from tailrace.planner.logical.nodes import as_key
from tailrace.sql.scope import Relation


def with_primary_key(relation: Relation, names: Sequence[str], place: str) -> Relation:
    """The column `DELETED`, if there is one, is used up."""
    keys = tuple(dict.fromkeys(_key(relation, name, place) for name in names))
    found = relation.find([DELETED])
    if found and found[0].type not in (dt.BOOLEAN, dt.STRING):
        raise QueryError(f"{place}: {DELETED} must be a BOOLEAN, not {found[0].type}. Cast it.")
    deleted = cast(found[0], dt.BOOLEAN) if found else literal(False)
    node = KeyedRows(children=(relation.node,), keys=keys, deleted=deleted, place=place)
    entries = (each for each in relation.entries if each.column.name.lower() != DELETED)
    return Relation(node, tuple(entries))


def _key(relation: Relation, name: str, place: str) -> Column:
    if (found := relation.find([name])) is None:
        known = [entry.column.name for entry in relation.entries]
        raise QueryError(f"{place}: there is no column {name}.{suggest(name, known)}")
    try:
        as_key(found[0])
    except QueryError as error:
        raise QueryError(f"{place}: {error}") from None
    return found[0]
