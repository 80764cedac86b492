"""Statistical aggregates."""

from functools import partial

from tailrace import datatypes as dt
from tailrace.datatypes import DOUBLE
from tailrace.expressions import nullability
from tailrace.expressions.coercion import coerce, numeric
from tailrace.expressions.functions.aggregates import average, count, state_value
from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import Expr, Spelling, call, fields_of, unless_null

_MOMENTS = dt.struct_of(dt.Field(name, DOUBLE) for name in ("n", "mean_x", "mean_y", "product"))
# The mean of equal values must be exact, or they would seem to vary.
_MEAN = "CASE WHEN min({0}) = max({0}) THEN min({0}) ELSE avg({0}) END"
_MEASURE = (
    f"struct_pack(f0 := count($0), f1 := {_MEAN.format('$0')}, f2 := {_MEAN.format('$1')}, "
    "f3 := covar_pop($0, $1) * count($0))"
)
# Veltkamp's split. If all values share their first 16 bits, the rest give a more exact variance.
_HIGH = f"({{0}} * {2**37 + 1}e0 - ({{0}} * {2**37 + 1}e0 - {{0}}))".format
_LOW = f"$0 - {_HIGH('$0')}"
_MEASURE_ONE = _MEASURE.replace(
    "covar_pop($0, $1)",
    f"CASE WHEN {_HIGH('min($0)')} - {_HIGH('max($0)')} = 0 THEN covar_pop({_LOW}, {_LOW}) "
    "ELSE covar_pop($0, $0) END",
)
# Chan's formula, which stays accurate where sums of squares would cancel.
_COMBINE = (
    "list_reduce(list($0) FILTER (WHERE struct_extract($0, 'f0') > 0), lambda a, b: struct_pack("
    "f0 := a.f0 + b.f0, "
    "f1 := a.f1 + (b.f1 - a.f1) * b.f0 / (a.f0 + b.f0), "
    "f2 := a.f2 + (b.f2 - a.f2) * b.f0 / (a.f0 + b.f0), "
    "f3 := a.f3 + b.f3 + (b.f1 - a.f1) * (b.f2 - a.f2) * a.f0 * b.f0 / (a.f0 + b.f0)))"
)


def _paired(x: Expr, y: Expr) -> list[Expr]:
    """Each side as a double, and null unless both are there."""
    x, y = coerce(x, DOUBLE), coerce(y, DOUBLE)
    return [x, y] if x == y else [_where_present(x, y), _where_present(y, x)]


def _where_present(value: Expr, other: Expr) -> Expr:
    return unless_null(other, value).spelled(
        Spelling.of("paired_with", [value, other], "{} with {}".format)
    )


def _moments(x: Expr, y: Expr) -> list[Expr]:
    measure = _MEASURE_ONE if x == y else _MEASURE
    return fields_of(state_value("moments", _MOMENTS, measure, _COMBINE, *_paired(x, y), of=[x, y]))


def _covariance(sample: bool, x: Expr, y: Expr) -> Expr:
    rows, _, _, product = _moments(x, y)
    return call(
        DOUBLE, f"CASE WHEN $0 > {int(sample)} THEN $1 / ($0 - {int(sample)}) END", rows, product
    )


def _variance(sample: bool, value: Expr) -> Expr:
    return _covariance(sample, value, value)


def _deviation(sample: bool, value: Expr) -> Expr:
    return call(DOUBLE, "sqrt($0)", _variance(sample, value))


function("covar_samp")(partial(_covariance, True))
function("covar_pop")(partial(_covariance, False))
function("variance var_samp")(partial(_variance, True))
function("var_pop")(partial(_variance, False))
function("stddev stddev_samp std")(partial(_deviation, True))
function("stddev_pop")(partial(_deviation, False))


@function("product")
def product_of_all(value: Expr) -> Expr:
    return state_value("product", DOUBLE, "product($0)", None, coerce(value, DOUBLE))


@function("corr")
def correlation(x: Expr, y: Expr) -> Expr:
    spreads = [_variance(True, side) for side in _paired(x, y)]
    return call(DOUBLE, "$0 / nullif(sqrt($1 * $2), 0)", _covariance(True, x, y), *spreads)


_SHAPE = dt.struct_of(dt.Field(name, DOUBLE) for name in ("n", "mean", "m2", "m3", "m4"))
_ONE_VALUE = "struct_pack(f0 := 1e0, f1 := $0, f2 := 0e0, f3 := 0e0, f4 := 0e0)"
_VALUE = "struct_extract($0, 'f1')"
# Distances from the mean are multiplied by n, so that those of whole numbers are exact.
_POWERS = ", ".join(
    f"f{k} := list_sum(list_transform(xs, lambda x: pow(n * x - total, {k}))) / pow(n, {k})"
    for k in (2, 3, 4)
)
_TOTAL = "CASE WHEN min({0}) = max({0}) THEN min({0}) * count({0}) ELSE sum({0}) END"
_MEASURE_SHAPE = (
    "invoke(lambda xs, n, mean, total: CASE WHEN n > 0 THEN struct_pack(f0 := n, f1 := mean, "
    f"{_POWERS}) END, list({_VALUE}), count({_VALUE}), {_MEAN.format(_VALUE)}, "
    f"{_TOTAL.format(_VALUE)})"
)
# Pébay's formulas for the third and fourth central moments of two parts.
_COMBINE_SHAPES = (
    "list_reduce(list($0) FILTER (WHERE $0 IS NOT NULL), lambda a, b: invoke(lambda n, d: "
    "struct_pack(f0 := n, f1 := a.f1 + d * b.f0 / n, "
    "f2 := a.f2 + b.f2 + d * d * a.f0 * b.f0 / n, "
    "f3 := a.f3 + b.f3 + pow(d, 3) * a.f0 * b.f0 * (a.f0 - b.f0) / (n * n) "
    "+ 3 * d * (a.f0 * b.f2 - b.f0 * a.f2) / n, "
    "f4 := a.f4 + b.f4 + pow(d, 4) * a.f0 * b.f0 * (n * n - 3 * a.f0 * b.f0) / pow(n, 3) "
    "+ 6 * d * d * (a.f0 * a.f0 * b.f2 + b.f0 * b.f0 * a.f2) / (n * n) "
    "+ 4 * d * (a.f0 * b.f3 - b.f0 * a.f3) / n), a.f0 + b.f0, b.f1 - a.f1))"
)


def _shape(template: str, value: Expr) -> Expr:
    value = coerce(value, DOUBLE)
    single = unless_null(value, call(_SHAPE, _ONE_VALUE, value))
    moments = state_value(
        "higher_moments", _SHAPE, _MEASURE_SHAPE, _COMBINE_SHAPES, single, of=[value]
    )
    return call(DOUBLE, f"CASE WHEN $2 <> 0 THEN {template} END", *fields_of(moments))


function("skewness")(partial(_shape, "sqrt($0) * $3 / sqrt($2 * $2 * $2)"))
function("kurtosis")(partial(_shape, "$0 * $4 / ($2 * $2) - 3"))


def _regression(template: str, y: Expr, x: Expr) -> Expr:
    """The template is over the means of y and x, and the sums of products yy, xy and xx."""
    y, x = _paired(y, x)
    _, mean_y, mean_x, xy = _moments(y, x)
    yy, xx = (_moments(side, side)[3] for side in (y, x))
    return call(DOUBLE, template, mean_y, mean_x, yy, xy, xx)


for _name, _template in {
    "syy": "$2",
    "sxy": "$3",
    "sxx": "$4",
    "slope": "$3 / nullif($4, 0)",
    "intercept": "$0 - $3 / nullif($4, 0) * $1",
    "r2": "CASE WHEN $4 = 0 THEN NULL WHEN $2 = 0 THEN 1 ELSE $3 * $3 / ($2 * $4) END",
}.items():
    function(f"regr_{_name}")(partial(_regression, _template))


@function("regr_count", nullable=nullability.never)
def count_pairs(y: Expr, x: Expr) -> Expr:
    return count(numeric(y), numeric(x))


@function("regr_avgy")
def average_of_first(y: Expr, x: Expr) -> Expr:
    return average(_where_present(numeric(y), numeric(x)))


@function("regr_avgx")
def average_of_second(y: Expr, x: Expr) -> Expr:
    return average_of_first(x, y)
