"""Apache Iceberg as a source, a static table and a sink."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tailrace.spec import cel
from tailrace.spec.connectors.options import (
    ConnectorOptions,
    Declaration,
    Role,
    Secret,
    SinkOptions,
    SourceOptions,
)
from tailrace.spec.connectors.relational import Text
from tailrace.spec.fields import Instant, Location, Model, ObjectName, lower, matching, no_password
from tailrace.spec.paths import plain_path

SECRET_KEYS = {
    "TOKEN": "token",
    "CREDENTIAL": "credential",
    "USER": "username",
    "PASSWORD": "password",
    "HEADERS": "headers",
    "CA_CERT": "ca.crt",
    "ACCESS_KEY_ID": "AWS_ACCESS_KEY_ID",
    "SECRET_ACCESS_KEY": "AWS_SECRET_ACCESS_KEY",
    "SESSION_TOKEN": "AWS_SESSION_TOKEN",
}
SECRET_PROPERTY = re.compile(r"(?i)(password|credential|token|secret[\w-]*|authorization|key-id)$")
_UNHONOURED_PROPERTY = re.compile(
    r"client\.(assume-role|credentials-provider|factory)|s3\.(sse|acl|access-(points|grants)|"
    r"write\.(tags|storage-class))|encryption\.|glue\.lakeformation|(adls|gcs|oss)\.|lock[.-]|ref$"
)
_URIS = {
    "rest": (r"https?://[^\s?]+", "start with http:// or https://, and have no ? part"),
    "jdbc": (
        r"jdbc:(sqlite:|(postgresql|mysql|mariadb)://[^@]+/)[^\0]+",
        "be jdbc:postgresql://host/database, jdbc:mysql://host/database or jdbc:sqlite:file",
    ),
}
_PART = r"`(?:[^`]|``)+`|[^.`]+"
_DOTTED = rf"({_PART})(\.({_PART}))*"


def name_parts(table: str) -> tuple[str, ...]:
    return tuple(
        part[1:-1].replace("``", "`") if part[0] == "`" else part.strip()
        for part in re.findall(_PART, table)
    )


def _unless(test: str, rules: list[cel.Schema]) -> list[cel.Schema]:
    return [each | {"rule": f"{test} || {each['rule']}"} for each in rules]


class IcebergCatalog(Model):
    crd_fields = cel.CREDENTIALS | {"uri": cel.PATH, "warehouse": cel.PATH}
    crd_rules = [
        *_unless("!has(self.warehouse) || self.type == 'rest'", cel.location("warehouse")),
        cel.rule(
            "!has(self.uri) || !self.uri.matches('://[^/]*@|(?i)password=')",
            "must not hold a user name or password. Use credentialsSecret",
            "uri",
        ),
    ]

    type: Annotated[Literal["rest", "jdbc", "glue", "hadoop"], BeforeValidator(lower)]
    """A REST catalog, one in a SQL database, AWS Glue, or plain folders."""
    uri: str | None = None
    """The REST catalog's URL, or the database's JDBC URL."""
    warehouse: str | None = None
    """The folder for new tables. A REST catalog may take a name instead, or need none."""
    name: str = "default"
    """For `jdbc`, the catalog's name in the database. Spark uses the name in its settings."""
    credentials_secret: ObjectName | None = None
    """A Secret with any of the keys `token`, `credential`, `username`, `password`, `headers`,
    `ca.crt` and the AWS keys. `tailrace run` takes `ICEBERG_TOKEN` and the like instead."""
    properties: dict[str, Text] = {}
    """More of Iceberg's catalog properties, such as `scope`, `oauth2-server-uri` or `glue.id`."""

    @model_validator(mode="after")
    def _fits_type(self) -> Self:
        if re.search(r"(?i)://[^/]*@|password=", self.uri or ""):
            raise ValueError("uri must not hold a user name or password. Use credentialsSecret.")
        if (form := _URIS.get(self.type)) and not re.fullmatch(form[0], self.uri or ""):
            raise ValueError(f"a {self.type} catalog needs a uri, which must {form[1]}.")
        if self.type in ("hadoop", "jdbc") and not self.warehouse:
            raise ValueError(f"a {self.type} catalog needs a warehouse, the folder for its tables.")
        if self.warehouse and self.type != "rest":
            plain_path(no_password(self.warehouse) or "")
        for name, value in self.properties.items():
            if SECRET_PROPERTY.search(name):
                raise ValueError(f"the property {name} is a secret. Use credentialsSecret.")
            if _UNHONOURED_PROPERTY.match(name) and value.lower() not in ("false", "none", "main"):
                raise ValueError(f"the catalog property {name} is not supported. Remove it.")
        return self


class IcebergOptions(ConnectorOptions):
    variable_prefix = "ICEBERG"
    crd_fields = {"path": cel.PATH}
    crd_rules = [
        cel.one_field("table", "path"),
        cel.rule("has(self.table) == has(self.catalog)", "table and catalog go together"),
        *_unless("!has(self.path)", cel.location("path")),
    ]

    table: Annotated[str | None, matching(_DOTTED, "must be a name such as db.events.")] = None
    """The table's name in the catalog, after its namespace, as in `db.events`."""
    catalog: IcebergCatalog | None = None
    """The catalog that has `table`."""
    path: Location | None = None
    """In place of `table` and `catalog`, the folder of a Hadoop table."""

    @model_validator(mode="after")
    def _one_table(self) -> Self:
        self._exactly_one("table", "path")
        if bool(self.table) != bool(self.catalog):
            raise ValueError("table and catalog go together. For a table by its folder, use path.")
        return self

    def secrets(self) -> dict[str, Secret]:
        secret = self.catalog.credentials_secret if self.catalog else None
        return {name: Secret(secret, key, optional=True) for name, key in SECRET_KEYS.items()}

    def location(self) -> str | None:
        return self.path


class IcebergInput(IcebergOptions, SourceOptions):
    is_table_format = True

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return True


class IcebergSource(IcebergInput):
    address_fields = {"catalog"}

    branch: str = "main"
    """The branch to follow."""
    starting_timestamp: Instant | None = None
    """A new query begins with the first snapshot from this time on, such as
    `2026-01-31T09:00:00Z`. By default it begins with the oldest."""
    reads_expired_rows: bool = True
    """If the table's first snapshots have expired, a new query still begins with their rows.
    Spark's does not."""
    skip_overwrite_snapshots: bool = False
    """Pass over snapshots that update or replace rows. By default such a one stops the query."""
    skip_delete_snapshots: bool = False
    """Pass over snapshots that only delete rows. By default such a one stops the query."""
    max_files_per_trigger: int | None = Field(default=None, ge=1)
    """The most data files in a batch."""
    max_rows_per_trigger: int | None = Field(default=None, ge=1)
    """A batch ends with the file that reaches this many rows."""


class IcebergTable(IcebergInput):
    version_as_of: Text | None = None
    """A snapshot's id, a branch or a tag. By default, the newest snapshot."""
    timestamp_as_of: Instant | None = None
    """Read the table as it was then, such as `2026-01-31T09:00:00Z`."""
    start_snapshot_id: int | None = None
    """Read only the rows that were appended after this snapshot."""

    @model_validator(mode="after")
    def _one_version(self) -> Self:
        if self.version_as_of and self.timestamp_as_of:
            raise ValueError("takes versionAsOf or timestampAsOf, but not both.")
        return self


class IcebergSink(IcebergOptions, SinkOptions):
    takes_changes = True

    partition_by: list[str] = []
    """For a new table: columns, or transforms such as `days(at)` and `bucket(16, id)`. A table
    that exists keeps its own partitioning."""
    table_properties: dict[str, Text] = {}
    """For a new table, such as `format-version` or `write.parquet.compression-codec`."""
    key: list[str] = Field(default=[], max_length=32)
    """Columns that identify a row. A row with a key that the table has replaces the old one.
    Update mode needs it."""
    overwrite_partitions: bool = False
    """In complete mode, replace only the partitions that a batch has rows for."""
    merge_schema: bool = False
    """Add the query's new columns to the table, and widen its types, in place of refusing."""
    snapshot_properties: dict[str, str] = {}
    """Added to the summary of each snapshot."""
    compact: bool = True
    """Merge the small files that Tailrace has written, in the background."""

    def target(self) -> str | None:
        return self.table or self.path

    def key_columns(self) -> list[str]:
        return self.key

    def check_mode(self, output_mode: str) -> None:
        if output_mode == "update" and not self.key:
            raise ValueError(
                "iceberg needs a key in outputMode update, to know which row to replace. Set key "
                "to the columns that the query groups by."
            )


CONNECTORS = [
    Declaration(
        name="iceberg",
        source=Role(IcebergSource, "The rows that are appended to an Iceberg table."),
        table=Role(IcebergTable, "An Iceberg table."),
        sink=Role(IcebergSink, "Add, update or replace rows in an Iceberg table, exactly once."),
        spec_rules=[
            cel.of_every_sink(
                "!has({0}.iceberg) || has({0}.iceberg.key)",
                unless="self.outputMode.lowerAscii() != 'update'",
                message="iceberg needs a key in outputMode update, to know which row to replace",
            )
        ],
    )
]
