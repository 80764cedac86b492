"""Writes Parquet files. Readers ignore them until the log names them."""

import re
import uuid
from collections.abc import Callable, Iterable
from urllib.parse import quote

import pyarrow as pa

from tailrace.checkpoint.records import Json, Part
from tailrace.connectors.delta.actions import now_ms
from tailrace.connectors.delta.fitting import RowFitter
from tailrace.connectors.delta.layout import TableLayout
from tailrace.connectors.delta.schema import arrow_field, stored_name
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.connectors.delta.statistics import statistics
from tailrace.connectors.row_buffer import RowBuffer, partitioned
from tailrace.datatypes import relabel, utf8
from tailrace.formats import time_formatter, writers
from tailrace.storage import Store

CHANGE_TYPE = "_change_type"
_FILE_BYTES = 64 << 20
_FOLDER_CHARS = 120
_OWN_FILE = re.compile(r"(.*/)?part-\d{10}-[-0-9a-f]{36}\.snappy\.parquet")


def is_own_file(key: str) -> bool:
    return bool(_OWN_FILE.fullmatch(key))


class DataFiles:
    """Takes rows that fit the table, and that always have the same columns, in its order."""

    def __init__(
        self, store: Store, layout: TableLayout, batch: int = 0, file_bytes: int = _FILE_BYTES
    ) -> None:
        """`file_bytes` counts rows in memory."""
        self._store, self._layout, self._batch = store, layout, batch
        self._buffer = RowBuffer(file_bytes, self._store_files)
        self._actions: list[Json] = []
        self._schema: pa.Schema | None = None

    def write(self, rows: pa.Table) -> None:
        schema = self._schema = self._schema or self._stored_schema(rows.column_names)
        columns = [relabel(c, f.type) for c, f in zip(rows.columns, schema, strict=True)]
        self._buffer.add(pa.Table.from_arrays(columns, schema=schema))

    def finish(self) -> list[Json]:
        self._buffer.flush()
        return self._actions

    def _stored_schema(self, names: list[str]) -> pa.Schema:
        layout = self._layout
        return pa.schema([arrow_field(f, stored=layout.is_mapped) for f in layout.fields(names)])

    def _store_files(self, rows: pa.Table) -> None:
        layout = self._layout
        names = {f["name"]: stored_name(f) for f in layout.fields(layout.partition_by)}
        keys = [names[name] if layout.is_mapped else name for name in layout.partition_by]
        for group in partitioned(rows, rows.select(keys).columns):
            self._add(group.drop_columns(keys), {k: _partition_text(group[k][0]) for k in keys})

    def _add(self, rows: pa.Table, partition: dict[str, str | None]) -> None:
        # Readers take the values from the log, so a folder's name may be cut short.
        folders = "".join(
            f"{_folder_text(name)}={_folder_text(text or '__HIVE_DEFAULT_PARTITION__')}/"
            for name, text in partition.items()
        )
        key = self._key(folders, f"{self._batch:010}-{uuid.uuid4()}.snappy.parquet")
        self._store.put(key, data := writers.parquet(rows, "snappy", store_schema=False))
        file = {"path": quote(key, safe="/="), "partitionValues": partition, "size": len(data)}
        self._actions.append(file | self._details(rows))

    def _key(self, folders: str, ending: str) -> str:
        return f"{folders}part-{ending}"

    def _details(self, rows: pa.Table) -> Json:
        prefix_chars = int(self._layout.settings.get("delta.dataSkippingStringPrefixLength", 32))
        stats = statistics(rows, self._layout.indexed(), prefix_chars)
        return {"modificationTime": now_ms(), "dataChange": True, "stats": stats}


class ChangeFiles(DataFiles):
    """For the change data feed. Rows have CHANGE_TYPE as one more column."""

    def _stored_schema(self, names: list[str]) -> pa.Schema:
        return super()._stored_schema(names).append(pa.field(CHANGE_TYPE, pa.string()))

    def _key(self, folders: str, ending: str) -> str:
        return f"_change_data/{folders}cdc-{ending}"

    def _details(self, rows: pa.Table) -> Json:
        return {"dataChange": False}


class AppendWriter:
    """A sink's `Writer`."""

    def __init__(
        self,
        store: Store,
        fitter: Callable[[], RowFitter],
        batch: int,
        *,
        replaces: bool,
        even_if_empty: bool,
    ) -> None:
        """With `replaces`, the files take the place of the table's."""
        self._store, self._fitter, self._batch = store, fitter, batch
        self._replaces, self._even_if_empty = replaces, even_if_empty
        self._files: DataFiles | None = None

    def write(self, rows: pa.Table) -> None:
        self._names, fit = rows.column_names, self._fitter()
        self._files = self._files or DataFiles(self._store, fit.layout, self._batch)
        self._files.write(fit(rows))

    def finish(self) -> list[Part]:
        value: Json = {"adds": [], "replaces": self._replaces}
        if self._files:
            fingerprint = self._fitter().layout.fingerprint(self._names)
            value |= {"adds": self._files.finish(), "columns": self._names, "layout": fingerprint}
        return [Part(value=value)] if self._files or self._even_if_empty else []


def write_files(
    snapshot: Snapshot, tables: Iterable[pa.Table], file_bytes: int = _FILE_BYTES
) -> list[Json]:
    """The `add` actions for rows that the table has already, with all its columns."""
    files = DataFiles(snapshot.store, TableLayout.of(snapshot), file_bytes=file_bytes)
    for rows in tables:
        files.write(rows)
    return [add | {"dataChange": False} for add in files.finish()]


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
