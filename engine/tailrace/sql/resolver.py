"""Parsed expressions to typed ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from tailrace import datatypes as dt
from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.functions import apply, logic, structures
from tailrace.expressions.tree import (
    Column,
    Expr,
    Spelling,
    UserLambda,
    call,
    has_aggregate,
    implied_not_null,
    literal,
)
from tailrace.planner.logical.nodes import Node
from tailrace.sql import calls, likes, literals, stars, subqueries, variant_paths
from tailrace.sql.consumption import is_outermost
from tailrace.sql.names import BARE_FUNCTIONS, STANDARD_CONSTANTS, dotted, is_star
from tailrace.sql.operators import CALLS, balanced, chained, null_rejected
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import Text
from tailrace.sql.trees import VariantPath

MAX_LAMBDA_DEPTH = 6
"""Each level doubles the time that DuckDB takes to bind a statement."""
_PARAMETER = "namedlambdavariable()"
RULE = "rule"
"""In the `meta` of a node that no parser made: a function from the resolver to its value."""
EXPANSION = "expansion"
"""In the `meta` of such a star: a function from the resolver to the columns that it stands for."""
UserFunctions = Mapping[str, Callable[..., Expr]]
"""By lower-case name. They hide Spark's own."""


@dataclass(frozen=True, kw_only=True)
class Resolver:
    text: Text
    relation: Relation
    plan_query: Callable[[exp.Expr, Resolver], Node]
    outer: Resolver | None = None
    bound: Mapping[str, Expr] = field(default_factory=dict)
    """Names that win over columns: a lambda's parameters, and `window`."""
    aliases: Mapping[str, Callable[[], Expr]] = field(default_factory=dict)
    aliases_first: bool = False
    """Otherwise an alias applies only where there is no such column."""
    settled: Mapping[int, Expr] = field(default_factory=dict)
    """By their nodes' ids, the parts whose meaning the enclosing SELECT has fixed."""
    special: Mapping[str, Callable[[exp.Anonymous], Expr]] = field(default_factory=dict)
    """Functions that the enclosing SELECT gives a meaning."""
    over: Callable[[exp.Window, Resolver], Expr] | None = None
    """Resolves a window function, where the enclosing SELECT allows one."""
    lambda_depth: int = 0
    functions: UserFunctions = field(default_factory=dict)
    known_subqueries: subqueries.Known = field(default_factory=dict)

    def __call__(self, node: exp.Expr) -> Expr:
        with self.text.at(node):
            value = self.settled.get(id(node)) or self._resolve(node)
            value = subqueries.for_its_query(self, node, value)
        if is_outermost(node) and not isinstance(value, UserLambda):
            self.text.require_read(node)
        return value

    def per_row(self, node: exp.Expr, clause: str) -> Expr:
        if has_aggregate(value := self(node)):
            raise self.text.error(
                node, f"an aggregate cannot be used in {clause}. Use HAVING or a subquery."
            )
        return value

    def conditions(self, node: exp.Expr, clause: str) -> list[Expr]:
        with self.text.at(node):
            stated = logic.conjuncts(self.per_row(node, clause))
        implied = {c.id: c for c in map(self, null_rejected(node)) if isinstance(c, Column)}
        return stated + list(map(implied_not_null, implied.values()))

    def expand(self, node: exp.Expr) -> list[tuple[str, Expr]]:
        """The names and values that `*`, `table.*` or `struct.*` stands for."""
        if chosen := node.meta.get(EXPANSION):
            return [(column.name, column) for column in chosen(self)]
        with self.text.at(node):
            return stars.expanded(self, node)

    def values(self, nodes: Sequence[exp.Expr]) -> list[Expr]:
        """Of a list in which a star stands for several."""
        lists = (self.expand(node) if is_star(node) else [("", self(node))] for node in nodes)
        return [value for named in lists for _, value in named]

    def _resolve(self, node: exp.Expr) -> Expr:
        if rule := node.meta.get(RULE):
            prepared: Expr = rule(self)
            return prepared
        if (parts := dotted(node)) and not is_star(node):
            return self.name(parts)
        if type(node) in CALLS:
            name, keys = CALLS[type(node)]
            value = apply(name, *(self(node.args[key]) for key in keys if node.args.get(key)))
            if isinstance(node, exp.StrPosition) and not node.meta.get("worded"):
                return value.spelled(value.spelling.showing(f"position{value.spelling.shown[6:]}"))
            return apply("not", value) if isinstance(node, exp.NEQ | exp.NullSafeNEQ) else value
        match node:
            case exp.Paren():
                return self(node.this)
            case exp.Pos():
                result = apply("positive", value := self(node.this))
                return result.spelled(replace(result.spelling, term=value.spelling.term))
            case VariantPath():
                return variant_paths.extracted(self(node.this), node.args["path"])
            case exp.Dot() if not is_star(node):
                return self.member(self(node.this), node.expression.name)
            case exp.Bracket() if len(node.expressions) == 1:
                return apply("[]", self(node.this), self(node.expressions[0]))
            case exp.Anonymous():
                return calls.function_call(self, node)
            case exp.And() | exp.Or():
                return balanced(node.key, list(map(self, chained(node))))
            case exp.Not() if isinstance(node.this, exp.Is) and isinstance(
                node.this.expression, exp.Null
            ):
                return apply("isnotnull", self(node.this.this))
            case exp.In() if not node.args.get("query"):
                return apply("in", self(node.this), *self.values(node.expressions))
            case exp.In() | exp.Exists() | exp.Subquery():
                return subqueries.resolved(self, node)
            case exp.Not() if isinstance(inner := node.this.unnest(), exp.In) and inner.args.get(
                "query"
            ):
                return subqueries.resolved(self, inner, negated=True)
            case exp.Not():
                return apply("not", self(node.this))
            case exp.Is() if isinstance(node.expression, exp.Null | exp.Boolean):
                value, other = self(node.this), self(node.expression)
                is_null = other.type == dt.VOID
                return apply("isnull", value) if is_null else apply("<=>", value, other)
            case exp.Like() | exp.ILike() | exp.Escape():
                return likes.like(self, node)
            case exp.Case():
                return self._case(node)
            case exp.Neg() if _is_typed_literal(node.this) and _is_numeric(node.this):
                digits = node.this.this.name  # The sign is part of it, or -128Y would overflow.
                value = literals.typed(f"-{digits}", literals.data_type(node.this.to))
                return value.spelled(replace(value.spelling, term=Term.literal(f"(- {digits})")))
            case exp.Cast() if _is_typed_literal(node):
                return literals.typed(node.this.name, literals.data_type(node.to))
            case exp.Cast():
                return explicit_cast(
                    self(node.this), literals.data_type(node.to), isinstance(node, exp.TryCast)
                )
            case exp.Trim():
                name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(
                    node.args.get("position", ""), "trim"
                )
                return apply(name, *map(self, filter(None, [node.expression, node.this])))
            case exp.Extract():
                return calls.extract(node.this, self(node.expression))
            case exp.Tuple():
                return calls.struct(self, node.expressions, is_row=True)
            case exp.Lambda():
                return self._lambda(node)
            case exp.Filter():
                return calls.filtered(self, self(node.this), node)
            case exp.IgnoreNulls() | exp.RespectNulls():
                return calls.null_treatment(self, node)
            case exp.WithinGroup():
                return calls.ordered_call(self, node)
            case exp.Window():
                if self.over is None:
                    raise QueryError(
                        "a window function may be used only in SELECT, QUALIFY and ORDER BY."
                    )
                return self.over(node, self)
        if (constant := literals.literal_of(node)) is not None:
            return constant
        if isinstance(node, exp.Neg):
            value = self(node.this)
            return apply("negative", value).spelled(
                Spelling.of("negative", [value], "(- {})".format)
            )
        if isinstance(node, exp.Placeholder):
            raise QueryError(f"[UNBOUND_SQL_PARAMETER] the parameter {node.name} has no value.")
        if is_star(node):
            raise QueryError("* may stand only in SELECT and among the arguments of a function.")
        raise self.text.unsupported(node)

    def name(self, parts: Sequence[str]) -> Expr:
        resolver: Resolver | None = self
        if len(parts) == 1 and parts[0].lower() in STANDARD_CONSTANTS:
            aliases = self.aliases if self.aliases_first else {}
            resolver = self if replace(self, aliases=aliases)._lookup(parts) else None
        while resolver is not None:
            if found := resolver._lookup(parts):
                value, taken = found
                if isinstance(value, Column) and resolver is not self:
                    value = value.spelled(value.spelling.showing(resolver._as_outer(value)))
                elif resolver is self.outer and has_aggregate(value):  # By its alias.
                    value = subqueries.outer_aggregate(value)
                for part in parts[taken:]:
                    value = self.member(value, part)
                return value
            resolver = resolver.outer
        if len(parts) == 1 and (function := BARE_FUNCTIONS.get(parts[0].lower())):
            return self(exp.Anonymous(this=function))
        known = [
            *self.bound,
            *(entry.column.name for entry in self.relation.entries),
            *self.aliases,
        ]
        tables = {entry.table.lower() for entry in self.relation.entries}
        missing = parts[1] if len(parts) > 1 and parts[0].lower() in tables else parts[0]
        raise QueryError(f"there is no column {'.'.join(parts)}.{suggest(missing, known)}")

    def _as_outer(self, column: Column) -> str:
        tables = (entry.table for entry in self.relation.entries if entry.column == column)
        return f"outer({'.'.join(filter(None, [next(tables, ''), column.name]))})"

    def _lookup(self, parts: Sequence[str]) -> tuple[Expr, int] | None:
        name = parts[0].lower()
        alias = self.aliases.get(name)
        if alias and self.aliases_first and name not in self.bound:
            is_table = len(parts) > 1 and bool(self.relation.of_table(name))
            if len(parts) == 1 or (alias().type.is_nested and not is_table):
                return alias(), 1
        found = (self.bound[name], 1) if name in self.bound else self.relation.find(parts)
        if found is None:
            return (alias(), 1) if alias else None
        value, taken = found
        if isinstance(value, Column):
            value = value.spelled(value.spelling.showing(parts[taken - 1]))
        return value, taken

    @staticmethod
    def member(value: Expr, name: str) -> Expr:
        shown = value.spelling.shown + (f"[{name}]" if value.type.kind == "map" else f".{name}")
        text = f"{value.spelling.origin}.{name.lower()}"
        spelling = Spelling(shown, Term.of("field", [value.spelling.term], text, name.lower()))
        return structures.member(value, name).spelled(spelling.calling(".", value, literal(name)))

    def _case(self, node: exp.Case) -> Expr:
        subject = self(node.this) if node.this else None
        branches = []
        for branch in node.args["ifs"]:
            test = self(branch.this)
            branches.append(
                (apply("=", subject, test) if subject else test, self(branch.args["true"]))
            )
        otherwise = [self(node.args["default"])] if node.args.get("default") else []
        form = "CASE" + " WHEN {} THEN {}" * len(branches) + " ELSE {}" * len(otherwise) + " END"
        spelling = Spelling.of(
            "case", [part for pair in branches for part in pair] + otherwise, form.format
        )
        return logic.case(branches, otherwise[0] if otherwise else literal(None)).spelled(spelling)

    def _lambda(self, node: exp.Lambda) -> Expr:
        names = [parameter.name.lower() for parameter in node.expressions]
        if self.lambda_depth == MAX_LAMBDA_DEPTH:
            raise QueryError(
                f"lambdas nest more than {MAX_LAMBDA_DEPTH} levels deep. Use a subquery."
            )
        if len(set(names)) < len(names):
            raise QueryError("two parameters of a lambda have the same name. Rename one.")

        def body(*values: Expr) -> Expr:
            terms = (Term("parameter", value=str(n), text=f"${n}") for n in range(len(values)))
            spelled = (
                v.spelled(Spelling(_PARAMETER, t)) for v, t in zip(values, terms, strict=True)
            )
            bound = {**self.bound, **dict(zip(names, spelled, strict=True))}
            result = replace(self, bound=bound, lambda_depth=self.lambda_depth + 1)(node.this)
            hidden = f", {_PARAMETER}" * len(names)
            # Known only now, and read by the caller once the function's rule has returned.
            object.__setattr__(
                unbound,
                "spelling",
                Spelling.of("lambda", [result], f"lambdafunction({{}}{hidden})".format),
            )
            return result

        unbound = UserLambda(type=dt.VOID, arity=len(names), depth=self.lambda_depth, apply=body)
        return unbound


def _is_typed_literal(node: exp.Expr) -> bool:
    is_cast = isinstance(node, exp.Cast) and isinstance(node.this, exp.Literal)
    return is_cast and "written" not in node.meta


def _is_numeric(typed: exp.Cast) -> bool:
    return literals.data_type(typed.to).is_numeric


def explicit_cast(value: Expr, target: dt.Type, lenient: bool) -> Expr:
    converted = cast(value, target, lenient=lenient)
    if converted.is_event_time:  # As in Spark, a cast ends that.
        converted = call(target, "$0", value, safe=True)
    word = "TRY_CAST" if lenient else "CAST"
    name = str(target).upper()
    spelling = Spelling.of(word.lower(), [value], lambda text: f"{word}({text} AS {name})", name)
    if target.is_nested:  # Spark leaves such a cast out of a column's name.
        spelling = spelling.showing(value.spelling.shown)
    return converted.spelled(spelling)
