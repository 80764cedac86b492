"""What a connector declares, so that the engine and the operator need not know it by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Generic, NamedTuple, TypeVar

from tailrace.spec.cel import Schema
from tailrace.spec.fields import Model, matching

Host = Annotated[str, matching(r"[^\s@/]{1,253}", "must be a host's name or address alone.")]
RECORD_FORMATS = ("json", "csv", "text", "binary")


class Secret(NamedTuple):
    """A setting that a pod takes from a key of a Secret, and a laptop from a variable."""

    secret: str | None
    key: str
    required: bool = False
    """Whether it must be set even if the manifest names no Secret."""
    optional: bool = False
    """Whether a Secret that is named may lack the key."""


class ConnectorOptions(Model):
    misplaced_fields = ("format", "schema", "watermark")
    formats: ClassVar[tuple[str, ...]] = ()
    """The formats that it takes. A sink's default comes first."""
    variable_prefix: ClassVar[str] = ""

    def secrets(self) -> dict[str, Secret]:
        """By the part of the variable's name that follows the prefix."""
        return {}

    def location(self) -> str | None:
        """Its `path`, if it has one."""
        return None


class SourceOptions(ConnectorOptions):
    is_pushed: ClassVar[bool] = False
    """Whether a receiver takes in what a server sends, so that there is no end to run to."""
    has_fixed_columns: ClassVar[bool] = False
    is_table_format: ClassVar[bool] = False
    """Whether it is a table of Parquet files that keeps its own schema, as Delta Lake's do."""
    address_fields: ClassVar[set[str]] = set()
    """Those that say where the input is, and may change while the input stays the same."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        """Whether the columns can be found out, if the manifest gives none."""
        return False

    def finds_schema(self, format_name: str) -> bool:
        """The same, where that depends on the options."""
        return self.has_own_schema(format_name)

    def listening_port(self) -> int | None:
        return None

    def batch_only_option(self) -> str | None:
        """The name of an option that is set, and that continuous mode cannot honour."""
        return None

    def reads_from(self, sink: "SinkOptions") -> str | None:
        """The name of what the sink writes to, if this source would read it."""
        return None


class SinkOptions(ConnectorOptions):
    is_durable: ClassVar[bool] = True
    is_append_only: ClassVar[bool] = False
    takes_changes: ClassVar[bool] = False
    """Whether it can replace and delete rows by key, as the output mode `changes` needs."""
    is_table_format: ClassVar[bool] = False
    """Whether its folder is a table with a log, which takes `txnAppId` and is never cleared."""
    refused_save_modes: ClassVar[tuple[str, ...]] = ()
    """Of `DataFrame.write`."""
    refusal_in_pods: ClassVar[str] = ""
    """Why it cannot be used on Kubernetes, if so."""

    def check_mode(self, output_mode: str) -> None:
        """Raises ValueError if these options do not suit the mode."""

    def target(self) -> str | None:
        """The path, topic or table that it writes to, without the server's address."""
        return self.location()

    def key_columns(self) -> Sequence[str]:
        """The columns by which a row replaces another."""
        return ()

    def keeps_transaction_open(self) -> bool:
        """Whether it does so until the batch commits, so that an epoch must be short."""
        return False


Options = TypeVar("Options", bound=ConnectorOptions)


@dataclass(frozen=True)
class Role(Generic[Options]):
    """A connector as a source, a table or a sink."""

    options: type[Options]
    description: str
    """For the manifest reference, the CRD and editors."""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The engine finds its code in `tailrace.connectors.NAME`."""

    name: str
    """Its field in a manifest."""
    source: Role[SourceOptions] | None = None
    table: Role[SourceOptions] | None = None
    sink: Role[SinkOptions] | None = None
    spec_rules: Sequence[Schema] = ()
    """CRD rules that need the whole spec."""
