"""An executor's rows for a table, kept in the outbox as the text that the server will get."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Part
from tailrace.connectors.outbox import OutboxWriter
from tailrace.connectors.protocols.sinks import DELETED, SinkContext
from tailrace.connectors.relational.target import Target
from tailrace.datatypes import Type


class TableWriter:
    def __init__(self, target: Target[Any], context: SinkContext, batch: int) -> None:
        self._target, self._has_changes = target, context.output_mode == "changes"
        self._rows = OutboxWriter(context.checkpoint, batch)
        self._deletes = OutboxWriter(context.checkpoint, batch)
        self._widths = [0] * len(target.fields)
        # With no rows, these must still empty or create the table.
        self._is_due = context.output_mode == "complete" or not context.is_stream

    def write(self, rows: pa.Table) -> None:
        target, self._is_due = self._target, self._is_due or bool(rows.num_rows)
        if self._has_changes:
            gone, rows = rows.filter(rows[DELETED]), rows.filter(pc.invert(rows[DELETED]))
            if gone.num_rows:
                places = [[field.name for field in target.fields].index(n) for n in target.key]
                key = [target.fields[place] for place in places]
                self._deletes.write(target.encoded(gone.select(places), key))
        if not rows.num_rows:
            return
        self._rows.write(target.encoded(rows, target.fields))
        for n, field in enumerate(() if target.options.convert else target.fields):
            self._widths[n] = max(self._widths[n], _width(rows[n], field.type))

    def finish(self) -> list[Part]:
        if not self._is_due:
            return []
        value = {"columns": [field.name for field in self._target.fields], "widths": self._widths}
        rows = Part(value=value, blobs=[b for part in self._rows.finish() for b in part.blobs])
        key = {"deletes": self._target.key}
        return [rows, *(Part(value=key, blobs=part.blobs) for part in self._deletes.finish())]


def _width(values: pa.ChunkedArray, kind: Type) -> int:
    """The most characters in a string, or fraction digits in a timestamp."""
    if kind.kind == "array":
        return _width(pc.list_flatten(values), kind.element)
    if kind.is_timestamp:
        micros = values.cast(pa.int64()).drop_null().to_numpy()
        return next(digits for digits in range(7) if not (micros % 10 ** (6 - digits)).any())
    return int(pc.max(pc.utf8_length(values)).as_py() or 0) if kind == dt.STRING else 0
