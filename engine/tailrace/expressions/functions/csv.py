"""from_csv and to_csv. They follow Spark, whose defaults differ from those of RFC 4180."""

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import BOOLEAN, STRING, Type
from tailrace.datatypes.ddl import parse_type
from tailrace.datatypes.zone import in_zone, session_zone
from tailrace.errors import QueryError
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import require
from tailrace.expressions.functions.binary import only_text
from tailrace.expressions.functions.options import READING, TIMES, Options
from tailrace.expressions.functions.registry import apply, constant, function, row_by_row
from tailrace.expressions.simplify import simplified
from tailrace.expressions.to_text import as_field, as_text, java_string, members_of
from tailrace.expressions.tree import (
    Expr,
    call,
    encoding,
    function_of,
    in_python,
    literal,
    make_struct,
    raises,
    slots,
    unless_null,
    variable,
)
from tailrace.formats import datetimes
from tailrace.formats.csv_tokenizer import Tokenizer
from tailrace.formats.csv_writer import CsvWriter
from tailrace.formats.numbers import REAL
from tailrace.formats.printing import is_printable

_NONCHARACTER = "\uffff"
_SYNTAX = {"sep": None, "delimiter": ",", "quote": '"', "escape": "\\", "nullValue": ""}
_TRIMS = {
    "ignoreLeadingWhiteSpace": r"^[\x00-\x20]+",
    "ignoreTrailingWhiteSpace": r"[\x00-\x20]+\z",
}
_SPECIALS = {"nanValue": "NaN", "positiveInf": "Inf", "negativeInf": "-Inf"}
JAVA_DOUBLE = rf"[\x00-\x20]*({REAL}[dDfF]?|[+-]?(NaN|Infinity))[\x00-\x20]*"
LAYOUT = _SYNTAX | dict.fromkeys([*_TRIMS, "header", "multiLine"], False)


def _marks(options: Options) -> tuple[str, str, str]:
    separator = (options["sep"] or options["delimiter"]).replace("\\t", "\t")
    if not separator or "\\" in separator or {len(options["quote"]), len(options["escape"])} != {1}:
        raise QueryError("sep must be text without a backslash, and quote and escape a character.")
    return separator, options["quote"], options["escape"]


def _trimmed(text: Expr, options: Options, side: str) -> Expr:
    return (
        call(STRING, f"regexp_replace($0, '{_TRIMS[side]}', '')", text) if options[side] else text
    )


@function("from_csv", shown=lambda text, *_: f"from_csv({text})")
def from_csv(text: Expr, schema: Expr, given: Expr | None = None) -> Expr:
    target = parse_type(constant(schema, str, "the schema"), computed=True)
    if target.contains("variant"):
        raise QueryError("from_csv into a VARIANT is not supported. Read a STRING.")
    if target.kind != "struct" or any(f.type.is_nested for f in target.fields):
        raise QueryError(f"from_csv needs columns that are not nested, not {target}.")
    text, options = only_text(text), Options(given, READING | LAYOUT | _SPECIALS)
    separator, quote, _ = _marks(options)
    strings = dt.array_of(STRING)
    note = "from_csv, for text with quotes or with blanks to ignore"
    parts: Expr = row_by_row(
        strings, Tokenizer.fields, text, given=(tokenizer_for(options),), note=note
    )
    if not any(options[name] for name in _TRIMS):
        split = "list_transform(string_split($0, $2), lambda part: nullif(part, ''))"
        template = f"CASE WHEN contains($0, $1) THEN $3 ELSE {split} END"
        parts = call(strings, template, text, literal(quote), literal(separator), parts, lazy=True)
    names = variable("csv_text", STRING), variable("csv_parts", strings)
    record = function_of(_record(target, options, *names), *names)
    return call(target, "invoke($0, $1, $2)", record, text, parts)


def _record(target: Type, options: Options, text: Expr, parts: Expr) -> Expr:
    corrupt = options.corrupt_field(target)
    fields = [field for field in target.fields if field != corrupt]
    miscounted = f"CASE WHEN $0 = '' THEN {options.fails_fast} ELSE len($1) <> {len(fields)} END"
    values, faults = [], [call(BOOLEAN, miscounted, text, parts)]
    for place, field in enumerate(fields, 1):
        written = call(STRING, f"nullif($0[{place}], $1)", parts, literal(options["nullValue"]))
        values.append(_parsed(written, field.type, options))
        faults.append(call(BOOLEAN, "$0 IS NOT NULL AND $1 IS NULL", written, values[-1]))
    bad_text = call(STRING, f"CASE WHEN {slots(faults, ' OR ', 1)} THEN $0 END", text, *faults)
    if corrupt:
        line = call(STRING, r"regexp_replace($0, '\n\z', '')", bad_text)
        values.insert(target.fields.index(corrupt), line)
    record = unless_null(text, make_struct([field.name for field in target.fields], values))
    if not options.fails_fast:
        return record
    failure = raises("MALFORMED_RECORD_IN_PARSING", "left($0, 80) || ' does not fit the schema.'")
    return call(target, f"CASE WHEN $0 IS NULL THEN $1 ELSE {failure} END", bad_text, record)


def _parsed(text: Expr, kind: Type, options: Options) -> Expr:
    if kind == dt.TIMESTAMP_NTZ and not options.pattern(kind):
        text = _matching(text, r"[^:]*(:[\d:.]*\s*)?")  # Text with a zone is no such time.
    if kind.is_datetime:
        if pattern := options.pattern(kind):
            datetimes.pattern_regex(pattern)
        return in_python(kind, _times, text, given=(kind, pattern, options.zone))
    if kind.kind == "decimal":
        text = _matching(call(STRING, "replace($0, ',', '')", text), REAL)
    elif kind.is_float:
        template = "CASE $0 WHEN $1 THEN 'NaN' WHEN $2 THEN 'Inf' WHEN $3 THEN '-Inf' ELSE $4 END"
        specials = (literal(options[name]) for name in _SPECIALS)
        text = call(STRING, template, text, *specials, _matching(text, JAVA_DOUBLE))
    elif kind.is_integer or kind == BOOLEAN:
        text = _matching(text, r"[+-]?\d+" if kind.is_integer else "(?i)true|false")
    return cast(text, kind, lenient=True)


def _times(kind: Type, pattern: str | None, zone: str, texts: pa.Array) -> pa.Array:
    return datetimes.parse(texts, kind, pattern, zone)


def _matching(text: Expr, pattern: str) -> Expr:
    return call(STRING, f"CASE WHEN regexp_full_match($0, '{pattern}') THEN $0 END", text)


def tokenizer_for(options: Options) -> Tokenizer:
    trims_leading, trims_trailing = (options[name] for name in _TRIMS)
    return Tokenizer(*_marks(options), trims_leading, trims_trailing)


@function("to_csv", shown=lambda value, *_: f"to_csv({value})")
def to_csv(value: Expr, given: Expr | None = None) -> Expr:
    own = {"quoteAll": False, "emptyValue": None}
    options = Options(given, TIMES | LAYOUT | dict.fromkeys(_TRIMS, True) | own)
    separator, quote, escape = _marks(options)
    with in_zone(options.zone):
        members = members_of(require(value, "struct")) or [literal(None, STRING)]
        fields = [m if _is_ready(m.type, options) else _printed(m, options) for m in members]
        writer = CsvWriter(
            kinds=tuple(field.type for field in fields),
            zone=session_zone(),
            separator=separator,
            quote=quote,
            escape=escape,
            null_value=options["nullValue"],
            empty_value=quote * 2 if options["emptyValue"] is None else options["emptyValue"],
            quotes_all=options["quoteAll"],
            trims_leading=options["ignoreLeadingWhiteSpace"],
            trims_trailing=options["ignoreTrailingWhiteSpace"],
        )
    line = encoding(STRING, CsvWriter.write_fields, *fields, given=(writer,))
    return simplified(unless_null(value, line))


def _is_ready(kind: Type, options: Options) -> bool:
    has_pattern = kind.is_datetime and options.pattern(kind)
    return kind == STRING or (is_printable(kind) and not has_pattern)


def _printed(value: Expr, options: Options) -> Expr:
    kind = value.type
    if kind.is_nested:
        return _nested(value, options)
    if kind == dt.BINARY:
        return call(
            STRING, r"'[' || rtrim(regexp_replace(hex($0), '..', '\0 ', 'g')) || ']'", value
        )
    if kind.is_datetime and (pattern := options.pattern(kind)):
        return apply("date_format", value, literal(pattern))
    if kind.kind == "decimal":
        return java_string(value)
    return as_field(value)


def _nested(value: Expr, options: Options) -> Expr:
    """Spark writes no space before a null that is written as nothing."""
    null = literal(options["nullValue"] or _NONCHARACTER)
    text = as_text(value, lambda e: call(STRING, "coalesce($0, $1)", _printed(e, options), null))
    return call(STRING, "regexp_replace($0, $1, '', 'g')", text, literal(f" ?{_NONCHARACTER}"))
