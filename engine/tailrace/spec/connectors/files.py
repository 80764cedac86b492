"""Files as a source, a table and a sink."""

from typing import Literal

from pydantic import Field

from tailrace.spec import cel
from tailrace.spec.connectors.options import (
    RECORD_FORMATS,
    Declaration,
    Role,
    SinkOptions,
    SourceOptions,
)
from tailrace.spec.fields import Location, Model


class Files(SourceOptions):
    formats = (*RECORD_FORMATS, "parquet")
    address_fields = {"name_glob"}
    crd_fields = {"path": cel.PATH}
    crd_rules = cel.location("path")

    path: Location
    """A file, folder or glob: local, `s3://` or `hdfs://`. Names that start with
    `_` or `.` are skipped."""
    name_glob: str | None = None
    """Read only files whose own name fits this glob, such as `*.json`. Spark's `pathGlobFilter`."""
    subfolders: bool = True
    """If false, the only folders that are entered are partitions, such as `day=2024-03-01`."""

    @classmethod
    def has_own_schema(cls, format_name: str) -> bool:
        return format_name in ("json", "csv", "parquet")

    def location(self) -> str:
        return self.path


class FilesSource(Files):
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


class Folder(Model):
    crd_fields = {"path": cel.PATH}
    crd_rules = cel.location("path")

    path: Location
    """The folder to write to: local, `s3://` or `hdfs://`."""


class FilesSink(SinkOptions, Folder):
    formats = ("parquet", "json", "csv", "text")
    is_append_only = True

    partition_by: list[str] = []
    """Columns that become folders, such as `day=2024-03-01`, and are left out of the files."""
    compression: Literal["none", "gzip", "snappy", "zstd", "lz4"] | None = None
    """By default `snappy` for Parquet, and `none` for the other formats, which also take `gzip`."""

    def location(self) -> str:
        return self.path


CONNECTORS = [
    Declaration(
        name="files",
        source=Role(FilesSource, "Read files as they appear and grow."),
        table=Role(Files, "The files to read when the query starts."),
        sink=Role(FilesSink, "Write files, exactly once. Needs append mode."),
    )
]
