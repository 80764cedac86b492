"""Rows as the arguments of the script that writes hashes, already in Redis's protocol."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.keyed.keys import key_of, require_whole_keys
from tailrace.connectors.keyed.store import KEY
from tailrace.connectors.keyed.texts import Texts, require_textual
from tailrace.connectors.protocols.sinks import Destination
from tailrace.errors import Refused
from tailrace.formats.by_column import validity
from tailrace.formats.pieces import Piece, joined, only_where
from tailrace.spec.connectors.redis import RedisSink

COUNT, FIELDS = "count", "fields"
"""How many names and values a row has, and those."""
_MOST_FIELDS = 3900  # Lua can pass 8,000 arguments.


def bulk(text: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(text), text)


def bulks(texts: pa.Array) -> list[Piece]:
    return [b"$", pc.binary_length(texts).cast(pa.string()), b"\r\n", texts, b"\r\n"]


class Hashes:
    """Making one refuses columns that do not suit the options."""

    def __init__(self, destination: Destination, place: str) -> None:
        options, columns = destination.spec.options_as(RedisSink), destination.columns
        by_name = {column.name: column for column in columns}
        self.key = [by_name[name] for name in key_of(destination, options.key, place)]
        self._fields = [each for each in columns if options.store_key or each not in self.key]
        self._place, self._has_changes = place, destination.output_mode == "changes"
        self._texts = Texts(options.time_zone, as_java=options.values == "java")
        require_textual(columns, place)
        if not 0 < len(self._fields) <= _MOST_FIELDS:
            raise Refused(
                f"A hash of {place} must have 1 to {_MOST_FIELDS:,} fields, and the query gives "
                f"it {len(self._fields):,}. Select other columns."
            )

    def encode(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Table:
        pieces: list[Piece] = []
        counts = np.zeros(rows.num_rows, np.int32)
        for field in self._fields:
            texts = self._texts.of(field.type, rows[field.name].combine_chunks())
            is_written = validity(texts) & ~is_deleted
            pieces += only_where(is_written, bulk(field.name.encode()), *bulks(texts))
            counts += 2 * is_written
        encoded = {COUNT: counts, FIELDS: joined(pieces, rows.num_rows)}
        if not self._has_changes:
            require_whole_keys(rows, [column.name for column in self.key], self._place)
        if self.key:
            encoded[KEY] = self._texts.key(self.key, rows, has_nulls=self._has_changes)
        return pa.table(encoded)
