"""Functions that take a lambda."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tailrace import datatypes as dt
from tailrace.datatypes import BOOLEAN, Type
from tailrace.errors import QueryError
from tailrace.expressions import nullability
from tailrace.expressions.coercion import coerce, require
from tailrace.expressions.functions.arrays import as_array, sort_nulls_last
from tailrace.expressions.functions.comparators import sort_key
from tailrace.expressions.functions.logic import condition
from tailrace.expressions.functions.registry import apply, function
from tailrace.expressions.tree import (
    Expr,
    Lambda,
    UserLambda,
    Variable,
    call,
    entries_of,
    field_of,
    fields_of,
    function_of,
    literal,
    make_struct,
    map_of_entries,
    raises,
    variable,
)

_MOST_COMPARED = 5_000


def _lambda(given: Expr, *arities: int) -> UserLambda:
    if not isinstance(given, UserLambda):  # A plain value acts as a constant lambda.
        return UserLambda(type=dt.VOID, arity=arities[0], depth=-1, apply=lambda *_: given)
    if given.arity not in arities:
        counts = " or ".join(map(str, arities))
        raise QueryError(f"a lambda of {counts} parameter(s) is needed, such as x -> x + 1.")
    return given


def _variable(user: UserLambda, number: int, kind: Type) -> Variable:
    return variable(f"x{user.depth + 1}_{number}", kind)


def _over_elements(
    array: Expr, given: Expr, finish: Callable[[Expr], Expr] | None = None
) -> Lambda:
    user = _lambda(given, 1, 2)
    item, place = _variable(user, 0, as_array(array).type.element), _variable(user, 1, dt.BIGINT)
    index = call(dt.INT, "$0 - 1", place, safe=True)
    body = user.apply(*[item, index][: user.arity])
    return function_of(finish(body) if finish else body, *[item, place][: user.arity])


@function("transform", nullable=nullability.if_the_first_is)
def transform(array: Expr, change: Expr) -> Expr:
    body = _over_elements(array, change)
    return call(dt.array_of(body.type), "list_transform($0, $1)", array, body)


@function("filter", nullable=nullability.as_the_first)
def keep(array: Expr, test: Expr) -> Expr:
    return call(array.type, "list_filter($0, $1)", array, _over_elements(array, test, condition))


def _quantify(decisive: bool, array: Expr, test: Expr) -> Expr:
    user = _lambda(test, 1)
    body = _over_elements(array, user, condition)
    if body.may_fail():  # Spark stops at the element that decides.

        def step(so_far: Expr, item: Expr) -> Expr:
            holds = call(BOOLEAN, "invoke($0, $1)", body, item)
            return apply("or" if decisive else "and", so_far, holds)

        return _fold(array, literal(not decisive), user, step)
    template = (
        f"CASE WHEN list_contains($0, {decisive}) THEN {decisive} WHEN list_count($0) = len($0) "
        f"THEN {not decisive} END"
    )
    return call(
        BOOLEAN, template, call(dt.array_of(BOOLEAN), "list_transform($0, $1)", array, body)
    )


function("exists")(partial(_quantify, True))
function("forall")(partial(_quantify, False))


@function("aggregate reduce")
def fold(array: Expr, start: Expr, step: Expr, finish: Expr | None = None) -> Expr:
    user = _lambda(step, 2)
    result = _fold(array, start, user, user.apply)
    if finish is None:
        return result
    last = _lambda(finish, 1)
    total = _variable(last, 0, start.type)
    body = function_of(last.apply(total), total)
    template = "CASE WHEN $0 IS NOT NULL THEN invoke($1, $2) END"
    return call(body.type, template, array, body, result, lazy=True)


def _fold(array: Expr, start: Expr, user: UserLambda, step: Callable[[Expr, Expr], Expr]) -> Expr:
    before, item = _variable(user, 0, start.type), _variable(user, 1, as_array(array).type.element)
    after = step(before, item)
    if _shape(after.type) != _shape(start.type):
        raise QueryError(
            f"the lambda gives {after.type}, but the start is {start.type}. Cast the start."
        )
    return call(
        start.type, "list_reduce($0, $2, $1)", array, start, function_of(after, before, item)
    )


def _shape(kind: Type) -> Type:
    return replace(kind, fields=tuple(dt.Field("", _shape(field.type)) for field in kind.fields))


@function("zip_with")
def zip_with(left: Expr, right: Expr, combine: Expr) -> Expr:
    user = _lambda(combine, 2)
    pair = dt.struct_of(dt.Field("", require(side, "array").type.element) for side in (left, right))
    item = _variable(user, 0, pair)
    body = function_of(user.apply(*fields_of(item)), item)
    zipped = f"CAST(list_zip($0, $1) AS {pair.duckdb()}[])"
    template = f"CASE WHEN $0 IS NOT NULL AND $1 IS NOT NULL THEN list_transform({zipped}, $2) END"
    return call(dt.array_of(body.type), template, left, right, body)


@function("array_sort", nullable=nullability.as_the_first)
def sort_by(array: Expr, compare: Expr | None = None) -> Expr:
    """An element's index is the number of others that go before it. As in Java, the comparator
    gets the later of two elements first, and equals keep their order."""
    if compare is None:
        return sort_nulls_last(array)
    user = _lambda(compare, 2)
    pair = _variable(user, 0, dt.struct_of([dt.Field("", as_array(array).type.element)] * 2))
    order = user.apply(*fields_of(pair))
    if order.type != dt.INT:
        raise QueryError(f"a comparator must give INT, not {order.type}. Cast its result.")
    null = raises("COMPARATOR_RETURNS_NULL", "'The comparator of array_sort gave null.'")
    long = raises(
        "COLLECTION_SIZE_LIMIT_EXCEEDED",
        f"'A comparator can sort {_MOST_COMPARED:,} elements at most. Use sort_array on structs.'",
    )
    pairs = (
        "list_transform(generate_series(1, len(a) - 1), lambda j: "
        "struct_pack(f0 := a[CASE WHEN j < i THEN i ELSE j + 1 END], f1 := a[least(i, j)]))"
    )
    place = (
        f"len(list_filter(list_transform({pairs}, $1), "
        f"lambda c, j: (coalesce(c, {null}) < 0) = (j >= i)))"
    )
    places = f"list_transform(a, lambda e, i: struct_pack(f0 := {place}, f1 := i))"
    ranked = (
        f"CASE WHEN len(a) > {_MOST_COMPARED} THEN {long} "
        f"ELSE list_transform(list_sort({places}), lambda e: a[e.f1]) END"
    )
    item, args = _variable(user, 1, array.type.element), [array, function_of(order, pair)]
    if by := sort_key(order, *fields_of(pair)):
        first = field_of(pair, 0)
        args.append(function_of(by.key.rewrite(lambda e: item if e == first else None), item))
        indexes = f"list_grade_up(ks, '{'DESC' if by.is_descending else 'ASC'}')"
        ranked = (
            "CASE WHEN len(a) < 2 THEN a ELSE invoke(lambda ks: CASE WHEN list_count(ks) = len(ks) "
            f"THEN list_select(a, {indexes}) ELSE {ranked} END, list_transform(a, $2)) END"
        )
    return call(array.type, f"invoke(lambda a: {ranked}, $0)", *args)


@function("map_zip_with")
def zip_maps(left: Expr, right: Expr, combine: Expr) -> Expr:
    user, left, right = _lambda(combine, 3), require(left, "map"), require(right, "map")
    maps = [_variable(user, n, side.type) for n, side in enumerate((left, right), 1)]
    keys = apply("array_union", *(apply("map_keys", side) for side in maps))
    key = _variable(user, 0, keys.type.element)
    values = (apply("element_at", side, key) for side in maps)
    entry = function_of(make_struct(["key", "value"], [key, user.apply(key, *values)]), key)
    entries = call(dt.array_of(entry.type), "list_transform($0, $1)", keys, entry)
    body = function_of(map_of_entries(entries), *maps)
    return call(body.type, "invoke($0, $1, $2)", body, left, right)


def _over_entries(changed: int | None, mapping: Expr, given: Expr) -> Expr:
    user, entries = _lambda(given, 2), entries_of(require(mapping, "map"))
    entry = _variable(user, 0, mapping.type.element)
    parts = fields_of(entry)
    result = user.apply(*parts)
    if changed is None:
        test = function_of(coerce(result, BOOLEAN), entry)
        return map_of_entries(call(entries.type, "list_filter($0, $1)", entries, test))
    parts[changed] = result
    body = function_of(make_struct(["key", "value"], parts), entry)
    entries = call(dt.array_of(body.type), "list_transform($0, $1)", entries, body)
    return map_of_entries(entries) if changed else apply("map_from_entries", entries)


function("map_filter")(partial(_over_entries, None))
function("transform_keys")(partial(_over_entries, 0))
function("transform_values")(partial(_over_entries, 1))
