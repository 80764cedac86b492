"""Reading the rows of a table's data files."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import BinaryIO, Self, cast

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import columns
from tailrace.connectors.delta.deletion_vectors import Positions, deleted_rows
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.datatypes import Field
from tailrace.errors import QueryError
from tailrace.formats.decoding import Request, reading_as
from tailrace.formats.parquet import open_parquet, read_group
from tailrace.formats.parquet.calendar import CalendarRebase
from tailrace.formats.parquet.columns import conformed, find, paths_in
from tailrace.formats.parquet.footer import Footer
from tailrace.formats.parquet.int96 import Int96Repair
from tailrace.storage.file_reader import Prefetcher, PrefetchRequest, StoredFile

_ONE_REQUEST_BYTES = 8 << 20


class MissingFile(QueryError):
    is_about_records = False

    def __init__(self, folder: TableFolder, path: str) -> None:
        super().__init__(
            f"[DELTA_FILE_NOT_FOUND] The Delta table at {folder.url} lacks its file {path}. VACUUM "
            "removes the files of old versions. Restore it, or read a newer version; a stream "
            "needs a new checkpoint for that."
        )


@dataclass(frozen=True)
class FileScan:
    """Reads some columns under one version's schema. It can be pickled."""

    folder: TableFolder
    request: Request
    struct: Json
    partition_by: list[str]
    mode: str

    @classmethod
    def of(cls, snapshot: Snapshot, fields: Sequence[Field] | Request) -> Self:
        request = fields if isinstance(fields, Request) else Request(fields=tuple(fields))
        mode = columns.mapping_mode(snapshot)
        return cls(snapshot.folder, request, snapshot.struct, snapshot.partition_by, mode)

    def read(
        self,
        file: Json,
        span: Sequence[int] | None = None,
        *,
        only: Positions | None = None,
        constants: Mapping[str, pa.Scalar] = {},
        content: bytes | None = None,
    ) -> Iterator[pa.Table]:
        """The live rows of the file that an action names, a few megabytes at a time.

        `span` limits them to the row groups that begin in a range of the file's bytes. `only` has
        the positions of the rows to read instead of the live ones. `constants` fill columns.
        """
        is_listed = only is not None
        listed = self.deleted_rows(file.get("deletionVector")) if only is None else only
        constants = {**self._partition_values(file), **constants}
        try:
            opened = self._open(file) if content is None else io.BytesIO(content)
            for first, count, stored in self._stored_rows(opened, file["path"], span, constants):
                values = [
                    pa.repeat(constants[f.name], count)
                    if f.name in constants
                    else dt.relabel(next(stored), f.type.arrow())
                    for f in self.request.fields
                ]
                rows = self.request.table(values, count)
                low, high = listed.searchsorted([first, first + count])
                if is_listed or low < high:
                    keep = np.full(count, not is_listed)
                    keep[listed[low:high] - first] = is_listed
                    rows = rows.filter(keep)
                if len(rows):
                    yield rows
        except FileNotFoundError:
            raise MissingFile(self.folder, file["path"]) from None

    def contents(self, files: Sequence[Json]) -> Iterator[bytes | None]:
        """Each file's `content` for `read`, or None. A remote store gets many requests at once."""
        if not self.folder.store.is_remote or len(files) < 2:
            yield from [None] * len(files)
            return

        def fetch(file: Json) -> bytes | None:
            store, key = self.folder.locate(file["path"])
            with suppress(FileNotFoundError):
                return store.get(key) if _is_small(file) else None
            return None

        requests = (
            PrefetchRequest((n, 0), partial(fetch, file), file["size"] * _is_small(file))
            for n, file in enumerate(files)
        )
        with closing(Prefetcher(requests)) as ahead:
            yield from (ahead.result((n, 0)) for n in range(len(files)))

    def deleted_rows(self, vector: Json | None) -> Positions:
        try:
            return deleted_rows(self.folder, vector)
        except FileNotFoundError as error:
            raise MissingFile(self.folder, str(error)) from None

    @cached_property
    def _partition_fields(self) -> list[tuple[Field, str]]:
        names = {name.lower() for name in self.partition_by}
        wanted = [field for field in self.request.fields if field.name.lower() in names]
        found = [(each, columns.field_named(self.struct, each.name)) for each in wanted]
        return [(each, columns.physical_name(own, self.mode).lower()) for each, own in found if own]

    def _partition_values(self, file: Json) -> dict[str, pa.Scalar]:
        texts = {name.lower(): text for name, text in (file.get("partitionValues") or {}).items()}
        if self._partition_fields and not texts:  # An old writer's `remove` may lack them.
            raise QueryError(f"The log of {self.folder} has no partition for {file['path']}.")
        return {
            field.name: columns.partition_value(texts.get(name), field, self.request.zone)
            for field, name in self._partition_fields
        }

    def _open(self, file: Json) -> BinaryIO:
        store, key = self.folder.locate(file["path"])
        if _is_small(file):
            return io.BytesIO(store.get(key))
        return cast(BinaryIO, StoredFile(store, key, file["size"]))

    def _stored_rows(
        self,
        file: BinaryIO,
        path: str,
        span: Sequence[int] | None,
        constants: Mapping[str, pa.Scalar],
    ) -> Iterator[tuple[int, int, Iterator[pa.ChunkedArray]]]:
        """For each batch, its first row's position, its length and its stored columns."""
        name = f"{self.folder.url}/{path}"
        with reading_as("Parquet", name):
            reader = open_parquet(file)
            schema, footer = reader.schema_arrow, Footer(reader.metadata, size := file.seek(0, 2))
            request = self._as_stored(schema, constants)
            found = [find(schema.names, field.name) for field in request.fields]
            wanted = [(n, f.type) for n, f in zip(found, request.fields, strict=True) if n]
            paths = [path for each in wanted for path in paths_in(schema, *each)]
            sizes = footer.decoded_sizes({column.lower() for column, _ in wanted})
            every_row = range(footer.first_rows[-1])
            starts = range(*(footer.row_at(min(at, size)) for at in span)) if span else every_row
            int96 = Int96Repair(file, footer, every_row)
            calendar = CalendarRebase.of(reader.metadata.metadata or {}, request.zone, int96)
            for group, first in enumerate(footer.first_rows[:-1]):
                if first in starts and (count := footer.groups[group].num_rows):
                    for batch in read_group(reader, group, paths, sizes[group] / count):
                        rows = conformed(batch, found, request, calendar, name)
                        yield first, len(batch), iter(rows.columns)
                        first += len(batch)

    def _as_stored(self, schema: pa.Schema, constants: Mapping[str, pa.Scalar]) -> Request:
        wanted = dt.struct_of(f for f in self.request.fields if f.name not in constants)
        if self.mode != "none":
            in_file = pa.struct(schema) if self.mode == "id" else None
            wanted = columns.stored_type(wanted, self.struct, self.mode, in_file)
        if wanted.fields == self.request.fields:
            return self.request
        return replace(self.request, fields=wanted.fields)


def _is_small(file: Json) -> bool:
    return bool(file["size"] <= _ONE_REQUEST_BYTES)
