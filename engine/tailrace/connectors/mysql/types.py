"""Which MySQL types take which of Spark's."""

from collections.abc import Sequence

from tailrace import datatypes as dt
from tailrace.connectors.mysql.catalog import MysqlType
from tailrace.datatypes import Field, Type
from tailrace.errors import Refused, excerpt
from tailrace.spec.connectors.mysql import MAX_NAME_CHARS

_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
_TEXTS = ("longtext", "mediumtext", "text", "tinytext", "varchar", "char")
# For each type: the type for a new column, then other types that never change a value silently.
_HOLDERS = {
    "void": ("longtext",),
    "boolean": ("bit(1)", "bit", *_INTEGERS),
    "tinyint": ("tinyint", *_INTEGERS, "float", "double"),
    "smallint": ("smallint", *_INTEGERS, "float", "double"),
    "int": ("int", *_INTEGERS, "double"),
    "bigint": ("bigint", *_INTEGERS),
    "float": ("float", "double"),
    "double": ("double",),
    "decimal": (),
    "string": (*_TEXTS, "json", "enum", "set", "uuid", "inet4", "inet6"),
    "binary": ("longblob", "mediumblob", "blob", "tinyblob", "varbinary", "binary"),
    "date": ("date", "datetime"),
    # Without NULL, older servers would put the time of the write into the column.
    "timestamp": ("timestamp(6) NULL", "timestamp", "datetime"),
    "timestamp_ntz": ("datetime(6)", "datetime"),
}
_SPARKS_OWN = {"binary": "blob", "timestamp": "timestamp NULL", "timestamp_ntz": "datetime"}
# InnoDB's limit, less the most that a column of any other type takes.
_KEY_BYTES, _OTHER_BYTES = 3072, 18


def require_storable(fields: Sequence[Field]) -> None:
    for name, kind in ((field.name, field.type) for field in fields):
        if kind.contains("time", *dt.OPAQUE, *dt.INTERVAL_UNITS):
            raise Refused(
                f"spec.sql: the column {name} is {kind}, which the MySQL sink cannot write. "
                "Cast it, or use to_json or st_asbinary."
            )
        is_plain = all(0 < ord(each) < 0x10000 for each in name) and not name.endswith(" ")
        if not (is_plain and 0 < len(name) <= MAX_NAME_CHARS):
            raise Refused(
                f"spec.sql: MySQL cannot have a column named {excerpt(name)}. Names have 1 to "
                f"{MAX_NAME_CHARS} characters, with no emoji or final space. Rename it with AS."
            )


def spelling(kind: Type, *, as_spark: bool) -> str:
    """Spark's own types drop fractions of a second, and bytes beyond 64 KiB are refused."""
    if kind.is_nested:
        return "json"
    if kind.kind == "decimal":
        return str(kind)
    return (as_spark and _SPARKS_OWN.get(kind.kind)) or _HOLDERS[kind.kind][0]


def key_spelling(kind: Type, key: Sequence[Type]) -> str:
    """An index needs strings of a limited size. Those of a key share what it allows."""
    wide = sum(map(_is_wide, key))
    if not _is_wide(kind):
        return spelling(kind, as_spark=False)
    size = (_KEY_BYTES - _OTHER_BYTES * (len(key) - wide)) // wide
    return f"varbinary({size})" if kind == dt.BINARY else f"varchar({size // 4})"


def takes(column: MysqlType, kind: Type, converts: bool) -> bool:
    """MySQL converts any value that it can make sense of, and rejects the rest."""
    if converts or kind == dt.VOID:
        return True
    if kind.is_nested:
        return column.base in ("json", *_TEXTS)
    if kind.is_numeric and len(column.sizes) == 2:
        return column.base == "decimal" and not kind.is_float and column.sizes[1] >= kind.scale
    if kind.kind == "decimal":
        return not kind.scale and column.base in _INTEGERS
    return column.base in _HOLDERS[kind.kind]


def _is_wide(kind: Type) -> bool:
    return kind.is_nested or kind in (dt.STRING, dt.BINARY, dt.VOID)
