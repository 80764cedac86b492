"""The streams and static tables that a query reads."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tailrace.spec.connected import HasConnector, TableName, with_connectors
from tailrace.spec.connectors.custom import Custom
from tailrace.spec.connectors.files import Files, FilesSource, FilesTable
from tailrace.spec.connectors.formats import (
    TYPED_FORMATS,
    AvroInput,
    CsvInput,
    DebeziumInput,
    JsonInput,
    OrcOptions,
    XmlInput,
)
from tailrace.spec.connectors.options import SourceOptions
from tailrace.spec.fields import Duration, Model, lower

MAX_SQL_CHARS = 1_000_000

Format = Annotated[
    Literal[
        "json", "csv", "text", "parquet", "orc", "avro", "xml", "binary", "protobuf", "debezium"
    ],
    BeforeValidator(lower),
]
BadRecordPolicy = Literal["deadLetter", "permissive", "drop", "fail"]


class Watermark(Model):
    column: str
    """The TIMESTAMP column that holds the event time. It may be a computed one."""
    delay: Duration
    """How far behind the newest event a row may be and still count."""
    idle_timeout: Duration | None = None
    """After this long with no input, the source stops holding back the other sources."""
    trust_future_times: bool = False
    """Let times ahead of the clock move the watermark at once, as Spark does. Meant for
    simulated data."""


class DropDuplicates(Model):
    columns: list[str] = []
    """The columns that tell rows apart. By default, all. With the watermark's column among them,
    a key is forgotten once the watermark passes it."""
    within_watermark: bool = False
    """Forget a key once the watermark is one delay past its first row, as Spark's
    `dropDuplicatesWithinWatermark` does. Copies of a row may then differ in their time."""


def require_options_of(spec: Model, format_name: str, encoding: str, *formats: str) -> None:
    """Raises ValueError if options are set that the format would ignore."""
    for name in formats:
        if name != format_name and (options := getattr(spec, name)) != type(options)():
            raise ValueError(f"has {name} options, so it needs format: {name}.")
    if encoding != "utf-8" and format_name in (*TYPED_FORMATS, "binary"):
        raise ValueError(f"the format {format_name} has no encoding. Remove files.encoding.")


class Input(HasConnector[SourceOptions]):
    name: TableName
    """The name that the SQL uses."""
    format: Format | None = None
    """How records are encoded. By default `json` if there is a schema, else `text`."""
    columns: str | None = Field(default=None, alias="schema", max_length=MAX_SQL_CHARS)
    """Columns in Spark's DDL, such as `id INT, tags ARRAY<STRING>`. Text has one column,
    `value`, and needs no schema. The schema can be inferred for files, for Kafka with a registry,
    and for a database's tables. A source's inferred schema is kept in the checkpoint."""
    csv: CsvInput = CsvInput()
    """Options for `format: csv`."""
    json_options: JsonInput = Field(default=JsonInput(), alias="json")
    """Options for `format: json`."""
    xml: XmlInput = XmlInput()
    """Options for `format: xml`."""
    orc: OrcOptions = OrcOptions()
    """Options for `format: orc`."""
    avro: AvroInput = AvroInput()
    """Options for files with `format: avro`."""
    timestamp_format: str | None = None
    """A Spark datetime pattern for timestamps in JSON, CSV or XML, such as `dd/MM/yyyy HH:mm`."""
    date_format: str | None = None
    """A Spark datetime pattern for dates in JSON, CSV or XML."""

    @property
    def format_name(self) -> str:
        if self.options.is_table_format:
            return "parquet"
        """Debezium's events are found in files and messages as any JSON is."""
        if self.format == "debezium":
            return "json"
        return self.format or ("json" if self.columns else "text")

    @property
    def encoding(self) -> str:
        return self.options.encoding if isinstance(self.options, Files) else "utf-8"

    @property
    def finds_schema(self) -> bool:
        """Whether the connector is asked for the columns."""
        return not self.columns and self.options.finds_schema(self.format_name)

    @model_validator(mode="after")
    def _options_fit_format(self) -> Self:
        self._require_format(self.format)
        if self.format == "debezium" and not (self.columns and getattr(self, "primary_key", None)):
            raise ValueError("format debezium is for a source with a schema and a primaryKey.")
        if not (self.format_name in ("text", "binary") or self.columns or self.finds_schema):
            raise ValueError(f"format {self.format} needs a schema, such as 'id INT, name STRING'.")
        require_options_of(self, self.format_name, self.encoding, "csv", "xml", "orc", "avro")
        if self.avro.text and self.kind != "files":
            raise ValueError("avro.schema is only for files. Remove it.")
        return self


@with_connectors("source")
class Source(Input):
    if TYPE_CHECKING:  # The connectors that the engine itself uses.
        files: FilesSource | None = None
        custom: Custom | None = None

    computed: dict[str, str] = {}
    """Extra columns, each a SQL expression over the others. On Kubernetes, which sorts a mapping,
    `*` gives them in alphabetical order."""
    debezium: DebeziumInput = DebeziumInput()
    """Options for `format: debezium`."""
    primary_key: list[str] = Field(default=[], max_length=32)
    """For `outputMode: changes`: a row replaces the one before it with the same values in these
    columns. A tombstone deletes its key, and so does a row whose column `__deleted` is true."""
    watermark: Watermark | None = None
    """Declares the event time, which lets windows close."""
    drop_duplicates: DropDuplicates | None = None
    """Keep only the first row with each key, before the SQL sees them."""
    on_bad_record: BadRecordPolicy = "deadLetter"
    """What to do with a record that does not fit the schema: set it aside as a dead letter,
    keep it with null fields as Spark does, drop it, or stop. All are counted."""

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.options.has_fixed_columns and self.columns:
            raise ValueError(f"a {self.kind} source has fixed columns. Remove its schema.")
        require_options_of(self, self.format or "", "utf-8", "debezium")
        if self.format == "debezium" and self.on_bad_record == "permissive":
            raise ValueError("a damaged change cannot be applied in part. Remove onBadRecord.")
        if self.primary_key and self.drop_duplicates:
            raise ValueError(
                "with a primaryKey, a repeated row changes nothing. Remove dropDuplicates."
            )
        if self.drop_duplicates and self.drop_duplicates.within_watermark and not self.watermark:
            raise ValueError("dropDuplicates.withinWatermark needs a watermark. Add one.")
        return self


class Lookup(Model):
    cache_rows: int = Field(default=100_000, ge=0, le=10_000_000)
    """How many rows each executor keeps, up to 64 MiB."""
    cache_for: Duration = "1m"
    """How long it may use a row, or the lack of one, before it asks again."""


@with_connectors("table")
class Table(Input):
    if TYPE_CHECKING:
        files: FilesTable | None = None
        custom: Custom | None = None

    refresh_interval: Duration | None = None
    """Look at the table this often, and read it again if it has changed. Later batches use the
    new rows. With `0s`, each batch sees the table as it is then."""
    lookup: Lookup | None = None
    """Ask the database for the rows that each batch needs, instead of holding the whole table."""
    finds_new_files: bool = True
    """If false, a refresh looks only at the files that were there at the start, as Spark does."""
    on_bad_record: Literal["fail", "permissive", "drop"] = "fail"
    """Stop at a record that does not fit the schema, keep it with null fields, or drop it."""
