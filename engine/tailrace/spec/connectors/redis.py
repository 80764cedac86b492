"""Redis as a sink."""

from typing import Literal

from pydantic import Field

from tailrace.spec import cel
from tailrace.spec.connectors.options import Declaration, Host, Role, SinkOptions
from tailrace.spec.connectors.secured import SecuredServer
from tailrace.spec.fields import Period, TimeZone

_NEEDS_KEY = "redis needs a key in outputMode update, to know which hash to replace"


class RedisSink(SecuredServer, SinkOptions):
    variable_prefix = "REDIS"
    takes_changes = True
    crd_fields = cel.CREDENTIALS | {"host": {"maxLength": 253}}
    crd_rules = [cel.HOST_ALONE]

    host: Host
    """The server, or any node of a cluster."""
    port: int = Field(default=6379, ge=1, le=65535)
    """The server's port."""
    database: int = Field(default=0, ge=0)
    """The database's number."""
    table: str = Field(min_length=1, max_length=1024)
    """Each row becomes a hash named `TABLE:KEY`."""
    key: list[str] = Field(default=[], max_length=32)
    """The columns that make the `KEY`. Without them, each row gets an id of its own."""
    store_key: bool = True
    """Whether those columns are also fields of the hash."""
    merge: bool = False
    """Set a row's fields and keep the hash's others, instead of replacing the hash. A null then
    leaves the old value."""
    ttl: Period | None = None
    """How long a hash lasts after it was last written."""
    values: Literal["json", "java"] = "json"
    """How times and nested values are written: as in JSON, or as Spark's connector prints them."""
    time_zone: TimeZone = "UTC"
    """The zone in which timestamps are written."""

    def host_names(self) -> list[str]:
        return [self.host]

    def target(self) -> str:
        return self.table

    def key_columns(self) -> list[str]:
        return self.key

    def check_mode(self, output_mode: str) -> None:
        if output_mode == "update" and not self.key:
            raise ValueError(f"{_NEEDS_KEY}. Name the query's groups in key.")
        if output_mode == "changes" and self.merge:
            raise ValueError("outputMode changes replaces whole hashes. Remove merge.")


CONNECTORS = [
    Declaration(
        name="redis",
        sink=Role(RedisSink, "Write each row as a hash in Redis."),
        spec_rules=[
            cel.of_every_sink(
                "!has({0}.redis) || has({0}.redis.key)",
                unless="self.outputMode.lowerAscii() != 'update'",
                message=_NEEDS_KEY,
            )
        ],
    )
]
