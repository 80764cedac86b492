"""Decimal arithmetic with Spark's result types, and exact results rounded half up."""

import decimal
from decimal import Decimal

from tailrace import datatypes as dt
from tailrace.datatypes import MAX_PRECISION, Type
from tailrace.errors import QueryError
from tailrace.expressions.casts import NARROW_DIGITS, cast, is_below, wrapped
from tailrace.expressions.coercion import decimal_type, operand_decimal_type
from tailrace.expressions.functions.registry import row_by_row
from tailrace.expressions.tree import Expr, call

_EXACT = decimal.Context(prec=120, rounding=decimal.ROUND_DOWN)
_OPERATIONS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder"}
_OPERATIONS["div"] = "divide_int"
BY_ZERO = dict.fromkeys(
    ("/", "div"), "[DIVIDE_BY_ZERO] Division by zero. Use try_divide to get null instead."
) | {"%": "[REMAINDER_BY_ZERO] Remainder by zero. Use try_mod to get null instead."}


def operate(symbol: str, left: Expr, right: Expr, *, lenient: bool = False) -> Expr:
    """A lenient result is null where it would overflow or the divisor is zero."""
    a, b = operand_decimal_type(left), operand_decimal_type(right)
    left, right = cast(left, decimal_type(left.type)), cast(right, decimal_type(right.type))
    wholes = (a.precision - a.scale, b.precision - b.scale)
    if symbol == "/":
        scale = max(6, a.scale + b.precision + 1)
        return quotient(left, right, _fitted(wholes[0] + b.scale + scale, scale), lenient=lenient)
    if symbol == "*":
        precision, scale = a.precision + b.precision + 1, a.scale + b.scale
        scales = (a.scale, b.scale)
    else:
        scale = max(a.scale, b.scale)
        precision = scale + (min(wholes) if symbol == "%" else max(wholes) + 1)
        scales = (scale, scale)
    result = _fitted(precision, scale)
    # DuckDB works in 64 bits unless an operand is wider, and then overflows.
    width = MAX_PRECISION if precision > 18 or symbol == "%" else precision
    native = (
        f"CAST($0 AS DECIMAL({width},{scales[0]})) {symbol} CAST($1 AS "
        f"DECIMAL({width},{scales[1]}))"
    )
    if precision <= MAX_PRECISION and symbol != "%":
        return call(result, native, left, right, safe=True)
    native = native if scale <= MAX_PRECISION else "NULL"
    return _native_or_exact(symbol, native, left, right, result, lenient=lenient)


def quotient(left: Expr, right: Expr, result: Type, *, lenient: bool = False) -> Expr:
    native = _divided("(2 * {0} + {1}) // (2 * {1})", left.type, right.type, result.scale)
    return _native_or_exact("/", native, left, right, result, lenient=lenient)


def whole_quotient(left: Expr, right: Expr) -> Expr:
    native = _divided("{0} // {1}", left.type, right.type, 0)
    whole = _native_or_exact("div", native, left, right, dt.decimal(MAX_PRECISION, 0))
    # Even in ANSI mode, Spark keeps the low 64 bits.
    return call(dt.BIGINT, wrapped("CAST($0 AS HUGEINT)", 64), whole)


def _divided(form: str, left: Type, right: Type, scale: int) -> str:
    """DuckDB divides decimals as doubles, so divide their digits, in 64 bits where they fit."""
    if abs(shift := scale + right.scale - left.scale) >= MAX_PRECISION:
        return "NULL"
    sides = [("$0", left, max(shift, 0)), ("$1", right, max(-shift, 0))]

    def signed(integer: str) -> str:
        parts = (f"({_digits(slot, kind, integer)} * {10**zeros})" for slot, kind, zeros in sides)
        return f"CAST(sign($0) * sign($1) * ({form.format(*parts)}) AS DECIMAL(38,0))"

    whole = signed("HUGEINT")
    room = [(slot, kind, NARROW_DIGITS - max(zeros, kind.scale)) for slot, kind, zeros in sides]
    if all(digits > kind.scale for _, kind, digits in room):
        fits = " AND ".join(is_below(*side) for side in room)
        whole = f"CASE WHEN {fits} THEN {signed('BIGINT')} ELSE {whole} END"
    return f"{whole} * CAST('1e-{scale}' AS DECIMAL(38,{scale}))"


def _digits(slot: str, kind: Type, integer: str) -> str:
    if integer == "BIGINT":
        narrow = f"abs(CAST({slot} AS DECIMAL({NARROW_DIGITS},{kind.scale})))"
        return f"CAST({narrow} * CAST({10**kind.scale} AS DECIMAL({NARROW_DIGITS},0)) AS BIGINT)"
    if kind.precision + kind.scale < NARROW_DIGITS or not kind.scale:
        return f"CAST(abs({slot}) * {10**kind.scale} AS HUGEINT)"
    return f"CAST(replace(CAST(abs({slot}) AS VARCHAR), '.', '') AS HUGEINT)"


def _fitted(precision: int, scale: int) -> Type:
    """Past 38 digits Spark gives up fraction digits, but keeps at least six."""
    if precision > MAX_PRECISION:
        scale = max(MAX_PRECISION - (precision - scale), min(scale, 6))
    return dt.decimal(precision, scale)


def _native_or_exact(
    symbol: str, native: str, left: Expr, right: Expr, result: Type, *, lenient: bool = False
) -> Expr:
    attempt = f"TRY(CAST({native.replace('$0', 'a').replace('$1', 'b')} AS {result.duckdb()}))"
    note = "decimal arithmetic, for values that need over 38 digits on the way"
    a, b = call(left.type, "a"), call(right.type, "b")
    exact = row_by_row(result, _exactly, a, b, given=(symbol, result, lenient), note=note)
    divisor = "b <> 0" if lenient and symbol in BY_ZERO else "b IS NOT NULL"
    value = f"CASE WHEN a IS NOT NULL AND {divisor} THEN coalesce({attempt}, $2) END"
    # The operands are evaluated outside TRY, so that their own errors are not swallowed.
    return call(result, f"invoke(lambda a, b: {value}, $0, $1)", left, right, exact, lazy=True)


def _exactly(
    symbol: str, result: Type, lenient: bool, left: Decimal, right: Decimal
) -> Decimal | None:
    if symbol in BY_ZERO and not right:
        raise QueryError(BY_ZERO[symbol])
    exact: Decimal = getattr(_EXACT, _OPERATIONS[symbol])(left, right)
    rounded = exact.quantize(Decimal(1).scaleb(-result.scale), decimal.ROUND_HALF_UP, _EXACT)
    if rounded.copy_abs() >= 10 ** (result.precision - result.scale):
        if lenient:
            return None
        raise QueryError(
            f"[NUMERIC_VALUE_OUT_OF_RANGE] {left} {symbol} {right} does not fit {result}."
        )
    return rounded
