"""Cassandra as a sink."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tailrace.spec.connectors.options import Declaration, Host, Role, SinkOptions
from tailrace.spec.connectors.secured import SecuredServer
from tailrace.spec.fields import TimeZone, matching

Name = Annotated[str, matching(r"(?a)\w{1,222}", "must be letters, digits and _, with no quotes.")]
Consistency = Literal[
    "ANY", "ONE", "TWO", "THREE", "QUORUM", "ALL", "LOCAL_ONE", "LOCAL_QUORUM", "EACH_QUORUM"
]
MAX_TTL_S = 630_720_000


class CassandraSink(SecuredServer, SinkOptions):
    variable_prefix = "CASSANDRA"
    takes_changes = True

    hosts: list[Host] = Field(min_length=1, max_length=64)
    """Some of the cluster's nodes, by name or address. They tell of the others."""
    port: int = Field(default=9042, ge=1, le=65535)
    """The nodes' port for CQL."""
    datacenter: str | None = None
    """The datacenter whose nodes get the requests. By default, that of the hosts."""
    keyspace: Name
    """The keyspace. Letter case counts."""
    table: Name
    """The table, which must exist. The query must give all columns of its primary key."""
    consistency: Consistency = "LOCAL_QUORUM"
    """How many replicas must take each write."""
    ignore_nulls: bool = False
    """A null leaves the stored value as it is, and writes no tombstone."""
    if_not_exists: bool = False
    """Keep the first row of each key. Each write is then a lightweight transaction, and slow."""
    ttl: int | None = Field(default=None, ge=0, le=MAX_TTL_S)
    """Seconds after which a row expires. By default, as the table says."""
    ttl_column: str | None = None
    """A column that gives each row's `ttl`."""
    write_time: int | None = Field(default=None, gt=0, lt=2**63)
    """The timestamp of all writes, in microseconds. By default, that of the row's commit."""
    write_time_column: str | None = None
    """A column that gives each row's `writeTime`."""
    confirm_truncate: bool = False
    """Allows complete mode, which truncates the table before each batch."""
    time_zone: TimeZone = "UTC"
    """The zone of conversions between times, dates and text."""

    def host_names(self) -> list[str]:
        return self.hosts

    def target(self) -> str:
        return f"{self.keyspace}.{self.table}"

    @property
    def sets_write_time(self) -> bool:
        return bool(self.write_time or self.write_time_column)

    def check_mode(self, output_mode: str) -> None:
        if output_mode == "complete" and not self.confirm_truncate:
            raise ValueError(
                "cassandra would truncate its table in outputMode complete. Use update, which "
                "replaces rows by key, or set confirmTruncate."
            )
        if output_mode == "changes" and (self.if_not_exists or self.ignore_nulls):
            raise ValueError(
                "ifNotExists and ignoreNulls would keep old values in outputMode changes. Remove "
                "them."
            )

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.ttl is not None and self.ttl_column:
            raise ValueError("takes ttl or ttlColumn, but not both.")
        if sum(map(bool, (self.write_time, self.write_time_column, self.if_not_exists))) > 1:
            raise ValueError("takes only one of writeTime, writeTimeColumn and ifNotExists.")
        return self


CONNECTORS = [
    Declaration(
        name="cassandra",
        sink=Role(CassandraSink, "Write rows to a Cassandra table, by its primary key."),
    )
]
