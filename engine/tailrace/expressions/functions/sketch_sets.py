"""Sketches of distinct values: hll_, theta_ and tuple_."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from tailrace.datatypes import BIGINT, BINARY, DOUBLE, INT, Type
from tailrace.errors import QueryError, suggest
from tailrace.expressions.coercion import coerce, require
from tailrace.expressions.functions.aggregates import whole_number
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.functions.sketch_base import (
    hashable,
    hashed,
    of_sketch,
    sketch_aggregate,
    sketch_of,
)
from tailrace.expressions.tree import Expr, in_python, literal, make_struct, unless_null
from tailrace.formats.sketches import hll, library
from tailrace.formats.sketches.theta import MODES, Sketch, SketchFamily

_THETA = SketchFamily()
_SUMMARIES = {DOUBLE: "<f8", INT: "<i4"}


@function("hll_sketch_agg", defaults=(hll.USUAL_BITS,))
def hll_sketch(value: Expr, size: Expr) -> Expr:
    bits = whole_number(require(size, "int"), "lgConfigK", hll.LEAST_BITS, hll.MOST_BITS)
    key = hashable(value)
    coupon = in_python(BIGINT, hashed, key, given=(key.type, hll.coupons))
    return sketch_aggregate(
        "hll", coupon, hll.of_coupons, _hll_merged, (bits,), [value, size], hll.empty(bits)
    )


def _hll_merged(_bits: int, sketches: Sequence[bytes]) -> bytes:
    return hll.union(False, sketches)


@function("hll_union_agg", defaults=(False,))
def hll_union_of_rows(sketch: Expr, may_differ: Expr) -> Expr:
    given, empty = (_may_differ(may_differ),), hll.empty(hll.USUAL_BITS)
    return sketch_aggregate("hll_union", sketch_of(sketch), None, hll.union, given, [sketch], empty)


@function("hll_union", defaults=(False,))
def hll_union(left: Expr, right: Expr, may_differ: Expr) -> Expr:
    return of_sketch(BINARY, _hll_pair, left, sketch_of(right), given=(_may_differ(may_differ),))


def _may_differ(flag: Expr) -> bool:
    library()
    return bool(constant(flag, bool, "allowDifferentLgConfigK"))


def _hll_pair(may_differ: bool, *pair: bytes) -> bytes:
    return hll.union(may_differ, pair)


@function("hll_sketch_estimate")
def hll_estimate(sketch: Expr) -> Expr:
    library()
    return of_sketch(BIGINT, hll.estimate, sketch)


def _family(summary: Type | None, mode: Expr | None = None) -> SketchFamily:
    if summary is None:
        library()
        return _THETA
    name = constant(mode, str, "the mode").lower() if mode else "sum"
    if name not in MODES:
        raise QueryError(f"a tuple sketch has no mode {name}.{suggest(name, MODES)}")
    return SketchFamily(_SUMMARIES[summary], name)


def _most(size: Expr) -> int:
    return 1 << whole_number(require(size, "int"), "lgNomEntries", 4, 26)


def _first_half(first: NDArray[Any], _second: NDArray[Any]) -> Any:
    return first >> 1


def _built(family: SketchFamily, _operation: str, most: int, *columns: NDArray[Any]) -> bytes:
    return family.write(family.union([Sketch(family.entries(*columns))], most))


def _applied(family: SketchFamily, operation: str, most: int, sketches: Sequence[Sketch]) -> bytes:
    if operation == "union":
        return family.write(family.union(sketches, most))
    return family.write(getattr(family, operation)(sketches))


def _merged(family: SketchFamily, operation: str, most: int, sketches: Sequence[bytes]) -> bytes:
    return _applied(family, operation, most, [family.read(data) for data in sketches])


def _pair(
    family: SketchFamily, operation: str, most: int, other: SketchFamily, *pair: bytes
) -> bytes:
    left, right = family.read(pair[0]), other.read(pair[1])
    if other != family:
        right = Sketch(family.entries(right.entries["hash"]), right.theta)
    return _applied(family, operation, most, [left, right])


def _of_values(family: SketchFamily, size: Expr, key: Expr, value: Expr | None = None) -> Expr:
    item = hashable(key, "float", "double", "array")
    item = in_python(BIGINT, hashed, item, given=(item.type, _first_half))
    if value:
        item = unless_null(item, unless_null(value, make_struct(["", ""], [item, value])))
    given = (family, "union", _most(size))
    of = [key, value or literal(None), size, literal(family.summary + family.mode)]
    return sketch_aggregate("theta", item, _built, _merged, given, of, family.write(family.empty))


def _of_rows(family: SketchFamily, operation: str, most: int, sketch: Expr) -> Expr:
    of = [sketch, literal(most), literal(family.summary + family.mode)]
    given, empty = (family, operation, most), family.write(family.empty)
    return sketch_aggregate(
        f"theta_{operation}", sketch_of(sketch), None, _merged, given, of, empty
    )


def _of_pair(family: SketchFamily, operation: str, most: int, is_mixed: bool, *pair: Expr) -> Expr:
    given = (family, operation, most, _family(None) if is_mixed else family)
    return of_sketch(BINARY, _pair, *map(sketch_of, pair), given=given)


def _measured(family: SketchFamily, measure: str, data: bytes) -> Any:
    sketch = family.read(data)
    value = family.total(sketch) if measure == "total" else getattr(sketch, measure)
    return value if family.summary else int(value + 0.5)


def _measure(result: Type, measure: str, summary: Type | None, sketch: Expr) -> Expr:
    return of_sketch(result, _measured, sketch, given=(_family(summary), measure))


function("theta_sketch_estimate")(partial(_measure, BIGINT, "estimate", None))
for _name, _defaults, _rule in [
    ("sketch_agg", (12,), lambda key, size: _of_values(_family(None), size, key)),
    ("union_agg", (12,), lambda s, size: _of_rows(_family(None), "union", _most(size), s)),
    ("intersection_agg", (), lambda s: _of_rows(_family(None), "intersection", 0, s)),
    ("union", (12,), lambda a, b, size: _of_pair(_THETA, "union", _most(size), True, a, b)),
    ("intersection", (), lambda a, b: _of_pair(_THETA, "intersection", 0, True, a, b)),
    ("difference", (), lambda a, b: _of_pair(_THETA, "difference", 0, True, a, b)),
]:
    function(f"theta_{_name}", defaults=_defaults)(_rule)  # type: ignore[type-var]


def _register_tuples(suffix: str, kind: Type) -> None:
    function(f"tuple_sketch_estimate_{suffix}")(partial(_measure, DOUBLE, "estimate", kind))
    function(f"tuple_sketch_theta_{suffix}")(partial(_measure, DOUBLE, "share", kind))

    @function(f"tuple_sketch_summary_{suffix}", defaults=("sum",))
    def summary(sketch: Expr, mode: Expr) -> Expr:
        result = DOUBLE if kind == DOUBLE else BIGINT
        return of_sketch(result, _measured, sketch, given=(_family(kind, mode), "total"))

    @function(f"tuple_sketch_agg_{suffix}", defaults=(12, "sum"))
    def of_values(key: Expr, value: Expr, size: Expr, mode: Expr) -> Expr:
        return _of_values(_family(kind, mode), size, key, coerce(value, kind))

    @function(f"tuple_union_agg_{suffix}", defaults=(12, "sum"))
    def union_of_rows(sketch: Expr, size: Expr, mode: Expr) -> Expr:
        return _of_rows(_family(kind, mode), "union", _most(size), sketch)

    @function(f"tuple_intersection_agg_{suffix}", defaults=("sum",))
    def intersection_of_rows(sketch: Expr, mode: Expr) -> Expr:
        return _of_rows(_family(kind, mode), "intersection", 0, sketch)

    def union(is_mixed: bool, left: Expr, right: Expr, size: Expr, mode: Expr) -> Expr:
        return _of_pair(_family(kind, mode), "union", _most(size), is_mixed, left, right)

    def intersection(is_mixed: bool, left: Expr, right: Expr, mode: Expr) -> Expr:
        return _of_pair(_family(kind, mode), "intersection", 0, is_mixed, left, right)

    def difference(is_mixed: bool, left: Expr, right: Expr) -> Expr:
        return _of_pair(_family(kind), "difference", 0, is_mixed, left, right)

    rules: Any = [(union, (12, "sum")), (intersection, ("sum",)), (difference, ())]
    for rule, defaults in rules:
        for other in ("", "theta_"):
            name = f"tuple_{rule.__name__}_{other}{suffix}"
            function(name, defaults=defaults)(partial(rule, bool(other)))


_register_tuples("double", DOUBLE)
_register_tuples("integer", INT)
