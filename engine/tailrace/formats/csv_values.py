"""CSV fields to typed columns: Spark's spellings, and those of people and spreadsheets that can
mean only one thing."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.datatypes import Type
from tailrace.errors import excerpt
from tailrace.formats import numbers
from tailrace.formats.decoding import Request

_NULLS = pa.array(["null", "NULL", "NA", "N/A", "n/a", "#N/A", "None", ""])


def convert(text: pa.Array, target: Type, request: Request) -> tuple[pa.Array, pa.Array]:
    """The typed column, and a mask of the fields that did not fit."""
    if target.kind in ("string", "binary"):
        return text.cast(target.arrow()), pa.repeat(False, len(text))
    if target.kind == "void":
        return pa.nulls(len(text), target.arrow()), text.is_valid()
    is_number = target.is_numeric and request.csv.decimal_mark is None
    if is_number and (plain := numbers.parse_if_plain(text, target)) is not None:
        return plain, pa.repeat(False, len(text))
    text = without_nulls(text, _NULLS[-1:] if request.permissive else _NULLS)
    if target.is_datetime:
        values = request.times(text, target)
    elif target.kind == "boolean":
        found = pc.index_in(pc.utf8_lower(text), pa.array(["false", "true"]))
        values = found.cast(pa.bool_())
    else:
        values = _numbers(text, target, request)
    return values, pc.and_(values.is_null(), text.is_valid())


def without_nulls(text: pa.Array, words: pa.Array = _NULLS) -> pa.Array:
    """Trimmed, and with the words that people write for null made null."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, words), None, text)


def conversion_error(text: str, target: Type) -> str:
    advice = ""
    if target.is_datetime and re.fullmatch(r"\s*\d{5}([.,]\d+)?\s*", text):
        advice = (
            ". It may be a spreadsheet date, which counts days. Save the column as dates, or read "
            "it as a DOUBLE and use date_add(DATE '1899-12-30', int(COLUMN))"
        )
    elif target.is_datetime:
        option = "dateFormat" if target.kind == "date" else "timestampFormat"
        advice = f". Set {option}, such as dd/MM/yyyy, to say which part is which"
    elif target.is_numeric and re.fullmatch(r"[\d\s.,+-]*(,[\d\s.,]*|\.\d{3})", text):
        advice = ". Set csv.decimalMark to say which mark starts a fraction"
    return f"{excerpt(text)} is not {target}{advice}"


def _numbers(text: pa.Array, target: Type, request: Request) -> pa.Array:
    mark = request.csv.decimal_mark
    if mark is None:
        values = numbers.parse(text, target)
        if values.null_count == text.null_count or request.permissive:
            return values
        text = _with_plain_minus(text)
        # Such a number may be a thousand and more, or one and a bit. The point of 1.234 has been
        # taken as decimal above, and the comma of a whole number can only group.
        unclear = rf"^[+-]?[1-9]\d{{0,2}}[{'.' if target.is_integer else ','}]\d{{3}}$"
        text = pc.if_else(pc.match_substring_regex(text, unclear), None, text)
        return pc.coalesce(values, _marked(text, target, "."), _marked(text, target, ","))
    return _marked(_with_plain_minus(text), target, mark)


def _with_plain_minus(text: pa.Array) -> pa.Array:
    """Accountants write (17.00) or 17.00-, and typesetters have a minus sign of their own."""
    return pc.replace_substring_regex(text, "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$", r"-\1\2\3")


def _marked(text: pa.Array, target: Type, mark: str) -> pa.Array:
    group, point = (",", r"\.") if mark == "." else (r"\.", ",")
    grouped = rf"[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+({point}\d+)?"
    spaced = "[+-]?\\d{1,3}([ '\u00a0\u202f\u2019]\\d{3})+"
    text = numbers.only_matching(text, rf"{grouped}|({spaced}|[\w+-]*)({point}[\w+-]*)?")
    plain = pc.replace_substring(
        pc.replace_substring_regex(text, rf"[^\w+\-{mark}]", ""), mark, "."
    )
    if target.is_integer:
        plain = pc.replace_substring_regex(plain, r"\.0+$", "")
    return numbers.parse(plain, target)
