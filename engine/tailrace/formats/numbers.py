"""Text to numbers, a column at a time. Text that is no number, or does not fit, gives null."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import INTEGER_BITS, Type
from tailrace.formats import digits
from tailrace.formats.by_column import filled_in

INTEGER = r"[+-]?\d{1,38}"
REAL = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_SPECIAL = r"(?i:[+-]?inf(inity)?|nan)"
_WIDE = pa.decimal256(76, 38)


def parse_if_plain(text: pa.Array, target: Type) -> pa.Array | None:
    """Much faster, but only if every value is written as programs write them, and fits."""
    if digits.all_fit(digits.shapes(text), _plain(target)):
        with suppress(pa.ArrowInvalid):  # It is too large.
            return text.cast(target.arrow())
    return None


def parse(
    text: pa.Array, target: Type, others: Callable[[pa.Array, Type], pa.Array] | None = None
) -> pa.Array:
    """`others` may replace the rules for values that are not written as programs write them."""
    if (values := parse_if_plain(text, target)) is not None:
        return values
    read, odd = others or _parse_any, digits.misfits(text, _plain(target))
    try:
        values = pc.if_else(odd, None, text).cast(target.arrow())
    except pa.ArrowInvalid:  # One is too large.
        return read(text, target)
    return filled_in(values, odd, lambda rows: read(text.take(rows), target))


def _parse_any(text: pa.Array, target: Type) -> pa.Array:
    if target.is_float:
        return only_matching(text, f"{REAL}|{_SPECIAL}").cast(target.arrow())
    if target.is_integer:
        whole = pc.utf8_ltrim(only_matching(text, INTEGER), "+")
        limit = 1 << INTEGER_BITS[target.kind] - 1
        return _narrow(whole.cast(pa.decimal128(38, 0)), -limit, limit - 1, target)
    # Digits past the 38th place cannot change how a value rounds to a scale below 38.
    short = pc.replace_substring_regex(text, r"(\.\d{38})\d+$", r"\1")
    plain = r"[+-]?(\d{1,37}\.?\d{0,38}|\.\d{1,38})"
    scientific = r"[+-]?\d(\.\d{1,18})?[eE]([+-]?0*1?\d|\+?[23][0-6]|\+?2[7-9])"
    scientific += r"|[+-]?(\d{1,18}\.?\d{0,18}|\.\d{1,18})[eE][+-]?0*1?\d"
    wide = only_matching(short, f"{plain}|{scientific}").cast(_WIDE)
    rounded = pc.round(wide, target.scale, "half_towards_infinity")
    limit = 10 ** (target.precision - target.scale)
    fits = pc.less(pc.abs(rounded), pa.scalar(str(limit)).cast(_WIDE)) if limit < 10**38 else True
    return pc.if_else(fits, rounded, None).cast(target.arrow())


def _plain(target: Type) -> str:
    """What Arrow's cast reads rightly."""
    if target.kind != "decimal":
        return r"-?\d+(\.\d+)?([eE][+-]?\d+)?" if target.is_float else r"-?\d+"
    fraction = rf"(\.\d{{1,{target.scale}}})?" if target.scale else ""
    whole = target.precision - target.scale
    return rf"-?\d{{1,{whole}}}{fraction}" if whole else "(?!)"


def only_matching(text: pa.Array, regex: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(text, f"^(?:{regex})$"), text, None)


def _narrow(values: pa.Array, low: int, high: int, target: Type) -> pa.Array:
    fits = pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high))
    return pc.if_else(fits, values, None).cast(target.arrow())


def java_text(value: Any) -> str:
    """A float of Python's or NumPy's, as Java prints one of its width."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if not value or 0.001 <= abs(value) < 1e7:
        return np.format_float_positional(value, trim="0")
    limits = np.finfo(type(value))
    if abs(value) == limits.smallest_subnormal:
        return ("-" if value < 0 else "") + ("4.9E-324" if limits.bits == 64 else "1.4E-45")
    if 2 ** (limits.nmant + 1) <= abs(value) < 2**63:
        # Of a large whole number, Java 17 rounds away only as many digits as the exponent allows.
        whole = abs(int(value))
        unit = 10 ** int(max(whole.bit_length() - limits.nmant - 3, 0) * 0.30103)
        text = str((whole + unit // 2) // unit * unit)
        return f"{'-' if value < 0 else ''}{text[0]}.{text[1:].rstrip('0') or 0}E{len(text) - 1}"
    return np.format_float_scientific(value, trim="0", exp_digits=1).replace("+", "").upper()
