"""Rows as the lines of COPY's text format, made a column at a time."""

from collections.abc import Sequence
from datetime import UTC, tzinfo

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.connectors.columns import evaluate
from tailrace.connectors.relational.texts import joined, json_text, plain_text
from tailrace.datatypes import Field, Type, relabel
from tailrace.errors import BadInput
from tailrace.formats import zones
from tailrace.formats.datetimes import micros_of

_COPY_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_JSON_NUL = r"(^|[^\\])(\\\\)*\\u0000"


def is_json(kind: Type) -> bool:
    """Arrays of plain values are PostgreSQL's own arrays, and other nested values are JSON."""
    return kind.is_nested and (kind.kind != "array" or kind.element.is_nested)


def copy_lines(rows: pa.Table, fields: Sequence[Field], zone: tzinfo = UTC) -> pa.ChunkedArray:
    """A TIMESTAMP has the zone's clock and offset. A column without a zone keeps just the clock."""
    given = {f"c{n}": relabel(rows[n], f.type.internal()) for n, f in enumerate(fields)}
    items = [_text(name, field.type) for name, field in zip(given, fields, strict=True)]
    for n, field in enumerate(fields):
        if field.type == dt.TIMESTAMP and zones.fixed_offset(zone) != 0:
            ahead = zones.offsets(micros_of(rows[n].combine_chunks()), zone) // dt.SECOND_US
            given[f"s{n}"], size = pa.chunked_array([ahead]), f"abs(s{n})"
            parts = f"if(s{n} < 0, '-', '+'), {size} // 3600, {size} // 60 % 60, {size} % 60"
            items[n] = f"(c{n} + to_seconds(s{n}))::VARCHAR || printf('%s%02d:%02d:%02d', {parts})"
    texts = evaluate(", ".join(items), pa.table(given))
    escaped = [_escaped(text, field) for text, field in zip(texts.columns, fields, strict=True)]
    return pc.binary_join_element_wise(pc.binary_join_element_wise(*escaped, "\t"), "", "\n")


def _escaped(text: pa.ChunkedArray, field: Field) -> pa.ChunkedArray:
    def has(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())

    if field.type.contains("string", "struct", "binary") and has(r"[\x00\\\t\n\r]"):
        if has(_JSON_NUL if is_json(field.type) else r"\x00"):
            raise BadInput(
                f"The column {field.name} has a NUL character, which PostgreSQL cannot store. The "
                "batch was not committed. Remove it with replace(text, chr(0), ''), or cast the "
                "text to BINARY."
            )
        for character, escape in _COPY_ESCAPES.items():
            text = pc.replace_substring(text, character, escape)
    return text.fill_null(r"\N")


def _text(value: str, kind: Type) -> str:
    if is_json(kind):
        return json_text(value, kind)
    if kind.kind == "array":
        item = f"""replace(replace({_text("e", kind.element)}, '\\', '\\\\'), '"', '\\"')"""
        return joined("{", value, "e", f"""coalesce('"' || {item} || '"', 'NULL')""", "}")
    return {
        "binary": f"'\\x' || hex({value})",
        "timestamp": f"{value}::VARCHAR || if(isfinite({value}), '+00', '')",
    }.get(kind.kind) or plain_text(value, kind)
