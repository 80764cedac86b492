"""Which PostgreSQL types take which of Spark's, and how."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.connectors.postgres.catalog import PgType
from tailrace.connectors.postgres.copy_text import is_json
from tailrace.datatypes import Field, Type
from tailrace.errors import Refused, excerpt
from tailrace.spec.connectors.postgres import MAX_NAME_BYTES

_INTEGERS = ("int2", "int4", "int8")
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
# For each type: the type for a new column, then other types that never change a value silently. The
# empty name stands for enums and the types of extensions.
_HOLDERS = {
    "void": ("text",),
    "boolean": ("bool",),
    "tinyint": (*_INTEGERS, "float4", "float8"),
    "smallint": (*_INTEGERS, "float4", "float8"),
    "int": ("int4", *_INTEGERS, "float8"),
    "bigint": ("int8", *_INTEGERS),
    "float": ("float4", "float8"),
    "double": ("float8",),
    "decimal": (),
    "string": ("text", "varchar", "bpchar", "json", "jsonb", "xml", "uuid", "inet", "cidr", ""),
    "binary": ("bytea",),
    "date": ("date",),
    "timestamp": ("timestamptz",),
    "timestamp_ntz": ("timestamp",),
    dt.DAY_TIME: ("interval",),
    dt.YEAR_MONTH: ("interval",),
}
_NUMBERS = ("numeric", "float4", "float8")
_TEXTS = ("text", "varchar", "bpchar", "name")
_DAYS = ("date", "timestamp", "timestamptz")
# With `convert`: the types that read a value's text as Spark's INSERT would convert the value.
_PARSING = {
    **dict.fromkeys(dt.INTEGER_BITS, _NUMBERS + _TEXTS),
    **dict.fromkeys(["timestamp", "timestamp_ntz"], (*_DAYS, "time", "timetz")),
    "decimal": _NUMBERS + _TEXTS,
    "double": ("float4",),
    "date": _DAYS + _TEXTS,
    "boolean": _TEXTS,
}


def require_storable(fields: Sequence[Field]) -> None:
    for name, kind in ((field.name, field.type) for field in fields):
        if kind.contains("time", *dt.OPAQUE):
            raise Refused(
                f"spec.sql: the column {name} is {kind}, which the PostgreSQL sink cannot write. "
                "Cast it, or use to_json or st_asbinary."
            )
        if not 0 < len(name.encode()) <= MAX_NAME_BYTES or "\0" in name or name in _SYSTEM_COLUMNS:
            raise Refused(
                f"spec.sql: PostgreSQL cannot have a column named {excerpt(name)}. Names have 1 to "
                f"{MAX_NAME_BYTES} bytes, and a few such as xmin are taken. Rename it with AS."
            )


def spelling(kind: Type) -> str:
    if kind.is_nested:
        return "jsonb" if is_json(kind) else f"{spelling(kind.element)}[]"
    return str(kind) if kind.kind == "decimal" else _HOLDERS[kind.kind][0]


def takes(column: PgType, kind: Type, converts: bool) -> bool:
    return _holds(column, kind) or (converts and (_parses(column, kind) or _casts(column, kind)))


def cast_from(column: PgType, kind: Type) -> str | None:
    """The type as which the server must read a value's text, if not as the column's own. A double
    has 17 digits as text, for one, but 15 when it is cast to numeric."""
    is_float = (kind.element if kind.kind == "array" else kind).is_float
    if _parses(column, kind) or (_holds(column, kind) and not is_float):
        return None
    own = "timestamptz" if kind.is_timestamp else spelling(kind)
    return own if _casts(column, kind) and own.removesuffix("[]") != column.base else None


def _parses(column: PgType, kind: Type) -> bool:
    if kind.kind == "array" and column.is_array:
        return column.base in _PARSING.get(kind.element.kind, ()) or kind.element == dt.STRING
    return kind == dt.STRING or (not column.is_array and column.base in _PARSING.get(kind.kind, ()))


def _casts(column: PgType, kind: Type) -> bool:
    """Whether an INSERT converts such a value by itself."""
    if column.is_array:
        if kind.kind != "array" or is_json(kind):
            return False
        kind = kind.element
    numbers = _INTEGERS + _NUMBERS + (() if kind.is_float else ("money",))
    return column.base in _TEXTS or (kind.is_numeric and column.base in numbers)


def _holds(column: PgType, kind: Type) -> bool:
    if kind == dt.VOID:
        return True
    if is_json(kind):
        return not column.is_array and column.base in ("jsonb", "json", "text")
    if column.is_array != kind.is_nested:
        return False
    kind = kind.element if kind.is_nested else kind
    if column.base == "numeric" and kind.is_numeric:
        return not column.digits or (not kind.is_float and column.digits[1] >= kind.scale)
    if kind.kind == "decimal":
        return not kind.scale and column.base in _INTEGERS
    if kind.is_interval and column.modifier >= 0:
        return False
    return kind == dt.VOID or column.base in _HOLDERS[kind.kind]
