"""PIVOT and UNPIVOT."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import unify
from tailrace.expressions.constants import folded
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import (
    Column,
    Expr,
    Literal,
    Spelling,
    fields_of,
    has_aggregate,
    literal,
    make_struct,
    not_null,
)
from tailrace.planner.logical import nodes
from tailrace.planner.logical.nodes import NamedExpr, Node
from tailrace.sql import aggregate_modifiers
from tailrace.sql.group_by import Grouping
from tailrace.sql.names import field_name
from tailrace.sql.operators import balanced_tree
from tailrace.sql.resolver import Resolver
from tailrace.sql.scope import Relation


def pivoted(clause: exp.Pivot, resolver: Resolver) -> Relation:
    with resolver.text.at(clause):
        made = (_unpivot if clause.unpivot else _pivot)(clause, clause.fields[0], resolver)
    return made.called(clause.alias) if clause.alias else made


def _rest(resolver: Resolver, used: Sequence[Expr]) -> list[Column]:
    ids = {each for value in used for each in value.columns()}
    return [column for column in resolver.relation.shown() if column.id not in ids]


def _starting_with(kept: list[Column], node: Node, resolver: Resolver) -> Relation:
    return resolver.relation.passed_on(node, [*kept, *[None] * (len(node.columns) - len(kept))])


def _pivot(clause: exp.Pivot, choice: exp.Expr, resolver: Resolver) -> Relation:
    subject, child = resolver.per_row(choice.this, "PIVOT"), resolver.relation.node
    aggregates = [resolver(each.unalias()) for each in clause.expressions]
    if not all(map(has_aggregate, aggregates)):
        raise QueryError("PIVOT takes aggregates, such as sum(amount).")
    grouping, keys = Grouping(), _rest(resolver, [subject, *aggregates])
    for key in keys:
        grouping.add_key(key)
    outputs: list[tuple[Expr, str]] = [(key, key.name) for key in keys]
    for option in choice.expressions:
        if (value := resolver.per_row(option.unalias(), "PIVOT")).columns():
            raise QueryError(f"a value in PIVOT must be a literal, not {value.spelling.shown}.")
        name = option.alias or _heading(value)
        outputs += cells(subject, value, name, aggregates, [e.alias for e in clause.expressions])
    items = [NamedExpr.named(grouping.regroup(value, child), name) for value, name in outputs]
    node = nodes.project(grouping.over(child, None, resolver.text.place(clause)), items)
    return _starting_with(keys, node, resolver)


def _heading(value: Expr) -> str:
    if isinstance(value, Literal) and value.value is None:
        return "null"
    return str(folded(cast(value, dt.STRING)) or value.spelling.shown)


def cells(
    subject: Expr, value: Expr, name: str, aggregates: Sequence[Expr], aliases: Sequence[str]
) -> Iterator[tuple[Expr, str]]:
    """Each aggregate over the rows whose subject has this value, and its column's name."""
    # If all aggregates are numeric, Spark gives null for a value with no rows, even for count.
    is_numeric = all(each.type.is_numeric or each.type == dt.BOOLEAN for each in aggregates)
    test = apply("<=>", subject, cast(value, subject.type))
    for alias, aggregate in zip(aliases, aggregates, strict=True):
        cell = aggregate_modifiers.filtered(aggregate, test)
        if is_numeric:
            cell = apply("if", apply("bool_or", test), cell, literal(None))
        yield cell, f"{name}_{alias or aggregate.spelling.shown}" if len(aggregates) > 1 else name


def _unpivot(clause: exp.Pivot, choice: exp.Expr, resolver: Resolver) -> Relation:
    headings, names, rows = [name.name for name in clause.expressions], [], []
    for option in choice.expressions:
        inner = option.unalias()
        columns = inner.expressions if isinstance(inner, exp.Tuple) else [inner]
        if len(columns) != len(headings):
            raise QueryError(f"UNPIVOT needs {len(headings)} column(s) in each item of IN.")
        names.append(option.alias or "_".join(map(field_name, columns)))
        rows.append([resolver.per_row(column, "UNPIVOT") for column in columns])
    rest = _rest(resolver, [value for row in rows for value in row])
    node, made = _spread(resolver.relation.node, rows, names, [choice.this.name, *headings])
    if not clause.args.get("include_nulls"):
        node = nodes.where(node, [balanced_tree("or", [not_null(item.value) for item in made[1:]])])
    return _starting_with(rest, nodes.project(node, [*nodes.kept(rest), *made]), resolver)


def unpivoted(
    child: Node, values: Sequence[Expr], names: Sequence[str], headings: tuple[str, str]
) -> tuple[Node, list[NamedExpr]]:
    """Repeats each row for each value. Also returns the two items for its name and its value."""
    return _spread(child, [[value] for value in values], names, headings)


def _spread(
    child: Node, rows: Sequence[Sequence[Expr]], names: Sequence[str], headings: Sequence[str]
) -> tuple[Node, list[NamedExpr]]:
    columns = list(zip(*rows, strict=True))
    if any(len({value.type == dt.STRING for value in column}) > 1 for column in columns):
        raise QueryError("UNPIVOT cannot mix strings with other types. Cast them in a subquery.")
    widened = zip(map(literal, names), *map(unify, columns), strict=True)
    array = apply("array", *(make_struct([""] * len(row), row) for row in widened))
    element = Column(type=array.type.element, name="")
    terms = [each.spelling.term for row in rows for each in row]
    text = f"unpivot({', '.join(term.text for term in terms)})"
    made = [
        NamedExpr.named(
            part.spelled(Spelling(name, Term.of("unpivot", terms, f"{text}[{n}]", str(n)))), name
        )
        for n, (part, name) in enumerate(zip(fields_of(element), headings, strict=True))
    ]
    return nodes.Explode(children=(child,), array=array, element=element), made
