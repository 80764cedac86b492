"""schema_of_json and schema_of_csv, which are worked out when the query is compiled."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes.ddl import backticked
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.functions import csv
from tailrace.expressions.functions.csv_decoder import JAVA_DOUBLE
from tailrace.expressions.functions.options import Options
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.tree import Expr, literal
from tailrace.formats import datetimes
from tailrace.formats.json import document, relaxed
from tailrace.formats.json.document import Number


@function("schema_of_json", shown=lambda text, *_: f"schema_of_json({text})")
def schema_of_json(sample: Expr, given: Expr | None = None) -> Expr:
    options = Options(
        given, relaxed.DEFAULTS | dict.fromkeys(["primitivesAsString", "prefersDecimal"], False)
    )
    text = constant(sample, str, "the JSON sample").strip() or "null"
    try:
        allowed = frozenset(name for name in relaxed.DEFAULTS if options[name])
        value = document.parse(relaxed.to_standard_json(text, allowed))[0]
        found = _common_type([value], options)
    except (ValueError, RecursionError):
        raise QueryError(f"{excerpt(text)} is not valid JSON.") from None
    if found is None and isinstance(value, list):
        found = "STRING" if any(isinstance(item, list) for item in value) else "ARRAY<STRUCT<>>"
    return literal(found or "STRUCT<>")


def _common_type(values: Sequence[Any], options: Options) -> str | None:
    """None for objects that hold nothing, which Spark leaves out."""
    values = [value for value in values if value not in (None, "")]
    kinds, as_strings = set(map(type, values)), options["primitivesAsString"]
    if kinds == {list}:
        element = _common_type([item for value in values for item in value], options)
        return element and f"ARRAY<{element}>"
    if kinds == {dict}:
        names = sorted({name for value in values for name in value if name})
        types = {n: _common_type([value.get(n) for value in values], options) for n in names}
        fields = [f"{_quoted(name)}: {kind}" for name, kind in types.items() if kind]
        return f"STRUCT<{', '.join(fields)}>" if fields else None
    if kinds == {Number} and not as_strings:
        if not all(number.is_whole for number in values):
            return _decimal_type(values) if options["prefersDecimal"] else "DOUBLE"
        return _whole_type([int(number.text) for number in values])
    return "BOOLEAN" if kinds == {bool} and not as_strings else "STRING"


def _whole_type(numbers: Sequence[int]) -> str:
    sizes = [0 if -(2**63) <= n < 2**63 else len(str(abs(n))) for n in numbers]
    if not any(sizes):
        return "BIGINT"
    digits = max(size or 20 for size in sizes)
    return f"DECIMAL({digits},0)" if digits <= dt.MAX_PRECISION else "DOUBLE"


def _decimal_type(numbers: Sequence[Number]) -> str:
    parts = [Decimal(number.text).as_tuple() for number in numbers]
    scale = max(0, *(-int(part.exponent) for part in parts))
    wholes = [max(len(part.digits) + int(part.exponent), 0) for part in parts]
    digits = scale + max(*wholes, 20 if any(number.is_whole for number in numbers) else 0)
    return f"DECIMAL({digits},{scale})" if digits <= dt.MAX_PRECISION else "DOUBLE"


def _quoted(name: str) -> str:
    is_plain = name.isascii() and name.isidentifier()
    return name if is_plain else backticked(name)


@function("schema_of_csv", shown=lambda text, *_: f"schema_of_csv({text})")
def schema_of_csv(sample: Expr, given: Expr | None = None) -> Expr:
    tokenizer = csv.tokenizer_for(Options(given, csv.LAYOUT))
    fields = tokenizer.fields(constant(sample, str, "the CSV sample"))
    columns = [f"_c{n}: {_field_type(text or '')}" for n, text in enumerate(fields)]
    return literal(f"STRUCT<{', '.join(columns)}>")


def _field_type(text: str) -> str:
    if re.fullmatch(r"[+-]?[0-9]{1,99}", text):
        return "INT" if -(2**31) <= int(text) < 2**31 else _whole_type([int(text)])
    if re.fullmatch(f"{JAVA_DOUBLE}|-?Inf", text):
        return "DOUBLE"
    if datetimes.parse(pa.array([text]), dt.TIMESTAMP)[0].is_valid:
        return "DATE" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else "TIMESTAMP"
    if re.fullmatch(r"\d\d?:\d\d?(:[\d.]+)?", text):
        return "TIMESTAMP"
    return "BOOLEAN" if text.lower() in ("true", "false") else "STRING"
