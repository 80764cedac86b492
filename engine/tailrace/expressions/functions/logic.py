"""Comparisons, three-valued logic and conditionals."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

from tailrace import datatypes as dt
from tailrace.datatypes import BOOLEAN
from tailrace.datatypes.semantics import semantics
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import (
    boolean,
    compared_as,
    operand_decimal_type,
    require,
    sortable,
    unify,
    unify_operands,
    widens_exactly,
)
from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import (
    Expr,
    Literal,
    call,
    field_of,
    literal,
    make_struct,
    not_null,
    op_of,
    slots,
    unless_null,
)


def _by_position(values: Sequence[Expr]) -> Sequence[Expr]:
    """Structs are compared whatever their fields are called."""
    are_structs = all(value.type.kind == "struct" for value in values)
    return [cast(value, _renamed(value.type)) for value in values] if are_structs else values


def _renamed(struct: dt.Type) -> dt.Type:
    return dt.struct_of(dt.Field(f"col{n}", field.type) for n, field in enumerate(struct.fields))


def _compare(operator: str, left: Expr, right: Expr) -> Expr:
    left, right = _by_position([left, right])
    if operator in ("=", "<=>") and not semantics().ansi:
        left, right = _beside(right, left), _beside(left, right)
    kinds = [side.type for side in (left, right)]
    if any(kind.kind == "decimal" for kind in kinds):
        kinds = [operand_decimal_type(side) for side in (left, right)]
    common = compared_as(*kinds)
    if common.is_nested and not widens_exactly(*kinds):
        raise QueryError(f"{left.type} and {right.type} cannot be compared. Add a CAST.")
    sides = (sortable(cast(side, common)) for side in (left, right))
    sql = "IS NOT DISTINCT FROM" if operator == "<=>" else operator
    return call(BOOLEAN, f"$0 {sql} $1", *sides, op=operator, safe=True)


def _beside(other: Expr, value: Expr) -> Expr:
    """Without ANSI mode, true equals 1 and false equals 0."""
    return cast(value, other.type) if value.type == BOOLEAN and other.type.is_numeric else value


def _with_whole_bound(symbol: str, left: Expr, right: Expr) -> str | None:
    """Spark rewrites `i > 1.5` to `i > 1`, and names the column after that."""
    parts = [left.spelling.shown, right.spelling.shown]
    for place, (bound, other) in enumerate([(left, right), (right, left)]):
        is_decimal = isinstance(bound, Literal) and bound.type.kind == "decimal"
        if is_decimal and other.type.is_integer and re.fullmatch(r"-?[\d.]+", parts[place]):
            to_whole = math.floor if (symbol in (">", "<=")) == bool(place) else math.ceil
            parts[place] = str(to_whole(Decimal(parts[place])))
            return f"({parts[0]} {symbol} {parts[1]})"
    return None


def _as_a_truth(symbol: str, left: Expr, right: Expr) -> str | None:
    """Spark rewrites `b = 0` to `NOT b`, and names the column after that."""
    for truth, number in ((left, right), (right, left)):
        is_literal = isinstance(number, Literal) and number.type.is_integer
        if truth.type == BOOLEAN and is_literal and (name := number.spelling.shown) in ("0", "1"):
            shown = truth.spelling.shown
            test = shown if name == "1" else f"(NOT {shown})"
            return test if symbol == "=" else f"(({shown} IS NOT NULL) AND {test})"
    return None


for _symbol in ["=", "<", "<=", ">", ">="]:
    _renamed_as = partial(_as_a_truth if _symbol == "=" else _with_whole_bound, _symbol)
    function(
        _symbol, shown=f"({{}} {_symbol} {{}})", renamed=_renamed_as, nullable=nullability.if_any_is
    )(partial(_compare, _symbol))
function(
    "<=>", shown="({} <=> {})", renamed=partial(_as_a_truth, "<=>"), nullable=nullability.never
)(partial(_compare, "<=>"))
function("equal_null", nullable=nullability.never)(partial(_compare, "<=>"))


def condition(value: Expr) -> Expr:
    return cast(require(value, "boolean", "void"), BOOLEAN)


def _connect(op: str, plain: str, guarded: str, left: Expr, right: Expr) -> Expr:
    if dt.STRING in (left.type, right.type):
        left, right = unify_operands(left, right)
    # DuckDB may evaluate both sides, so one that can fail is shielded as Spark would shield it.
    template = guarded if right.may_fail() else plain
    return call(BOOLEAN, template, condition(left), condition(right), op=op, safe=True, lazy=True)


@function("and", shown="({} AND {})", nullable=nullability.if_any_is)
def both(left: Expr, right: Expr) -> Expr:
    return _connect(
        "and", "$0 AND $1", "CASE WHEN NOT $0 THEN false ELSE $0 AND $1 END", left, right
    )


@function("or", shown="({} OR {})", nullable=nullability.if_any_is)
def either(left: Expr, right: Expr) -> Expr:
    return _connect("or", "$0 OR $1", "CASE WHEN $0 THEN true ELSE $0 OR $1 END", left, right)


def conjuncts(value: Expr) -> list[Expr]:
    if op_of(value) == "and":
        return [part for arg in value.args for part in conjuncts(arg)]
    return [condition(value)]


@function("not", shown="(NOT {})", nullable=nullability.if_any_is)
def negation(value: Expr) -> Expr:
    return call(BOOLEAN, "NOT $0", boolean(value), op="not", safe=True)


@function("isnull", shown="({} IS NULL)", nullable=nullability.never)
def is_null(value: Expr) -> Expr:
    return call(BOOLEAN, "$0 IS NULL", value, op="isnull", safe=True)


function("isnotnull", shown="({} IS NOT NULL)", nullable=nullability.never)(not_null)


@function(
    "in",
    shown=lambda value, *options: f"({value} IN ({', '.join(options)}))",
    nullable=nullability.if_any_is,
)
def is_in(value: Expr, *given: Expr) -> Expr:
    if not given:  # Only a DataFrame can have an empty list.
        keeps_null = semantics().keeps_null_in_empty_list
        return unless_null(value, literal(False)) if keeps_null else literal(False)
    value, *options = map(sortable, unify(_by_position([value, *given])))
    return call(BOOLEAN, f"$0 IN ({slots(options, first=1)})", value, *options, op="in", safe=True)


@function("between", nullable=nullability.if_any_is)
def between(value: Expr, low: Expr, high: Expr) -> Expr:
    return both(_compare(">=", value, low), _compare("<=", value, high))


def case(branches: Sequence[tuple[Expr, Expr]], otherwise: Expr) -> Expr:
    *results, otherwise = unify([*(result for _, result in branches), otherwise])
    tests = [condition(test) for test, _ in branches]
    parts = [part for pair in zip(tests, results, strict=True) for part in pair]
    whens = " ".join(f"WHEN ${n} THEN ${n + 1}" for n in range(0, len(parts), 2))
    template = f"CASE {whens} ELSE ${len(parts)} END"
    return call(otherwise.type, template, *parts, otherwise, safe=True, lazy=True)


@function("if", shown="(IF({}, {}, {}))", nullable=nullability.if_a_branch_is)
def if_else(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    return case([(test, then)], otherwise)


@function("coalesce", nullable=nullability.if_all_are)
def coalesce(first: Expr, *others: Expr) -> Expr:
    values = unify([first, *others])
    # DuckDB computes what two calls of coalesce share for every row, unless it is in a CASE.
    start = next((n for n, value in enumerate(values) if not isinstance(value, Literal)), 0)
    parts = (
        f"CASE WHEN ${start} IS NULL THEN ${n} END" if n > start and value.may_fail() else f"${n}"
        for n, value in enumerate(values)
    )
    return call(values[0].type, f"coalesce({', '.join(parts)})", *values, safe=True, lazy=True)


@function("nvl ifnull", nullable=nullability.if_all_are)
def or_else(value: Expr, fallback: Expr) -> Expr:
    return coalesce(value, fallback)


@function("nvl2", nullable=nullability.if_a_branch_is)
def by_presence(value: Expr, present: Expr, absent: Expr) -> Expr:
    return if_else(not_null(value), present, absent)


@function("nullif")
def null_if(value: Expr, unwanted: Expr) -> Expr:
    return if_else(_compare("=", value, unwanted), literal(None), value)


@function("nullifzero")
def null_if_zero(value: Expr) -> Expr:
    return null_if(value, literal(0))


@function("zeroifnull", nullable=nullability.never)
def zero_if_null(value: Expr) -> Expr:
    return coalesce(value, literal(0))


def _extreme(name: str, first: Expr, second: Expr, *others: Expr) -> Expr:
    given = [first, second, *others]
    if len({value.type == dt.STRING for value in given if value.type != dt.VOID}) > 1:
        raise QueryError(f"{name} cannot mix strings with other types. Add a CAST.")
    values = unify(given)
    if values[0].type.is_nested or values[0].type.contains("interval", *dt.OPAQUE):
        ranked = [unless_null(v, make_struct(["", ""], [sortable(v), v])) for v in values]
        best = f"list_{'max' if name == 'greatest' else 'min'}([{slots(ranked)}])"
        return field_of(call(ranked[0].type, best, *ranked, safe=True), 1)
    return call(values[0].type, f"{name}({slots(values)})", *values, safe=True)


for _name in ("greatest", "least"):
    function(_name, nullable=nullability.if_all_are)(partial(_extreme, _name))
