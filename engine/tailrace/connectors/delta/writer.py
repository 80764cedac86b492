"""Writes one executor's Parquet files. Readers ignore them until the log names them."""

import time
import uuid
from collections.abc import Callable
from functools import cached_property
from urllib.parse import quote

import pyarrow as pa

from tailrace.checkpoint.records import Json, Part
from tailrace.connectors.delta.layout import TableLayout
from tailrace.connectors.delta.schema import arrow_field, stored_name
from tailrace.connectors.delta.statistics import statistics
from tailrace.connectors.row_buffer import RowBuffer, partitioned
from tailrace.datatypes import relabel, utf8
from tailrace.errors import BadInput
from tailrace.formats import time_formatter, writers
from tailrace.storage import Store

_FILE_BYTES = 64 << 20
_FOLDER_CHARS = 120


class FileWriter:
    def __init__(self, store: Store, read_layout: Callable[[], TableLayout], batch: int) -> None:
        self._store, self._read_layout, self._batch = store, read_layout, batch
        self._buffer = RowBuffer(_FILE_BYTES, self._store_files)
        self._adds: list[Json] = []

    @cached_property
    def _layout(self) -> TableLayout:
        return self._read_layout()

    def write(self, rows: pa.Table) -> None:
        try:
            fitted = self._layout.fitted(rows)
        except BadInput as error:
            raise BadInput(
                f"The Delta table at {self._store.url} {error} The batch was not committed. Filter "
                "out or fix such rows in the query, and run again."
            ) from None
        self._names = rows.column_names
        self._buffer.add(fitted)

    def finish(self) -> list[Part]:
        self._buffer.flush()
        if not self._adds:
            return []
        fingerprint = self._layout.fingerprint(self._names)
        return [Part(value={"adds": self._adds, "columns": self._names, "layout": fingerprint})]

    def _store_files(self, rows: pa.Table) -> None:
        layout = self._layout
        stored = [arrow_field(f, stored=layout.is_mapped) for f in layout.fields(rows.column_names)]
        names = {f["name"]: stored_name(f) for f in layout.fields(layout.partition_by)}
        columns = [relabel(c, f.type) for c, f in zip(rows.columns, stored, strict=True)]
        rows = pa.Table.from_arrays(columns, schema=pa.schema(stored))
        keys = [names[name] if layout.is_mapped else name for name in layout.partition_by]
        for group in partitioned(rows, rows.select(keys).columns):
            self._add(group.drop_columns(keys), {k: _partition_text(group[k][0]) for k in keys})

    def _add(self, rows: pa.Table, partition: dict[str, str | None]) -> None:
        # Readers take the values from the log, so a folder's name may be cut short.
        folders = "".join(
            f"{_folder_text(name)}={_folder_text(text or '__HIVE_DEFAULT_PARTITION__')}/"
            for name, text in partition.items()
        )
        key = f"{folders}part-{self._batch:010}-{uuid.uuid4()}.snappy.parquet"
        self._store.put(key, data := writers.parquet(rows, "snappy", store_schema=False))
        indexed = int(self._layout.settings.get("delta.dataSkippingNumIndexedCols", 32))
        wants_all = indexed < 0 or "clustering" in self._layout.features
        self._adds.append(
            {
                "path": quote(key, safe="/="),
                "partitionValues": partition,
                "size": len(data),
                "modificationTime": int(time.time() * 1000),
                "dataChange": True,
                "stats": statistics(rows, None if wants_all else indexed),
            }
        )


def _partition_text(value: pa.Scalar) -> str | None:
    if not value.is_valid:
        return None
    if pa.types.is_decimal(value.type):
        return f"{value.as_py():f}"
    if pa.types.is_date(value.type):
        return str(time_formatter.write_plain("UTC", pa.repeat(value, 1))[0])
    if pa.types.is_timestamp(value.type):
        form = "yyyy-MM-dd'T'HH:mm:ss.SSSSSSX" if value.type.tz else "yyyy-MM-dd HH:mm:ss.SSSSSS"
        return str(time_formatter.write("UTC", form, pa.repeat(value, 1))[0])
    text = utf8.repair(value.cast(pa.string()).as_py())
    if pa.types.is_floating(value.type):
        return text.replace("inf", "Infinity").replace("nan", "NaN")
    return text


def _folder_text(text: str) -> str:
    return quote(text, safe="")[:_FOLDER_CHARS]
