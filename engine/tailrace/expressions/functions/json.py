"""from_json and to_json."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import STRING, Type
from tailrace.datatypes.ddl import parse_type
from tailrace.datatypes.zone import in_zone
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import require
from tailrace.expressions.functions.binary import only_text
from tailrace.expressions.functions.options import READING, TIMES, Options
from tailrace.expressions.functions.registry import apply, constant, function, row_by_row
from tailrace.expressions.to_text import as_json
from tailrace.expressions.tree import (
    Expr,
    call,
    each,
    entries_of,
    fields_of,
    in_python,
    literal,
    make_struct,
    unless_null,
)
from tailrace.formats import datetimes
from tailrace.formats.decoding import Request
from tailrace.formats.json import JsonFormat, document, relaxed
from tailrace.formats.json.exact import CORRUPT_RECORD, Converter, TypeMismatch
from tailrace.formats.variant import VariantTooLarge
from tailrace.formats.variant.binary import encode
from tailrace.formats.variant.text import of_document

_WITHOUT_EFFECT = dict.fromkeys(["multiLine", "primitivesAsString", "prefersDecimal"], False)
_USUAL = frozenset(name for name, is_allowed in relaxed.DEFAULTS.items() if is_allowed)


@function("to_json", shown=lambda value, *_: f"to_json({value})")
def to_json(value: Expr, given: Expr | None = None) -> Expr:
    options = Options(given, TIMES | {"ignoreNullFields": True, "sortKeys": False, "pretty": False})
    with in_zone(options.zone):
        value = _prepared(require(value, "struct", "array", "map", "variant", "void"), options)
        text = as_json(value, keep_nulls=not options["ignoreNullFields"])
    if options["pretty"]:
        return row_by_row(STRING, document.pretty, text, note="to_json with the option pretty")
    return text


def _prepared(value: Expr, options: Options) -> Expr:
    """The value with times formatted by the options' patterns, and keys sorted if they ask."""
    kind = value.type
    if kind.is_datetime and (pattern := options.pattern(kind)):
        return apply("date_format", value, literal(pattern))
    times = [t.kind for t in (dt.DATE, dt.TIMESTAMP, dt.TIMESTAMP_NTZ) if options.pattern(t)]
    if not kind.is_nested or not (options["sortKeys"] or kind.contains(*times)):
        return value
    if kind.kind == "array":
        return each(value, lambda item: _prepared(item, options))
    if kind.kind == "struct":
        members = {f.name: v for f, v in zip(kind.fields, fields_of(value), strict=True)}
        if len(members) < len(kind.fields):
            raise QueryError("with these options, the fields need names of their own.")
        names = sorted(members) if options["sortKeys"] else list(members)
        return unless_null(
            value, make_struct(names, [_prepared(members[n], options) for n in names])
        )

    def entry(pair: Expr) -> Expr:
        key, item = fields_of(pair)
        return make_struct(["key", "value"], [key, _prepared(item, options)])

    entries: Expr = each(entries_of(value), entry)
    if options["sortKeys"]:
        keys = "list_transform($0, lambda e: CAST(e.f0 AS VARCHAR))"
        entries = call(entries.type, f"list_select($0, list_grade_up({keys}))", entries)
    return call(
        dt.map_of(*(f.type for f in entries.type.element.fields)), "map_from_entries($0)", entries
    )


@dataclass(frozen=True)
class _Reading:
    result: Type
    target: Type
    """The result, less its field for corrupt records."""
    request: Request
    allowed: frozenset[str]
    fails_fast: bool


def _from_json_name(text: Expr, schema: Expr, *_: Expr) -> str | None:
    return "entries" if _declared(schema).kind == "map" else None


def _declared(schema: Expr) -> Type:
    return parse_type(constant(schema, str, "the schema"), computed=True)


@function("from_json", shown="from_json({})", renamed=_from_json_name)
def from_json(text: Expr, schema: Expr, given: Expr | None = None) -> Expr:
    result = _declared(schema)
    if not (result.is_nested or result == dt.VARIANT):
        raise QueryError(f"from_json needs a struct, array, map or variant, not {result}.")
    declared, result = result, _as_read(result)
    require_json_type(result)
    options = Options(given, READING | relaxed.DEFAULTS | _WITHOUT_EFFECT)
    corrupt = options.corrupt_field(result)
    if declared != result and (corrupt or options.fails_fast):
        raise QueryError(
            "a TIME or interval is not supported with FAILFAST or a corrupt record. Read a STRING, "
            "and cast it."
        )
    target = replace(result, fields=tuple(field for field in result.fields if field != corrupt))
    clocks = {
        options.pattern(t) for t in (dt.TIMESTAMP, dt.TIMESTAMP_NTZ) if result.contains(t.kind)
    }
    if len(clocks) > 1:
        raise QueryError("timestampFormat and timestampNTZFormat must be the same in from_json.")
    patterns = next(iter(clocks), None), options.pattern(dt.DATE)
    for pattern in filter(None, patterns):
        datetimes.pattern_regex(pattern)
    request = Request(
        fields=target.fields,
        permissive=True,
        exact_text=False,
        timestamp_format=patterns[0],
        date_format=patterns[1],
        zone=options.zone,
    )
    allowed = frozenset(name for name in relaxed.DEFAULTS if options[name])
    reading = _Reading(result, target, request, allowed, options.fails_fast)
    note = "from_json, for maps, variants, top-level arrays and text that does not fit the schema"
    parsed = in_python(result, _from_json, only_text(text), given=(reading,), note=note)
    return cast(parsed, declared, lenient=True)


def _as_read(kind: Type) -> Type:
    """The type to decode, which has STRING for a TIME or an interval. A cast does the rest."""
    if kind.is_interval or kind.kind in ("time", "interval"):
        return STRING
    if kind == dt.VOID:
        raise QueryError("a VOID is not supported here. Use a STRING.")
    return replace(kind, fields=tuple(replace(f, type=_as_read(f.type)) for f in kind.fields))


def require_json_type(kind: Type) -> None:
    if kind.kind == "map" and kind.fields[0].type != STRING:
        raise QueryError(f"JSON keys are strings, so {kind} cannot be read. Use MAP<STRING, ...>.")
    for field in kind.fields:
        if field.name == CORRUPT_RECORD and field.type != STRING:
            raise QueryError(f"{CORRUPT_RECORD} must be a STRING.")
        require_json_type(field.type)


class _WithVariants(Converter):
    """A VARIANT keeps JSON's null, so only a missing member is SQL's."""

    def convert(self, value: Any, target: Type) -> Any:
        if target != dt.VARIANT:
            return super().convert(value, target)
        try:
            return encode(of_document(value))
        except (ValueError, VariantTooLarge) as error:
            raise TypeMismatch(str(error)) from None

    def _field(self, parent: dict[str, Any], name: str, target: Type) -> Any:
        return super()._field(parent, name, target) if name in parent else None


def _from_json(reading: _Reading, texts: pa.Array) -> pa.Array:
    if (together := _read_together(reading, texts)) is not None:
        return together
    rows = [text if text and text.strip(" \t\r\n") else None for text in texts.to_pylist()]
    roots = [None if text is None else _root(reading, text) for text in rows]
    converter = _WithVariants(reading.request, [(root, reading.target) for root in roots])
    values = [
        None if text is None else _converted(reading, converter, text, root)
        for text, root in zip(rows, roots, strict=True)
    ]
    return pa.array(values, reading.result.arrow())


def _read_together(reading: _Reading, texts: pa.Array) -> pa.Array | None:
    if reading.target.kind != "struct" or "allowNonNumericNumbers" not in reading.allowed:
        return None
    if reading.target.contains("variant"):
        return None
    records = texts.fill_null("{}") if texts.null_count else texts
    if (table := JsonFormat(reading.request).decode_together(records)) is None:
        return None
    decoded = (column.combine_chunks() for column in table.columns)
    columns = [
        next(decoded) if field in reading.target.fields else pa.nulls(len(texts), pa.string())
        for field in reading.result.fields
    ]
    return pa.StructArray.from_arrays(columns, type=reading.result.arrow(), mask=texts.is_null())


def _root(reading: _Reading, text: str) -> Any:
    """None if the text is not JSON."""
    if reading.allowed != _USUAL or "INF" in text or "+Inf" in text:
        text = relaxed.standardised(text, reading.allowed)
    try:
        value = document.parse(text)[0]
    except ValueError:
        return None
    takes_one = reading.target.kind == "array" and reading.target.element.kind == "struct"
    return [value] if takes_one and isinstance(value, dict) else value


def _converted(reading: _Reading, converter: Converter, text: str, root: Any) -> Any:
    converter.problems = []
    try:
        is_json = root is not None or text.strip() == "null"
        value = converter.convert(root, reading.target) if is_json else None
    except (TypeMismatch, RecursionError):
        value = None
    if value is not None and not converter.problems:
        return value
    if reading.fails_fast:
        raise QueryError(
            f"[MALFORMED_RECORD_IN_PARSING] {excerpt(text)} does not fit the schema of from_json. "
            "Use the mode PERMISSIVE to get nulls instead."
        )
    if reading.target.kind != "struct":
        return value
    corrupt = {f.name: text for f in reading.result.fields if f not in reading.target.fields}
    return (value or {}) | corrupt
