"""The options that the SQL databases share."""

import re
from datetime import datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tailrace.spec import cel
from tailrace.spec.connectors.options import Host, Secret, SinkOptions, SourceOptions
from tailrace.spec.connectors.secured import SecuredServer, ServerTls
from tailrace.spec.fields import Model, ObjectName, TimeZone, matching

Sql = Annotated[str, matching(r"[^\0]+", "must be SQL.")]
Text = Annotated[str, BeforeValidator(str)]


class DatabaseTls(ServerTls):
    mode: Literal["allow", "prefer", "require", "verify-ca", "verify-full"] = "verify-full"
    """As libpq's `sslmode`. Only `verify-full` makes sure that the server is the one named."""


class DatabaseConnection(SecuredServer):
    crd_fields: ClassVar[dict[str, cel.Schema]] = cel.CREDENTIALS | cel.HOST
    crd_rules = [cel.HOST_ALONE]

    host: Host
    """The server's name or address."""
    port: int
    database: str | None
    credentials_secret: ObjectName | None = None
    """The Secret with the keys `username` and `password`. `tailrace run` takes `POSTGRES_USER`
    and `POSTGRES_PASSWORD` instead, or `MYSQL_USER` and `MYSQL_PASSWORD`."""
    tls: DatabaseTls | None = None
    """By default TLS is on, and the server's certificate is verified, unless the host is this
    machine's loopback."""
    settings: dict[str, Text] = {}
    """The server's settings to change for each session, by name."""

    def host_names(self) -> list[str]:
        return [self.host]

    @property
    def ssl_mode(self) -> str:
        if not self.uses_tls:
            return "disable" if self.tls else "allow"
        tls = self.tls or DatabaseTls()
        return tls.mode if tls.verify_host else tls.mode.replace("full", "ca")

    def secrets(self) -> dict[str, Secret]:
        return super().secrets() | {
            "USER": Secret(self.credentials_secret, "username", required=True),
            "PASSWORD": Secret(self.credentials_secret, "password", optional=True),
        }


class Partitions(Model):
    column: str
    """A column of numbers, dates or times. It should have an index."""
    lower_bound: Text
    """About its least value. Rows beyond the bounds are read too."""
    upper_bound: Text
    """About its greatest value."""
    count: int = Field(ge=1, le=100_000)
    """How many ranges to read, each over a connection of its own."""

    def boundaries(self) -> list[int] | list[datetime]:
        """The values at which one range ends and the next begins."""
        bounds, steps = (self.lower_bound, self.upper_bound), range(1, self.count)
        if all(re.fullmatch(r"[+-]?[0-9]{1,38}", bound) for bound in bounds):
            low, high = map(int, bounds)
            return sorted({low + (high - low) * n // self.count for n in steps})
        first, last = (datetime.fromisoformat(bound).replace(tzinfo=None) for bound in bounds)
        return sorted({first + (last - first) / self.count * n for n in steps})

    @model_validator(mode="after")
    def _bounds_are_alike(self) -> Self:
        try:
            self.boundaries()
        except ValueError:
            raise ValueError(
                "lowerBound and upperBound must both be whole numbers, or times such as "
                "2024-03-01 or 2024-03-01 12:00:00."
            ) from None
        return self


class DatabaseTable(DatabaseConnection, SourceOptions):
    crd_rules = [cel.HOST_ALONE, cel.one_field("table", "query")]

    table: str | None = None
    query: Annotated[str, matching(r"[^\0]+", "must be a SELECT statement.")] | None = None
    """A SELECT in the server's own SQL, in place of `table`. It runs read-only."""
    init_statement: Sql | None = None
    """SQL to run on each connection before it reads."""
    partitions: Partitions | None = None
    """Read a large table as ranges of a column, in parallel. Each has a snapshot of its own."""
    convert: bool = False
    """Give all columns the types and values that Spark's JDBC source gives, even if that rounds
    or pads them."""
    column_types: str | None = None
    """Spark types for some of the columns, such as `id BIGINT`, if there is no `schema`."""
    time_zone: TimeZone | None = None
    """The zone of times that are stored without one. By default, `spec.timeZone`."""
    prefer_timestamp_ntz: bool = False
    """Read times that are stored without a zone as `TIMESTAMP_NTZ`."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return True

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        self._exactly_one("table", "query")
        return self


class DatabaseSink(DatabaseConnection, SinkOptions):
    takes_changes = True

    table: str
    key: list[str] = Field(default=[], max_length=32)
    """Columns that identify a row. A row with a key that the table has replaces the old one.
    Update mode needs it."""
    convert: bool = False
    """Let the server convert and round values for an existing table, as Spark's JDBC sink does."""
    time_zone: TimeZone = "UTC"
    """With `convert`, the zone of times that are stored without one."""
    column_types: str | None = None
    """Spark types for some columns of a new table, such as `name VARCHAR(64), n BIGINT`."""
    table_options: Sql | None = None
    """The server's own SQL for the end of a new table's CREATE TABLE statement."""
    table_comment: str | None = None
    """The comment on a new table."""

    def target(self) -> str:
        return self.table

    def key_columns(self) -> list[str]:
        return self.key

    def check_mode(self, output_mode: str) -> None:
        if output_mode == "update" and not self.key:
            raise ValueError(
                f"{_needs_key(self.variable_prefix.lower())}. Set key to the columns that the "
                "query groups by."
            )


def key_rule(connector: str) -> cel.Schema:
    return cel.of_every_sink(
        f"!has({{0}}.{connector}) || has({{0}}.{connector}.key)",
        unless="self.outputMode.lowerAscii() != 'update'",
        message=_needs_key(connector),
    )


def _needs_key(connector: str) -> str:
    return f"{connector} needs a key in outputMode update, to know which row to replace"
