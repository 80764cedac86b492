"""PostgreSQL as a source of changes, a static table and a sink."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from tailrace.spec.connectors.options import Declaration, Role, SourceOptions
from tailrace.spec.connectors.relational import (
    DatabaseConnection,
    DatabaseSink,
    DatabaseTable,
    key_rule,
)
from tailrace.spec.fields import TimeZone, matching

MAX_NAME_BYTES = 63
_NAME = r'"(?:[^"\0]|"")+"|[^".\0]+'


def name_parts(table: str) -> list[str]:
    """The schema, if there is one, and the table. As in SQL, only quotes keep capitals."""
    return [
        part[1:-1].replace('""', '"')
        if part[0] == '"'
        else part.encode().lower().decode().strip()  # PostgreSQL folds only ASCII.
        for part in re.findall(_NAME, table)
    ]


def _table_name(table: str) -> str:
    if not re.fullmatch(rf"({_NAME})(\.({_NAME}))?", table):
        raise ValueError('must be table or schema.table, with "double quotes" around odd names.')
    if not all(0 < len(part.encode()) <= MAX_NAME_BYTES for part in name_parts(table)):
        raise ValueError(f"must have names of 1 to {MAX_NAME_BYTES} bytes, as PostgreSQL does.")
    return table


QualifiedName = Annotated[str, AfterValidator(_table_name)]


class PostgresConnection(DatabaseConnection):
    variable_prefix = "POSTGRES"

    port: int = Field(default=5432, ge=1, le=65535)
    """The server's port."""
    database: Annotated[str, matching(r"[^\0]{1,63}", "must be the name of a database.")]
    """The database to connect to."""


class PostgresSource(PostgresConnection, SourceOptions):
    address_fields = {"host", "port", "database"}

    table: QualifiedName
    """The table to follow, as `table` or `schema.table`. The source needs its `primaryKey`."""
    publication: Annotated[str, matching(r"[^\0]{1,63}", "must be a name.")] | None = None
    """One that has the table. By default the query creates its own, as only an owner may."""
    time_zone: TimeZone | None = None
    """The zone of times that are stored without one. By default, `spec.timeZone`."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return True


class PostgresTable(PostgresConnection, DatabaseTable):
    table: QualifiedName | None = None
    """The table or view to read, as `table` or `schema.table`."""


class PostgresSink(PostgresConnection, DatabaseSink):
    table: QualifiedName
    """The table to write to, as `table` or `schema.table`. It is created if it is missing."""


CONNECTORS = [
    Declaration(
        name="postgres",
        source=Role(PostgresSource, "A PostgreSQL table's rows, and then its changes."),
        table=Role(PostgresTable, "A table or query in PostgreSQL."),
        sink=Role(PostgresSink, "Add or update rows in a PostgreSQL table, exactly once."),
        spec_rules=[key_rule("postgres")],
    )
]
