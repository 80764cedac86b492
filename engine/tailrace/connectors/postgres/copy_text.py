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
from tailrace.formats import pieces, zones
from tailrace.formats.by_column import bytes_of
from tailrace.formats.datetimes import micros_of

_COPY_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}
_JSON_NUL = r"(^|[^\\])(\\\\)*\\u0000"


def is_json(kind: Type) -> bool:
    """Arrays of plain values are PostgreSQL's own arrays, and other nested values are JSON."""
    return kind.is_nested and (kind.kind != "array" or kind.element.is_nested)


def copy_lines(rows: pa.Table, fields: Sequence[Field], zone: tzinfo = UTC) -> pa.Array:
    """A TIMESTAMP has the zone's clock and offset. A column without a zone keeps just the clock."""
    given = {f"c{n}": relabel(rows[n], f.type.internal()) for n, f in enumerate(fields)}
    plain = {f"c{n}" for n, f in enumerate(fields) if f.type == dt.STRING or f.type.is_integer}
    texts = {name: given.pop(name).cast(pa.string()) for name in plain}
    items = {f"c{n}": _text(f"c{n}", f.type) for n, f in enumerate(fields) if f"c{n}" in given}
    for n, field in enumerate(fields):
        if field.type == dt.TIMESTAMP and zones.fixed_offset(zone) != 0:
            ahead = zones.offsets(micros_of(rows[n].combine_chunks()), zone) // dt.SECOND_US
            given[f"s{n}"], size = pa.chunked_array([ahead]), f"abs(s{n})"
            parts = f"if(s{n} < 0, '-', '+'), {size} // 3600, {size} // 60 % 60, {size} % 60"
            clock = f"(c{n} + to_seconds(s{n}))::VARCHAR"
            items[f"c{n}"] = f"{clock} || printf('%s%02d:%02d:%02d', {parts})"
    if items:
        made = evaluate(", ".join(items.values()), pa.table(given))
        texts |= zip(items, made.columns, strict=True)
    line: list[pieces.Piece] = []
    for n, field in enumerate(fields):
        line += [_escaped(texts[f"c{n}"].combine_chunks(), field), b"\t"]
    return pieces.joined([*line[:-1], b"\n"], rows.num_rows).view(pa.string())


def _escaped(text: pa.Array, field: Field) -> pa.Array:
    may_be_odd = field.type.contains("string", "struct", "binary")
    if may_be_odd and ((data := bytes_of(text)[0]).min(initial=32) < 32 or ord("\\") in data):
        nul = _JSON_NUL if is_json(field.type) else r"\x00"
        if pc.any(pc.match_substring_regex(text, nul)).as_py():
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
