"""Subqueries in expressions."""

from dataclasses import replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.datatypes.semantics import semantics
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError
from tailrace.expressions.coercion import unify
from tailrace.expressions.functions.logic import negation
from tailrace.expressions.tree import (
    Column,
    Expr,
    Literal,
    Spelling,
    Subquery,
    call,
    has_aggregate,
    op_of,
    slots,
)
from tailrace.planner.logical.nodes import (
    AddPosition,
    Filter,
    Join,
    NamedExpr,
    Node,
    Project,
    as_key,
    project,
)
from tailrace.planner.logical.python import is_deterministic
from tailrace.planner.rewrites.column_pruning import prune
from tailrace.planner.rewrites.limits import with_sorts_at_limits
from tailrace.planner.rewrites.pushdown import MAY_FILTER
from tailrace.sql.resolver import OuterAggregate, Resolver
from tailrace.sql.trees import sql_of

_PARTS_OF_A_CALL = (exp.Anonymous, exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.RespectNulls)


def resolved(resolver: Resolver, node: exp.Expr, *, negated: bool = False) -> Expr:
    """EXISTS, IN or a scalar subquery. Identical subqueries resolve to one value, for GROUP BY."""
    if resolver.lambda_depth:
        raise QueryError("a subquery is not supported in a lambda. Make it a column first.")
    if isinstance(node, exp.In):
        probes = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
        plan = resolver.plan_query((query := node.args["query"]).this, resolver)
        value = contains(plan, query, list(map(resolver, probes)), negated)
    else:
        plan = resolver.plan_query(node.this, resolver)
        value = (exists if isinstance(node, exp.Exists) else scalar)(plan, node)
    if any(
        isinstance(n, AddPosition) or not is_deterministic(*n.expressions()) for n in plan.walk()
    ):
        return value

    def first(part: Expr) -> Expr | None:
        if not isinstance(part, Subquery):
            return None
        key = sql_of(node) + part.template, part.args
        return resolver.known_subqueries.setdefault(key, part)

    return value.rewrite(first).spelled(value.spelling)


def exists(plan: Node, source: exp.Expr) -> Expr:
    shown = _shown("exists", plan)
    return _subquery(project(plan, []), source, shown, dt.BOOLEAN, "EXISTS ($plan)", op="exists")


def scalar(plan: Node, source: exp.Expr) -> Expr:
    _require_width(plan, 1)
    return _subquery(plan, source, _shown("scalarsubquery", plan), plan.columns[0].type, "($plan)")


def collect_subquery(plan: Node) -> Expr:
    """The values of the plan's one column, or null if it has no rows."""
    kind, template = dt.array_of(plan.columns[0].type), "(SELECT list(v) FROM ($plan) t(v))"
    value = _subquery(plan, exp.var("lateral"), "lateral()", kind, template, op="list")
    if has_aggregate(value):
        raise QueryError("a lateral subquery cannot aggregate the columns of the rows before it.")
    return value


def contains(plan: Node, source: exp.Expr, probes: list[Expr], negated: bool) -> Expr:
    """Spark runs IN and NOT IN as joins, so neither gives null: where SQL would, both are false."""
    if len(probes) < len(plan.columns) and probes[0].spelling.function == "struct":
        probes = [*probes[0].spelling.args, *probes[1:]]
    _require_width(plan, len(probes))
    shown = f"({_shown_probes(probes)} IN ({_shown('listquery', plan)}))"
    is_null = len(probes) == 1 and isinstance(probes[0], Literal) and probes[0].value is None
    pairs = [unify([probe, column]) for probe, column in zip(probes, plan.columns, strict=True)]
    plan = project(plan, [NamedExpr.named(as_key(column), "") for _, column in pairs])
    source, template = source.parent or source, f"({slots(probes)}) IN ($plan)"
    if len(probes) > 1 and plan.outer_columns():  # DuckDB has no IN for these.
        names = [f"v{n}" for n in range(len(probes))]
        test = "({} = ${}) IS NOT FALSE" if _is_negated(source) else "{} = ${}"
        tests = " AND ".join(map(test.format, names, range(len(names))))
        template = f"EXISTS (SELECT 1 FROM ($plan) t({', '.join(names)}) WHERE {tests})"
    probes = [probe for probe, _ in pairs]
    value = _subquery(plan, source, shown, dt.BOOLEAN, template, *probes, op="in")
    spelling = value.spelling.showing(f"(NOT {shown})" if negated else shown)
    value = _null_for_null(value) if is_null else _never_null(value, _is_negated(source))
    return (negation(value) if negated else value).spelled(spelling)


def _null_for_null(test: Expr) -> Expr:
    """By the legacy rule, null is not even known to be absent from an empty list."""
    if len(test.args) != 1 or not semantics().keeps_null_in_empty_list:
        return test
    return call(dt.BOOLEAN, "CASE WHEN $0 IS NOT NULL THEN $1 END", test.args[0], test, safe=True)


def _never_null(test: Expr, instead: bool) -> Expr:
    op = "in_subquery_or_true" if instead else "in_subquery"
    return call(dt.BOOLEAN, f"coalesce($0, {instead})", test, op=op, safe=True)


def with_join_null_semantics(node: Join) -> Join:
    """Applies Spark's handling of nulls to an IN within a join's condition.

    If Spark cannot move the IN out of the condition, it treats null as false, even under a NOT. If
    the IN uses neither side's rows, it is not run as a join, and may give null.
    """

    def rule(part: Expr) -> Expr | None:
        is_in = op_of(part).startswith("in_subquery")
        if not (is_in and isinstance(inner := part.args[0], Subquery)):
            return None
        if inner.outer or not _is_constant(inner, node):
            return _never_null(inner, False).spelled(part.spelling)
        return _null_for_null(inner) if node.kind in ("left", "full", "anti") else None

    def stays(condition: Expr) -> bool:
        sides = (node.children[side] for side in MAY_FILTER[node.kind][1])
        used = condition.columns()
        return not (used and any(used <= {c.id for c in side.columns} for side in sides))

    if not any(node.subqueries()):
        return node
    return replace(
        node, conditions=tuple(c.rewrite(rule) if stays(c) else c for c in node.conditions)
    )


def bind_outer_aggregate(resolver: Resolver, node: exp.Expr, value: Expr) -> Expr:
    """An aggregate of only outer columns belongs to the enclosing query, and is a constant here."""
    is_whole = not isinstance(node.parent, (exp.Window, *_PARTS_OF_A_CALL[1:]))
    if not (resolver.outer and isinstance(node, _PARTS_OF_A_CALL) and is_whole):
        return value
    used = {e.id for e in value.walk() if isinstance(e, Column) and type(e) is not OuterAggregate}
    if not (value.columns() and has_aggregate(value)) or used - _outer_ids(resolver):
        return value
    if not value.columns() <= {entry.column.id for entry in resolver.outer.relation.entries}:
        raise QueryError(
            "an aggregate must take columns of its own query, or of the one just around it."
        )
    return OuterAggregate.of(value)


def _outer_ids(resolver: Resolver) -> set[int]:
    if not (outer := resolver.outer):
        return set()
    return {entry.column.id for entry in outer.relation.entries} | _outer_ids(outer)


def _is_negated(node: exp.Expr) -> bool:
    """Whether the node is directly under a NOT, after Spark's simplification."""
    parent = node.parent
    if isinstance(parent, exp.EQ | exp.NEQ):
        other = parent.expression if parent.this is node else parent.this
        if isinstance(other, exp.Boolean):
            return (bool(other.this) == isinstance(parent, exp.NEQ)) != _is_negated(parent)
    if isinstance(parent, exp.Not | exp.And | exp.Or | exp.Paren):
        return isinstance(parent, exp.Not) != _is_negated(parent)
    return False


def _is_constant(value: Expr, node: Node) -> bool:
    if isinstance(node, Project):
        value = value.substitute({column.id: made for column, made in node.items})
    below = node.children if isinstance(node, Join | Project) else ()
    return not value.columns() or any(_is_constant(value, child) for child in below)


def _shown(word: str, plan: Node) -> str:
    """Spark's default name, which lists each use of the enclosing query's columns."""
    outer = plan.outer_columns()
    stated = (e for node in plan.tree() for e in node.expressions() if e.spelling.shown)
    used = (part for each in stated for part in each.walk() if isinstance(part, Column))
    return f"{word}({', '.join(_name(outer[part.id]) for part in used if part.id in outer)})"


def _name(column: Column) -> str:
    return column.name or column.spelling.shown


def _shown_probes(probes: list[Expr]) -> str:
    if len(probes) == 1:
        return probes[0].spelling.shown
    names = (p.name if isinstance(p, Column) else f"_{n}" for n, p in enumerate(probes))
    members = (f"'{name}', {p.spelling.shown}" for name, p in zip(names, probes, strict=True))
    return f"named_struct({', '.join(members)})"


def _require_width(plan: Node, count: int) -> None:
    if len(plan.columns) != count:
        raise QueryError(f"the subquery must give {count} column(s), not {len(plan.columns)}.")


def _subquery(
    plan: Node,
    source: exp.Expr,
    shown: str,
    result: dt.Type,
    template: str,
    *args: Expr,
    op: str = "scalar",
) -> Expr:
    plan = prune(with_sorts_at_limits(plan))
    outer = plan.outer_columns()
    values = (each.value if isinstance(each, OuterAggregate) else each for each in outer.values())
    text = " ".join(sql_of(source).lower().split())
    tests = (c for node in plan.walk() if isinstance(node, Filter | Join) for c in node.conditions)
    terms = [each.spelling.term for each in (*args, *plan.columns, *tests) if each.spelling.origin]
    return Subquery(
        type=result,
        args=(*args, *values),
        template=template,
        op=op,
        plan=plan,
        outer=tuple(outer),
        spelling=Spelling(shown, Term.of("subquery", terms, text)),
    )
