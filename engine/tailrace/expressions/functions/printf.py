"""format_string, with the conversions of Java's Formatter."""

import decimal
import re
from decimal import Decimal

from tailrace import datatypes as dt
from tailrace.datatypes import DOUBLE, STRING
from tailrace.errors import QueryError, excerpt
from tailrace.expressions import nullability
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import mismatch
from tailrace.expressions.functions.format_number import EXACT, grouped
from tailrace.expressions.functions.registry import apply, constant, function, row_by_row
from tailrace.expressions.to_text import as_text, java_string
from tailrace.expressions.tree import Expr, call, literal
from tailrace.expressions.unix_time import number_of

_PIECE = re.compile(
    r"[^%]+|%(?:(?P<index>[1-9]\d{0,3})\$)?(?P<flags>[-#+ 0,(<]*)(?P<width>[1-9]\d{0,3})?"
    r"(?:\.(?P<precision>\d{1,4}))?(?P<conversion>.?)",
    re.DOTALL | re.ASCII,
)
_FLAGS = {
    **dict.fromkeys("sSbBcC%", "-"),
    **dict.fromkeys("dgG", "-+ 0,("),
    **dict.fromkeys("xXo", "-#0"),
    **dict.fromkeys("eE", "-+ 0("),
    "f": "-+ 0,(",
    "n": "",
}


@function("format_string printf", nullable=nullability.if_the_first_is)
def format_string(form: Expr, *values: Expr) -> Expr:
    if form.type == dt.VOID:
        return literal(None, STRING)
    if form.columns():
        raise QueryError("a format that comes from a column is not supported. Use a literal.")
    pieces: list[Expr] = []
    taken = place = 0
    for piece in _PIECE.finditer(constant(form, str, "the format")):
        if (conversion := piece["conversion"]) is None:
            pieces.append(literal(piece[0]))
            continue
        _check(piece)
        if conversion in "%n":
            text: Expr = literal("%" if conversion == "%" else "\n")
        else:
            if "<" not in piece["flags"]:
                taken += 0 if piece["index"] else 1
                place = int(piece["index"] or taken)
            if not 0 < place <= len(values):
                raise QueryError(f"the format has no argument for {piece[0]}.")
            text = _converted(piece, values[place - 1])
        pieces.append(_padded(piece, apply("upper", text) if conversion.isupper() else text))
    return apply("concat", *pieces)


def _check(piece: re.Match[str]) -> None:
    flags, conversion = piece["flags"].replace("<", ""), piece["conversion"]
    if (
        conversion not in _FLAGS
        or len(set(flags) & set(_FLAGS[conversion])) < len(flags)
        or any(set(pair) <= set(flags) for pair in ("-0", "+ "))
        or (set(flags) & set("-0") and not piece["width"])
        or (piece["precision"] and conversion in "dxXocC%n")
    ):
        raise QueryError(
            f"{excerpt(piece[0])} is invalid or not supported in a format. Use %s, %d, %f, %e, %g, "
            "%x, %o, %c, %b, %n or %%, and date_format for times."
        )


def _padded(piece: re.Match[str], text: Expr) -> Expr:
    if not piece["width"]:
        return text
    # Java counts two for a character beyond the basic plane.
    units = r"length(regexp_replace($0, '[^\x00-\x{ffff}]', '..', 'g'))"
    spaces = f"repeat(' ', {piece['width']} - {units})"
    return call(STRING, f"$0 || {spaces}" if "-" in piece["flags"] else f"{spaces} || $0", text)


def _converted(piece: re.Match[str], value: Expr) -> Expr:
    conversion = piece["conversion"].lower()
    if conversion == "b":
        truth = "coalesce($0, false)" if value.type == dt.BOOLEAN else "$0 IS NOT NULL"
        text: Expr = call(STRING, truth, value)
    elif value.type == dt.VOID:
        text = literal(None, STRING)
    elif conversion == "s":
        text = _as_java_text(value)
    elif conversion in "efg":
        if not value.type.is_float:
            raise mismatch(value, f"for {piece[0]} a double")
        text = _real(piece, cast(value, DOUBLE))
    elif (value := _as_stored(value)).type.is_integer:
        text = _whole(piece, value)
    else:
        raise mismatch(value, f"for {piece[0]} a whole number")
    most = int(piece["precision"] or 2**31 - 1)
    if conversion in "sb":
        return call(STRING, f"left(coalesce($0, 'null'), {most})", text)
    return call(STRING, f"coalesce($0, '{'null'[:most]}')", text)


def _as_stored(value: Expr) -> Expr:
    """Spark hands Java the numbers that it keeps for dates and times."""
    return number_of(value) if value.type.is_datetime else value


def _as_java_text(value: Expr) -> Expr:
    if value.type.is_nested or value.type == dt.BINARY:
        raise mismatch(value, "a string")
    return java_string(value)


def _whole(piece: re.Match[str], value: Expr) -> Expr:
    conversion = piece["conversion"].lower()
    if conversion == "c":
        return call(STRING, "chr($0)", cast(value, dt.INT))
    if conversion == "d":
        return _signed(piece, "$0 < 0", value, call(STRING, "ltrim($0, '-')", as_text(value)))
    bits = f"CAST(CAST($0 AS HUGEINT) & {2 ** dt.INTEGER_BITS[value.type.kind] - 1} AS UBIGINT)"
    prefix = {"x": "0x", "o": "0"}[conversion] if "#" in piece["flags"] else ""
    digits = call(STRING, f"printf('%{conversion}', {bits})", value)
    return call(STRING, _filled(piece, prefix, "$0", ""), digits)


def _real(piece: re.Match[str], value: Expr) -> Expr:
    conversion, places = piece["conversion"].lower(), int(piece["precision"] or 6)
    note = "format_string, for %e, %g and huge numbers"
    digits = row_by_row(STRING, _digits, value, given=(conversion, places), note=note)
    if conversion == "f" and places <= 17:
        # Java rounds the shortest digits, not the exact value.
        rounded = f"CAST(CAST(CAST(abs($0) AS VARCHAR) AS DECIMAL(38, {places})) AS VARCHAR)"
        template = (
            f"CASE WHEN abs($0) < 1e15 AND (abs($0) >= 1e-4 OR $0 = 0) THEN {rounded} ELSE $1 END"
        )
        digits = call(STRING, template, value, digits, lazy=True)
    minus, closing = ("(", ")") if "(" in piece["flags"] else ("-", "")
    template = (
        "CASE WHEN isfinite($0) THEN $1 WHEN isnan($0) THEN 'NaN' WHEN $0 > 0 THEN "
        f"'{_plus(piece)}Infinity' WHEN $0 < 0 THEN '{minus}Infinity{closing}' END"
    )
    return call(STRING, template, value, _signed(piece, "signbit($0)", value, digits), lazy=True)


def _digits(conversion: str, places: int, value: float) -> str:
    number = Decimal(repr(abs(value)))
    if conversion == "g":
        places = max(places, 1) - 1
        number = decimal.Context(places + 1, decimal.ROUND_HALF_UP).plus(number)
        exponent = number.adjusted() if number else 0
        conversion, places = ("f", places - exponent) if -4 <= exponent <= places else ("e", places)
    with decimal.localcontext(EXACT):
        digits, marker, power = f"{number:.{places}{conversion}}".partition("e")
    return f"{digits}e{int(power) if number else 0:+03}" if marker else digits


def _plus(piece: re.Match[str]) -> str:
    return "".join(flag for flag in piece["flags"] if flag in "+ ")


def _signed(piece: re.Match[str], is_negative: str, value: Expr, digits: Expr) -> Expr:
    minus, closing = ("(", ")") if "(" in piece["flags"] else ("-", "")
    negative, positive = (
        _filled(piece, minus, "$1", closing),
        _filled(piece, _plus(piece), "$1", ""),
    )
    template = f"CASE WHEN {is_negative} THEN {negative} ELSE {positive} END"
    return call(STRING, template, value, grouped(digits) if "," in piece["flags"] else digits)


def _filled(piece: re.Match[str], prefix: str, digits: str, suffix: str) -> str:
    if "0" in piece["flags"]:
        room = int(piece["width"]) - len(prefix + suffix)
        digits = f"repeat('0', {room} - length({digits})) || {digits}"
    return f"'{prefix}' || {digits} || '{suffix}'"
