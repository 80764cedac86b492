"""Where a query's rows and its bad records go."""

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from tailrace.spec.connected import HasConnector, TableName, with_connectors
from tailrace.spec.connectors.custom import Custom
from tailrace.spec.connectors.files import FilesSink, Folder
from tailrace.spec.connectors.formats import AvroOutput, CsvOutput, OrcOptions, XmlOutput
from tailrace.spec.connectors.kafka import KafkaSink
from tailrace.spec.connectors.options import SinkOptions
from tailrace.spec.connectors.trial import ConsoleSink, DashboardSink, MemorySink
from tailrace.spec.fields import Model
from tailrace.spec.inputs import Format, require_options_of

DEAD_LETTERS, LATE_ROWS = "dead_letters", "late_rows"


@with_connectors("sink")
class Sink(HasConnector[SinkOptions]):
    if TYPE_CHECKING:  # The connectors that the engine itself uses.
        console: ConsoleSink | None = None
        memory: MemorySink | None = None
        dashboard: DashboardSink | None = None
        files: FilesSink | None = None
        custom: Custom | None = None

    name: TableName | None = None
    """Tells the sinks of a query apart. By default, the connector's name."""
    format: Format | None = None
    """How files or messages are encoded. By default, files are `parquet`."""
    csv: CsvOutput = CsvOutput()
    """Options for `format: csv`."""
    xml: XmlOutput = XmlOutput()
    """Options for `format: xml`."""
    orc: OrcOptions = OrcOptions()
    """Options for `format: orc`."""
    avro: AvroOutput = AvroOutput()
    """Options for files with `format: avro`."""

    @property
    def label(self) -> str:
        return self.name or self.kind

    @property
    def format_name(self) -> str:
        return self.format or "".join(self.options.formats[:1])

    def check_mode(self, output_mode: str) -> None:
        """Raises ValueError if the sink cannot take the mode."""
        if self.options.is_append_only and output_mode != "append":
            raise ValueError(
                f"{self.kind} cannot take outputMode {output_mode}, because written rows never "
                "change. Use append, with a watermark and a window if the query aggregates."
            )
        if output_mode == "changes" and self.options.is_durable and not self.options.takes_changes:
            raise ValueError(
                f"{self.kind} cannot take outputMode changes, because it cannot delete rows. Use "
                "a database, a table format or Kafka."
            )
        self.options.check_mode(output_mode)

    @model_validator(mode="after")
    def _format_fits(self) -> Self:
        if self.options.is_durable:
            self._require_format(self.format)
            encoding = self.files.encoding if self.files else "utf-8"
            require_options_of(self, self.format_name, encoding, "xml", "orc", "avro")
            if self.avro != AvroOutput() and not self.files:
                raise ValueError("the avro options are only for files. Remove them.")
        return self


class DeadLetters(Model):
    files: Folder | None = None
    """Write them to this folder as JSON lines."""
    kafka: KafkaSink | None = None
    """Write each to this topic as it came, with its position and the reason in headers."""

    @property
    def sink(self) -> Sink:
        if self.files:
            return json_files(DEAD_LETTERS, self.files.path)
        return Sink.model_validate({"name": DEAD_LETTERS, "kafka": self.kafka})

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        self._exactly_one("files", "kafka")
        return self


def json_files(name: str, path: str) -> Sink:
    return Sink(name=name, files=FilesSink(path=path), format="json")
