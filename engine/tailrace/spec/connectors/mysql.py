"""MySQL and MariaDB as a static table and a sink."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from tailrace.spec.connectors.options import Declaration, Role
from tailrace.spec.connectors.relational import (
    DatabaseConnection,
    DatabaseSink,
    DatabaseTable,
    key_rule,
)
from tailrace.spec.fields import matching

MAX_NAME_CHARS = 64
_NAME = r"`(?:[^`\0]|``)+`|[^`.\0]+"


def name_parts(table: str) -> list[str]:
    """The database, if there is one, and the table."""
    parts = re.findall(_NAME, table)
    return [part[1:-1].replace("``", "`") if part[0] == "`" else part.strip() for part in parts]


def _table_name(table: str) -> str:
    if not re.fullmatch(rf"({_NAME})(\.({_NAME}))?", table):
        raise ValueError("must be table or database.table, with `backticks` around odd names.")
    if not all(0 < len(part) <= MAX_NAME_CHARS for part in name_parts(table)):
        raise ValueError(f"must have names of 1 to {MAX_NAME_CHARS} characters, as MySQL does.")
    return table


QualifiedName = Annotated[str, AfterValidator(_table_name)]
DatabaseName = Annotated[str, matching(r"[^\0]{1,64}", "must be the name of a database.")]


class MysqlConnection(DatabaseConnection):
    variable_prefix = "MYSQL"

    port: int = Field(default=3306, ge=1, le=65535)
    """The server's port."""
    database: DatabaseName | None = None
    """The database of tables that are named without one."""


class MysqlTable(MysqlConnection, DatabaseTable):
    table: QualifiedName | None = None
    """The table or view to read, as `table` or `database.table`."""
    tinyint_as_boolean: bool = True
    """Read `TINYINT(1)`, which is what MySQL makes of `BOOLEAN`, as `BOOLEAN`."""
    zero_dates_as_null: bool = False
    """Read `0000-00-00` as null. Otherwise its row is a bad record."""


class MysqlSink(MysqlConnection, DatabaseSink):
    table: QualifiedName
    """The table to write to, as `table` or `database.table`. It is created if it is missing."""


CONNECTORS = [
    Declaration(
        name="mysql",
        table=Role(MysqlTable, "A table or query in MySQL or MariaDB."),
        sink=Role(MysqlSink, "Add or update rows in a MySQL or MariaDB table, exactly once."),
        spec_rules=[key_rule("mysql")],
    )
]
