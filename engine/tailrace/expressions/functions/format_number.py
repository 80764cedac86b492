"""format_number, and the digits of numbers as Java's formatters round them."""

import decimal
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from tailrace import datatypes as dt
from tailrace.datatypes import DOUBLE, STRING
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import decimal_type, numeric, require
from tailrace.expressions.functions.registry import apply, function, row_by_row
from tailrace.expressions.to_text import as_text
from tailrace.expressions.tree import Expr, Literal, call, literal

EXACT = decimal.Context(prec=decimal.MAX_PREC, rounding=decimal.ROUND_HALF_UP)
_MOST_PLACES = 340
_AFFIX = r"(?:[^#0,.;'\xa4]|'[^']*')*"
_PATTERN = re.compile(rf"({_AFFIX})((?:,*#)*(?:,*0)*)(\.0*#*)?({_AFFIX})")


def digits_of(number: Expr) -> tuple[Expr, Expr]:
    """The digits of a decimal before its point, which may be none, and after it."""
    text = call(STRING, "CAST($0 AS VARCHAR)", number)
    whole = call(STRING, "ltrim(split_part($0, '.', 1), '-0')", text)
    return whole, call(STRING, "split_part($0, '.', 2)", text)


def grouped(digits: Expr) -> Expr:
    """Unsigned digits, perhaps with a fraction, with commas between the thousands."""
    whole = r"regexp_replace(reverse(split_part($0, '.', 1)), '\d{3}', '\0,', 'g')"
    return call(STRING, rf"ltrim(reverse({whole}), ',') || regexp_extract($0, '\..*')", digits)


@function("format_number")
def format_number(value: Expr, form: Expr) -> Expr:
    require(value, *dt.INTEGER_BITS, "float", "double", "decimal", "void")
    value = cast(value, DOUBLE) if value.type == dt.FLOAT else numeric(value)
    require(form, "int", "string", "void")
    note = "format_number, for patterns, huge numbers and places that are not a literal"
    slow = row_by_row(STRING, _formatted, value, form, note=note)
    if not isinstance(form, Literal) or form.value is None:
        return slow
    if form.type == STRING:
        _layout(form.value)
    if form.type == STRING or not 0 <= (places := form.value) <= 12:
        return slow
    if value.type == DOUBLE:
        digits = grouped(call(STRING, f"printf('%.{places}f', abs($0))", value))
        # Java rounds a lone 5 after the last place differently, so Python formats that value.
        template = (
            f"CASE WHEN abs($0) < 1e{15 - places} AND abs($0) <> 5e-{places + 1} THEN "
            "CASE WHEN signbit($0) THEN '-' ELSE '' END || $1 WHEN $0 IS NOT NULL THEN $2 END"
        )
        return call(STRING, template, value, digits, slow, lazy=True)
    scale = decimal_type(value.type).scale
    text = as_text(apply("bround", value, literal(places)) if scale > places else value)
    zeros = ("." if places > 0 and not scale else "") + "0" * (places - scale)
    digits = grouped(call(STRING, f"ltrim($0, '-') || '{zeros}'", text))
    return call(STRING, "CASE WHEN $0 < 0 THEN '-' ELSE '' END || $1", value, digits)


@dataclass(frozen=True)
class _Layout:
    """A pattern of Java's DecimalFormat."""

    affixes: tuple[tuple[str, str], tuple[str, str]]
    """The text around a positive number, and around a negative one."""
    factor: int
    group: int
    least_whole: int
    least_places: int
    most_places: int
    shows_point: bool


@lru_cache(maxsize=1024)
def _layout(pattern: str) -> _Layout:
    sides = [_PATTERN.fullmatch(side) for side in (pattern or "#,##0").split(";", 1)]
    plus, minus = sides[0], sides[-1]
    if not plus or not minus or not (plus[2] or plus[3]) or plus[4].startswith("E"):
        raise QueryError(
            f"[INVALID_FORMAT] The pattern {excerpt(pattern)} is invalid or not supported. Use "
            "#, 0, commas and a point, with any text around them, such as '$#,##0.00'."
        )
    whole, fraction = plus[2], plus[3] or ""
    least_whole, least_places = whole.count("0"), fraction.count("0")
    if fraction and not least_whole and not least_places:  # Java wants a digit next to the point.
        least_whole, least_places = (1, 0) if whole else (0, 1)
    positive, negative = ((_unquoted(side[1]), _unquoted(side[4])) for side in (plus, minus))
    signs = re.sub("'[^']*'", "", plus[1] + plus[4])
    return _Layout(
        affixes=(positive, ("-" + positive[0], positive[1]) if negative == positive else negative),
        factor=100 if "%" in signs else 1000 if "\u2030" in signs else 1,
        group=len(whole.rpartition(",")[2]) if "," in whole else 0,
        least_whole=least_whole,
        least_places=least_places,
        most_places=len(fraction[1:]),
        shows_point=bool(fraction) and (not whole or fraction == "."),
    )


def _unquoted(affix: str) -> str:
    return re.sub("'(')?", r"\1", affix)


def _formatted(value: float | Decimal, form: int | str) -> str | None:
    if isinstance(form, int):
        if form < 0:
            return None
        form = "#,##0." + "0" * min(form, _MOST_PLACES) if form else "#,##0"
    layout = _layout(form)
    if math.isnan(value):
        return "NaN"
    prefix, suffix = layout.affixes[1 if math.copysign(1, value) < 0 else 0]
    if isinstance(value, float):
        value = abs(value) * layout.factor
        if math.isinf(value):
            return f"{prefix}\u221e{suffix}"
        shortest = Decimal(repr(value))
        fits = shortest == _rounded(shortest, layout.most_places)
        is_tiny_tie = value < 1e-3 and shortest.scaleb(layout.most_places + 1) == 5
        number = shortest if fits or is_tiny_tie else Decimal(value)
    else:
        number = EXACT.multiply(Decimal(value).copy_abs(), layout.factor)
    whole, _, fraction = f"{_rounded(number, layout.most_places):f}".partition(".")
    fraction = fraction.rstrip("0").ljust(layout.least_places, "0")
    whole = whole.lstrip("0").rjust(layout.least_whole or (0 if fraction else 1), "0")
    if layout.group:
        whole = re.sub(rf"(?<=\d)(?=(\d{{{layout.group}}})+$)", ",", whole)
    point = "." if fraction or layout.shows_point else ""
    return f"{prefix}{whole}{point}{fraction}{suffix}"


def _rounded(number: Decimal, places: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), decimal.ROUND_HALF_EVEN, EXACT)
