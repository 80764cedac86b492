"""The type of a column of text: a CSV file's, or the values in the names of folders."""

import re
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Type
from tailrace.formats import csv_values, datetimes, numbers
from tailrace.formats.decoding import Request

_DAY = r"\d{4}-\d\d-\d\d"
_FEW = 16


def of_folders(texts: pa.Array) -> Type:
    texts = pc.unique(texts.drop_null())
    if not len(texts):
        return dt.VOID
    for kind, form in ((dt.DATE, _DAY), (dt.TIMESTAMP, rf"{_DAY}( \d\d:\d\d:\d\d(\.\d)?)?")):
        if datetimes.all_match(texts, form) and not datetimes.parse(texts, kind).null_count:
            return kind
    kinds = set(map(_of_folder_number, texts.to_pylist()))
    if dt.STRING in kinds or dt.DOUBLE in kinds:  # A DOUBLE would round a BIGINT or a DECIMAL.
        return dt.DOUBLE if kinds <= {dt.INT, dt.DOUBLE} else dt.STRING
    if kinds <= {dt.INT, dt.BIGINT}:
        return dt.BIGINT if dt.BIGINT in kinds else dt.INT
    return dt.decimal(max({dt.INT: 10, dt.BIGINT: 20}.get(k, k.precision) for k in kinds), 0)


def _of_folder_number(text: str) -> Type:
    """Spark takes a number with no digit after the point, such as 1.0E10, for a DECIMAL."""
    if re.fullmatch(numbers.INTEGER, text, re.ASCII) and -(2**63) <= int(text) < 2**63:
        return dt.INT if -(2**31) <= int(text) < 2**31 else dt.BIGINT
    if re.fullmatch(numbers.REAL, text, re.ASCII):
        with suppress(ArithmeticError):
            _, digits, exponent = Decimal(text).as_tuple()
            if 0 <= int(exponent) <= dt.MAX_PRECISION - len(digits):
                return dt.decimal(len(digits) + int(exponent), 0)
    is_double = re.fullmatch(f"{numbers.REAL}[dDfF]?|NaN|[+-]?Infinity", text, re.ASCII)
    return dt.DOUBLE if is_double else dt.STRING


def of_fields(texts: pa.Array, request: Request) -> Type:
    """Spark's type. Where that is STRING, the spellings that only Tailrace reads may still fit."""
    texts = pc.unique(texts.drop_null())
    if not request.permissive:
        texts = csv_values.without_nulls(texts).drop_null()
    if not len(texts):
        return dt.STRING
    if request.csv.decimal_mark != "," and (number := _number(texts)):
        return number
    if _fits(texts, dt.DOUBLE, request):
        has_fraction = pc.any(pc.match_substring_regex(texts, r"[.,](0|00|0000+)\D?$")).as_py()
        whole = (kind for kind in (dt.INT, dt.BIGINT) if _fits(texts, kind, request))
        is_plain = request.permissive and request.csv.decimal_mark is None
        return dt.DOUBLE if has_fraction or is_plain else next(whole, dt.DOUBLE)
    dates = _DAY if request.permissive else r"[^:]*[^\d:][^:]*\d\d+|\d{4}\D\d+\D\d"
    is_month = datetimes.all_match(texts, r"\d{4}-\d\d?")
    may_be_dates = request.date_format or (datetimes.all_match(texts, dates) and not is_month)
    kinds = ([dt.DATE] if may_be_dates else []) + [dt.TIMESTAMP, dt.BOOLEAN]
    return next((kind for kind in kinds if _fits(texts, kind, request)), dt.STRING)


def _number(texts: pa.Array) -> Type | None:
    if datetimes.all_match(texts, numbers.INTEGER):
        digits = pc.max(pc.utf8_length(pc.utf8_ltrim(texts, "+-0"))).as_py()
        fitting = (k for k in (dt.INT, dt.BIGINT) if not numbers.parse(texts, k).null_count)
        return next(fitting, None) or dt.decimal(digits, 0)
    return dt.DOUBLE if datetimes.all_match(texts, f"{numbers.REAL}|NaN|-?Inf(inity)?") else None


def _fits(texts: pa.Array, kind: Type, request: Request) -> bool:
    return not any(
        csv_values.convert(part, kind, request)[0].null_count for part in (texts[:_FEW], texts)
    )
