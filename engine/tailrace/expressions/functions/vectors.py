"""Arrays of floats as vectors. As in Spark, the work is done in doubles."""

from functools import partial

from tailrace import datatypes as dt
from tailrace.datatypes import DOUBLE, FLOAT
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import mismatch, require
from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import Expr, call, literal, raises

_VECTOR = dt.array_of(FLOAT)
# DuckDB fails on a null element, even in a row that a CASE leaves out.
_A, _B = (f"list_transform(${n}, lambda part: CAST(coalesce(part, 0) AS DOUBLE))" for n in (0, 1))
_SQUARES = "list_inner_product({0}, {0})".format
_MEASURES = {
    "inner_product": "list_inner_product(a, b)",
    "l2_distance": "list_distance(a, b)",
    "cosine_similarity": (
        f"list_inner_product(a, b) / nullif(sqrt({_SQUARES('a')} * {_SQUARES('b')}), 0)"
    ),
}
_UNEQUAL = raises("VECTOR_DIMENSION_MISMATCH", "'The vectors must have the same length.'")
_BAD_DEGREE = raises("INVALID_VECTOR_NORM_DEGREE", "'The degree must be 1, 2 or infinity.'")
_SIZES = "list_transform($0, lambda size: abs(CAST(size AS DOUBLE)))"


def _checked(vector: Expr) -> Expr:
    if vector.type != _VECTOR:
        raise mismatch(vector, str(_VECTOR))
    return vector


def _measure(formula: str, left: Expr, right: Expr) -> Expr:
    template = (
        f"CASE WHEN len($0) <> len($1) THEN {_UNEQUAL} "
        f"WHEN list_count($0) + list_count($1) = 2 * len($0) "
        f"THEN invoke(lambda a, b: {formula}, {_A}, {_B}) END"
    )
    return cast(call(DOUBLE, template, _checked(left), _checked(right)), FLOAT)


def _norm(vector: Expr, degree: Expr | None) -> Expr:
    template = (
        "CASE WHEN $0 IS NULL OR $1 IS NULL THEN NULL "
        f"WHEN $1 NOT IN (1, 2, CAST('inf' AS FLOAT)) THEN {_BAD_DEGREE} "
        "WHEN list_count($0) < len($0) THEN NULL WHEN len($0) = 0 THEN 0 "
        f"WHEN $1 = 1 THEN list_sum({_SIZES}) "
        f"WHEN $1 = 2 THEN sqrt(invoke(lambda a: {_SQUARES('a')}, {_A})) "
        f"ELSE list_max({_SIZES}) END"
    )
    return call(DOUBLE, template, _checked(vector), require(degree or literal(2.0, FLOAT), "float"))


def _shown(name: str, vector: str, degree: str = "2.0") -> str:
    return f"{name}({vector}, {degree})"


for _name, _formula in _MEASURES.items():
    function(f"vector_{_name}")(partial(_measure, _formula))


@function("vector_norm", shown=partial(_shown, "vector_norm"))
def norm(vector: Expr, degree: Expr | None = None) -> Expr:
    return cast(_norm(vector, degree), FLOAT)


@function("vector_normalize", shown=partial(_shown, "vector_normalize"))
def normalize(vector: Expr, degree: Expr | None = None) -> Expr:
    scaled = "list_transform(v, lambda part: part / n)"
    body = f"CASE WHEN n <> 0 OR (n = 0 AND len(v) = 0) THEN {scaled} END"
    return call(_VECTOR, f"invoke(lambda v, n: {body}, $0, $1)", vector, _norm(vector, degree))
