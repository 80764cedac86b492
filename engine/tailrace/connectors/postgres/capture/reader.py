"""An executor's side: a block's texts, as PostgreSQL prints values, to typed columns."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.checkpoint.blobs import read_blob
from tailrace.checkpoint.records import Blob, Json
from tailrace.connectors.columns import evaluate
from tailrace.connectors.postgres.capture.table import IS_ARRAY, IS_BYTES
from tailrace.connectors.protocols.sources import ReaderContext
from tailrace.connectors.relational.values import typed
from tailrace.datatypes import Type
from tailrace.errors import excerpt
from tailrace.formats.by_column import filled_in, validity
from tailrace.formats.decoding import BadRecord, Chunk
from tailrace.spec.connectors.postgres import PostgresSource

_ELEMENTS = r"""list_transform(
    regexp_extract_all(regexp_replace(c, '^[^{]*\{|\}$', '', 'g'), '(?s)"(?:[^"\\]|\\.)*"|[^,]+'),
    lambda e: if(e[1] = '"', regexp_replace(e[2:-2], '(?s)\\(.)', '\1', 'g'), nullif(e, 'NULL')))"""
_INFINITIES = {"infinity": "9999-12-31 23:59:59.999", "-infinity": "0001-01-01 00:00:00"}


class ChangeReader:
    def __init__(self, context: ReaderContext) -> None:
        self._checkpoint, self._context = context.storage.open(context.checkpoint), context
        self._options = context.spec.options_as(PostgresSource)
        zone = self._options.time_zone or context.request.zone
        self._request = replace(context.request, timestamp_format=None, date_format=None, zone=zone)

    def read(self, share: Json) -> Iterator[Chunk]:
        for block in share["blocks"]:
            data = read_blob(self._checkpoint, Blob(**block))
            yield self._chunk(pa.ipc.open_stream(data).read_all())

    def close(self) -> None:
        pass

    def _chunk(self, texts: pa.Table) -> Chunk:
        columns, reasons = [], dict[int, str]()
        for field in self._request.fields:
            text, marks = texts[field.name].combine_chunks(), texts.field(field.name).metadata or {}
            read = self._array if IS_ARRAY in marks and field.type.kind == "array" else self._values
            values, is_bad = read(text, field.type, IS_BYTES in marks)
            columns.append(values)
            for row in np.flatnonzero(is_bad).tolist():
                reasons[row] = f"{field.name}: {excerpt(text[row].as_py())} is not {field.type}"
        rows = self._request.table(columns, texts.num_rows)
        for field in self._context.metadata:
            is_given = field.name in texts.column_names
            values = texts[field.name] if is_given else pa.nulls(len(rows), field.type.arrow())
            rows = rows.append_column(field.name, values)
        bad = [
            BadRecord(self._options.table, repr(*texts.slice(row, 1).to_pylist()).encode(), reason)
            for row, reason in sorted(reasons.items())
        ]
        if bad and not self._request.permissive:
            rows = rows.filter(~np.isin(np.arange(len(rows)), list(reasons)))
        return Chunk(rows, bad)

    def _values(self, text: pa.Array, kind: Type, is_bytes: bool) -> tuple[pa.Array, np.ndarray]:
        if is_bytes and kind == dt.BINARY:
            text = evaluate("unhex(c[3:])", pa.table({"c": text}))[0].combine_chunks()
        if kind.is_datetime:
            is_far = pc.or_(pc.ends_with(text, "infinity"), pc.ends_with(text, " BC"))
            given = text
            text = filled_in(
                text,
                np.asarray(is_far.fill_null(False)),
                lambda rows: pa.array([_far(each, kind) for each in given.take(rows).to_pylist()]),
            )
        return typed(text, kind, self._request, converts=False)

    def _array(self, text: pa.Array, kind: Type, is_bytes: bool) -> tuple[pa.Array, np.ndarray]:
        """An array of several dimensions does not fit."""
        is_bad = np.array(pc.match_substring_regex(text, r"^[^{]*\{\{").fill_null(False))
        flat = pa.table({"c": pc.if_else(is_bad, None, text)})
        lists = evaluate(_ELEMENTS, flat)[0].combine_chunks()
        values, misfits = self._values(lists.values, kind.element, is_bytes)
        is_bad[np.asarray(lists.value_parent_indices())[misfits]] = True
        nulls = pa.array(~validity(lists))
        return pa.ListArray.from_arrays(lists.offsets, values, mask=nulls), is_bad


def _far(text: str, kind: Type) -> str:
    """As a static table has them."""
    if text in _INFINITIES:
        return _INFINITIES[text] + "Z" * (kind == dt.TIMESTAMP)
    year, _, rest = text.removesuffix(" BC").partition("-")
    return f"-{int(year) - 1:04}-{rest}"
