"""Files as a source, a table and a sink."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from tailrace.spec import cel
from tailrace.spec.connectors.formats import TYPED_FORMATS, Charset
from tailrace.spec.connectors.options import (
    RECORD_FORMATS,
    Declaration,
    Role,
    SinkOptions,
    SourceOptions,
)
from tailrace.spec.fields import Instant, Location, Model


class Files(SourceOptions):
    formats: ClassVar[tuple[str, ...]] = (*RECORD_FORMATS, *TYPED_FORMATS, "xml")
    address_fields = {"name_glob"}
    crd_fields = {"path": cel.PATH}
    crd_rules = cel.location("path")

    path: Location
    """A file, folder or glob: local, `s3://`, `abfss://`, `gs://` or `hdfs://`. Names that
    start with `_` or `.` are skipped."""
    name_glob: str | None = None
    """Read only files whose own name fits this glob, such as `*.json`. Spark's `pathGlobFilter`."""
    subfolders: bool = True
    """If false, the only folders that are entered are partitions, such as `day=2024-03-01`."""
    encoding: Charset = "utf-8"
    """The character set of JSON, CSV, XML or text, such as `ISO-8859-1` or `UTF-16`."""
    ignore_corrupt_files: bool = False
    """Warn and skip the rest of a damaged Parquet, ORC, Avro or compressed file."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return format_name in ("json", "csv", "xml", *TYPED_FORMATS)

    def location(self) -> str:
        return self.path


class FilesTable(Files):
    modified_after: Instant | None = None
    """Read only files that last changed after this time. Without an offset, it is in UTC."""
    modified_before: Instant | None = None
    """Read only files that last changed before this time."""


class FilesSource(Files):
    formats = (*Files.formats, "debezium")

    max_files_per_trigger: int | None = Field(default=None, ge=1)
    """The most files in one batch. Batches are capped by size with or without it."""
    latest_first: bool = False
    """Read the newest of the waiting files first."""
    fail_on_data_loss: bool = True
    """Stop if a file vanishes or changes after a batch has planned it. If false, its range is
    skipped and counted."""
    on_edit: Literal["fail", "ignore", "reread"] = "fail"
    """What to do when a file is changed within the part that was read: stop, go on without the
    change, or read the whole file again."""
    wait_for_newline: bool = True
    """If false, a last line of text or CSV that has no newline is read at once, as in Spark,
    provided that the file is known to be closed and has not grown. A bounded run still waits."""
    clean_source: Literal["delete", "archive"] | None = None
    """What to do with a file once all its rows are committed. By default, it stays."""
    archive_path: Location | None = None
    """The folder that `archive` moves files to, on the same disk or in the same bucket. Below it,
    each keeps its whole path."""

    @model_validator(mode="after")
    def _archive_has_a_path(self) -> Self:
        if (self.clean_source == "archive") != bool(self.archive_path):
            raise ValueError("cleanSource: archive and archivePath go together.")
        return self


class Folder(Model):
    crd_fields = {"path": cel.PATH}
    crd_rules = cel.location("path")

    path: Location
    """The folder to write to: local, `s3://`, `abfss://`, `gs://` or `hdfs://`."""


class FilesSink(SinkOptions, Folder):
    formats = ("parquet", "json", "csv", "text", "orc", "avro", "xml")
    is_append_only = True

    partition_by: list[str] = []
    """Columns that become folders, such as `day=2024-03-01`, and are left out of the files."""
    compression: (
        Literal["none", "gzip", "snappy", "zstd", "lz4", "zlib", "deflate", "bzip2", "xz"] | None
    ) = None
    """By default `snappy` for Parquet and Avro, `zstd` for ORC, and `none` for the others."""
    encoding: Charset = "utf-8"
    """The character set of JSON, CSV, XML or text."""

    def location(self) -> str:
        return self.path


CONNECTORS = [
    Declaration(
        name="files",
        source=Role(FilesSource, "Read files as they appear and grow."),
        table=Role(FilesTable, "The files to read when the query starts."),
        sink=Role(FilesSink, "Write files, exactly once. Needs append mode."),
    )
]
