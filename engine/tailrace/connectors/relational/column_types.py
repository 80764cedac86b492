"""The option `columnTypes`, which gives Spark types for some of a table's columns."""

import re

from tailrace.datatypes import Field
from tailrace.datatypes.ddl import parse_schema
from tailrace.errors import QueryError, Refused
from tailrace.lexer import SqlError

_COLUMN = r"(?:`[^`]*`|\([^)]*\)|<[^>]*>|[^,])+"
_SIZED = r"(?i)\s(var)?char(?:acter)?\s*\(\s*([0-9]+)\s*\)"


def declared_types(text: str | None) -> dict[str, Field]:
    """By the names in lower case."""
    try:
        return {field.name.lower(): field for field in parse_schema(text)} if text else {}
    except (QueryError, SqlError) as error:
        raise Refused(f"The column types are not valid: {error}") from None


def sized_strings(text: str | None) -> dict[str, str]:
    """Those that are CHAR or VARCHAR, as SQL. Our types do not keep a string's size."""
    found = {}
    for column in re.findall(_COLUMN, text or ""):
        if size := re.search(_SIZED, column):
            [name] = declared_types(column)
            found[name] = f"{(size[1] or '').lower()}char({size[2]})"
    return found
