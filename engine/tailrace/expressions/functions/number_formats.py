"""to_char and to_number, with number formats such as 'S$999,990.00'."""

import re
from functools import partial
from itertools import accumulate

from tailrace import datatypes as dt
from tailrace.datatypes import STRING
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.coercion import coerce, decimal_type, numeric
from tailrace.expressions.functions.encodings import or_fail
from tailrace.expressions.functions.format_number import digits_of
from tailrace.expressions.functions.registry import apply, constant, function
from tailrace.expressions.text_casts import with_ascii_digits
from tailrace.expressions.tree import Expr, Literal, call, evaluating_once, literal

_NUMBER_FORMAT = re.compile(
    r"(?P<before>S|MI)?(?P<currency>\$?)(?P<whole>[09]+(?:,[09]+)*|)"
    r"(?P<point>\.?)(?P<fraction>[09]*)(?P<after>S|MI|PR)?"
)
_AS_DECIMAL = {"float": (14, 7), "double": (30, 15), "string": (38, 18), "void": (38, 18)}
_SIGNS = {None: "", "S": "[+-]?", "MI": "-?", "PR": ">?"}
_BLANK = r"\t-\r\x1c-\x20\x{1680}\x{2000}-\x{2006}\x{2008}-\x{200a}\x{2028}\x{2029}\x{205f}\x{3000}"


def _number_format(form: Expr) -> re.Match[str]:
    written = constant(form, str, "the format")
    found = _NUMBER_FORMAT.fullmatch(written.upper().replace("G", ",").replace("D", "."))
    if (
        not found
        or not (found["whole"] or found["fraction"])
        or (found["before"] and found["before"] == found["after"])
    ):
        raise QueryError(
            f"{excerpt(written)} is not a number format. Write, in this order: S or MI, $, digits "
            "(0 or 9) with commas, a point, more digits, and S, MI or PR."
        )
    return found


def _is_null(form: Expr) -> bool:
    return isinstance(form, Literal) and form.value is None


def _to_char_name(value: Expr, form: Expr) -> str | None:
    return None if (other := _delegated(value, form)) is None else other.spelling.shown


def _delegated(value: Expr, form: Expr) -> Expr | None:
    if value.type.is_datetime:
        return apply("date_format", value, form)
    if value.type != dt.BINARY:
        return None
    if (name := constant(form, str, "the format").lower().strip()) == "utf-8":
        return apply("decode", value, literal(name))
    if name not in ("base64", "hex"):
        raise QueryError("the format of a binary value must be base64, hex or utf-8.")
    return apply(name, value)


@function("to_char to_varchar", shown="to_char({}, {})", renamed=_to_char_name)
def to_char(value: Expr, form: Expr) -> Expr:
    if other := _delegated(value, form):
        return other
    if _is_null(form):
        return literal(None, STRING)
    size = _AS_DECIMAL.get(value.type.kind)
    value = coerce(value, dt.decimal(*size) if size else decimal_type(numeric(value).type))
    return evaluating_once(partial(_formatted, _number_format(form)), value)


def _formatted(pattern: re.Match[str], value: Expr) -> Expr:
    groups = [group for group in pattern["whole"].split(",") if group]
    width, places = len("".join(groups)), len(pattern["fraction"])
    digits = call(
        STRING,
        f"CASE WHEN length($0) > {width} OR length(rtrim($1, '0')) > {places} THEN "
        f"'{'#' * (width + places)}' ELSE lpad($0, {width}, ' ') || rpad($1, {places}, '0') END",
        *digits_of(value),
    )
    ends = accumulate(map(len, groups))
    pieces = [
        f"replace($0[{end - len(group) + 1}:{end}], ' ', '{'0' if group[0] == '0' else ' '}')"
        for group, end in zip(groups, ends, strict=True)
    ]
    whole = " || ',' || ".join(pieces) or "''"
    plus = {"S": "+", "MI": " ", "PR": "  ", None: ""}
    opening = ("<" if pattern["after"] == "PR" else "") + ("-" if pattern["before"] else "")
    text = f"CASE WHEN $1 < 0 THEN '{opening}' ELSE '{plus[pattern['before']]}' END"
    text += rf" || $2 || regexp_replace({whole}, '([ #]),', '\1 ', 'g')"
    # A sign moves past the padding, up to the digits.
    text = rf"regexp_replace({text}, '^([<+-]+)( +)', '\2\1')"
    if pattern["point"]:
        text = (
            rf"regexp_replace({text}, ' \z', '0') || '{'.' if places else ' '}' || $0[{width + 1}:]"
        )
    if after := pattern["after"]:
        closing = ">" if after == "PR" else "-"
        text += f" || CASE WHEN $1 < 0 THEN '{closing}' ELSE '{plus[after]}' END"
        text = rf"regexp_replace({text}, '( +)([>+-])\z', '\2\1')"
    return call(STRING, text, digits, value, literal(pattern["currency"]))


def _to_number(lenient: bool, text: Expr, form: Expr) -> Expr:
    text = coerce(text, STRING)
    if _is_null(form):
        return literal(None, dt.decimal(10, 0))
    pattern = _number_format(form)
    places = len(pattern["fraction"])
    if (precision := len(pattern["whole"].replace(",", "")) + places) > dt.MAX_PRECISION:
        raise QueryError(f"a number format may have {dt.MAX_PRECISION} digits.")
    kind = dt.decimal(precision, places)
    number = call(STRING, r"regexp_replace($0, '[^\d.]', '', 'g')", text := with_ascii_digits(text))
    template = (
        r"CASE WHEN regexp_full_match($0, $1) AND regexp_matches($0, '\d') AND "
        "starts_with($0, '<') = ends_with($0, '>') THEN CAST(CASE WHEN "
        "len(regexp_extract_all($0, '[<-]')) = 1 THEN '-' ELSE '' END || $2 "
        f"AS {kind.duckdb()}) END"
    )
    attempt = call(kind, template, text, literal(_grammar(pattern)), number, safe=True)
    complaint = f"does not match {pattern[0]}. Use try_to_number to get null instead."
    return attempt if lenient else or_fail(attempt, text, "INVALID_FORMAT", complaint)


def _grammar(pattern: re.Match[str]) -> str:
    """A regular expression for the texts that fit. Blanks may stand anywhere among the digits."""

    def run(least: int, most: int) -> str:
        return rf"[{_BLANK}]*(?:\d[{_BLANK}]*){{{least},{most}}}"

    whole, is_needed = "", False
    for group in filter(None, pattern["whole"].split(",")):
        whole = f"(?:{whole},){'' if is_needed else '?'}" if whole else ""
        whole += run(len(group) if group[0] == "0" else 0, len(group))
        is_needed |= group[0] == "0"
    fraction = run(0, len(pattern["fraction"])) if pattern["fraction"] else ""
    opening = "<?" if pattern["after"] == "PR" else ""
    before, after = _SIGNS[pattern["before"]], _SIGNS[pattern["after"]]
    point = rf"(?:\.{fraction}|{run(0, 0) if fraction else ''})" if pattern["point"] else ""
    return f"{opening}{before}{re.escape(pattern['currency'])}{whole}{point}{after}"


function("to_number")(partial(_to_number, False))
function("try_to_number")(partial(_to_number, True))
