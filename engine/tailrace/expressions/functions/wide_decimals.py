"""Exact decimal arithmetic on Arrow's 256-bit numbers, for what needs more than DuckDB has.

The work is done on the digits, as whole numbers. Arrow refuses types whose result might have over
76 digits, so operands are declared narrower than they are. No value here gets that long.
"""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import MAX_PRECISION, Type
from tailrace.errors import QueryError

BY_ZERO = dict.fromkeys(
    ("/", "div"), "[DIVIDE_BY_ZERO] Division by zero. Use try_divide to get null instead."
) | {"%": "[REMAINDER_BY_ZERO] Remainder by zero. Use try_mod to get null instead."}
_ALIGNED = {"+": pc.add, "-": pc.subtract, "%": pc.remainder}
_WHOLE, _NARROW = pa.decimal256(75, 0), pa.decimal256(1, 0)
_DIVIDEND = pa.decimal256(74, 2)
"""Arrow appends this many zeros to a dividend, which is the fewest that it can."""


def operate(symbol: str, result: Type, lenient: bool, left: pa.Array, right: pa.Array) -> pa.Array:
    """Rounds half up. A lenient result is null where it does not fit or the divisor is zero."""
    a, b = (
        side.cast(pa.decimal256(MAX_PRECISION, side.type.scale)).view(_WHOLE)
        for side in (left, right)
    )
    if symbol in BY_ZERO:
        b = _unless(pc.equal(b, _number(0)), b)
        if (
            not lenient
            and pc.any(pc.and_(a.is_valid(), pc.xor(b.is_valid(), right.is_valid()))).as_py()
        ):
            raise QueryError(BY_ZERO[symbol])
    scales = left.type.scale, right.type.scale
    if symbol == "*":
        scale, digits = sum(scales), pc.multiply(a.view(_NARROW), b.view(_NARROW))
    elif symbol in _ALIGNED:
        scale = max(scales)
        digits = _ALIGNED[symbol](_shifted(a, scale - scales[0]), _shifted(b, scale - scales[1]))
    else:
        scale = result.scale + (symbol == "/")  # One more digit decides the rounding.
        digits = _quotient(a, b, scale + scales[1] - scales[0])
    digits = _rounded(digits.view(_WHOLE), scale - result.scale)
    is_over = pc.greater_equal(pc.abs(digits), _number(10**result.precision))
    if not lenient and (row := pc.index(is_over, True).as_py()) >= 0:
        raise QueryError(
            f"[NUMERIC_VALUE_OUT_OF_RANGE] {left[row]} {symbol} {right[row]} does not fit {result}."
        )
    scaled = _unless(is_over, digits).view(pa.decimal256(result.precision, result.scale))
    return scaled.cast(result.arrow(), safe=False)


def _quotient(dividend: pa.Array, divisor: pa.Array, zeros: int) -> pa.Array:
    """Of the dividend with so many more zeros, cut towards zero. One that is far too long for any
    result is just some other such number."""
    if (more := zeros - MAX_PRECISION) > 0:
        first = _quotient(dividend, divisor, MAX_PRECISION)
        rest = pc.remainder(_shifted(dividend, MAX_PRECISION), divisor).view(_WHOLE)
        most = _number(10 ** (MAX_PRECISION + 1))
        first = pc.if_else(pc.greater(pc.abs(first), most), most, first)
        return pc.add(_shifted(first, more), _quotient(rest, divisor, more)).view(_WHOLE)
    early = max(zeros - _DIVIDEND.scale, 0)
    found = pc.divide(_shifted(dividend, early).view(_DIVIDEND), divisor.view(_NARROW))
    return _shifted(found.view(_WHOLE), zeros - early - _DIVIDEND.scale)


def _rounded(digits: pa.Array, dropped: int) -> pa.Array:
    if dropped > 0:
        half = 10**dropped // 2
        away = pc.if_else(pc.less(digits, _number(0)), _number(-half), _number(half))
        digits = pc.add(digits, away).view(_WHOLE)
    return _shifted(digits, -dropped)


def _shifted(digits: pa.Array, zeros: int) -> pa.Array:
    """Times a power of ten, cut towards zero."""
    before, after = (pa.decimal256(_WHOLE.precision, max(n, 0)) for n in (-zeros, zeros))
    return digits.view(before).cast(after, safe=False).view(_WHOLE)


def _unless(is_unwanted: pa.Array, digits: pa.Array) -> pa.Array:
    return pc.if_else(is_unwanted, None, digits) if is_unwanted.true_count else digits


def _number(value: int) -> pa.Scalar:
    return pa.scalar(Decimal(value), _WHOLE)
