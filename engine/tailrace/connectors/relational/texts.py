"""DuckDB expressions that give a value as text that a SQL server reads."""

import json

from tailrace import datatypes as dt
from tailrace.datatypes import Type


def plain_text(value: str, kind: Type) -> str:
    unit = {dt.DAY_TIME: " || ' microseconds'", dt.YEAR_MONTH: " || ' months'"}.get(kind.kind, "")
    if kind.kind == "decimal" and kind.precision == kind.scale:  # DuckDB would write .5.
        return f"regexp_replace({value}::VARCHAR, '^(-?)\\.', '\\10.')"
    return f"{value}::VARCHAR{unit}"


def json_text(value: str, kind: Type) -> str:
    """Null for a null."""
    each = f"e{kind.depth}"

    def inner(part: str, of: Type) -> str:
        return f"coalesce({json_text(part, of)}, 'null')"

    if kind.kind == "array":
        return joined("[", value, each, inner(each, kind.element), "]")
    if kind.kind == "map":
        key, item = (field.type for field in kind.fields)
        entry = f"to_json({_string(f'{each}.key', key)}) || ':' || {inner(f'{each}.value', item)}"
        return joined("{", f"map_entries({value})", each, entry, "}")
    if kind.kind == "struct":
        names = (json.dumps(field.name).replace("'", "''") for field in kind.fields)
        members = ", ',', ".join(
            f"'{name}:', {inner(f'({value}).f{n}', field.type)}"
            for n, (name, field) in enumerate(zip(names, kind.fields, strict=True))
        )
        return f"CASE WHEN {value} IS NOT NULL THEN concat('{{', {members}, '}}') END"
    bare, string = plain_text(value, kind), f"to_json({_string(value, kind)})::VARCHAR"
    if kind.is_float:
        return f"CASE WHEN isfinite({value}) THEN {bare} ELSE {string} END"
    return bare if kind.is_numeric or kind == dt.BOOLEAN else string


def _string(value: str, kind: Type) -> str:
    """A value as the content of a JSON string."""
    if kind.is_nested:
        return json_text(value, kind)
    if kind.is_timestamp:
        zone = "Z" if kind == dt.TIMESTAMP else ""
        return f"regexp_replace({value}::VARCHAR, ' (\\d)', 'T\\1') || '{zone}'"
    if kind.is_float:
        return f"replace(replace({value}::VARCHAR, 'inf', 'Infinity'), 'nan', 'NaN')"
    return f"base64({value})" if kind == dt.BINARY else plain_text(value, kind)


def joined(opening: str, values: str, each: str, item: str, closing: str) -> str:
    items = f"list_aggr(list_transform({values}, lambda {each}: {item}), 'string_agg', ',')"
    return f"CASE WHEN {values} IS NOT NULL THEN concat('{opening}', {items}, '{closing}') END"
