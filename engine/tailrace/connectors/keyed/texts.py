"""Values and keys as text, for the stores that hold text or JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.connectors.columns import evaluate
from tailrace.datatypes import DAY_US, Field, Type
from tailrace.datatypes.zone import zone_named
from tailrace.errors import Refused
from tailrace.formats import time_formatter, zones
from tailrace.formats.by_column import array_of, validity
from tailrace.formats.json.writer import JsonWriter
from tailrace.formats.pieces import Piece, items_of, joined, listed, null_where_null
from tailrace.formats.printing import is_printable, printed

NULL_IN_KEY = rb"\N"


def require_textual(columns: Iterable[Field], place: str) -> None:
    def fits(kind: Type) -> bool:
        if kind.kind == "map" and not ((key := kind.fields[0].type) == dt.STRING or key.is_integer):
            return False
        if kind.is_nested:
            return all(fits(each.type) for each in kind.fields)
        return is_printable(kind) or kind in (dt.STRING, dt.BINARY)

    for column in columns:
        if not fits(column.type):
            raise Refused(
                f"The column {column.name} is {column.type}, which cannot be written to {place}. "
                "Cast it to STRING, or use to_json."
            )


def instants_of(kind: Type, zone: str, values: pa.Array) -> np.ndarray:
    """In microseconds. A date is its midnight in the zone."""
    if kind == dt.DATE:
        micros = np.asarray(values.view(pa.int32()).fill_null(0)).astype(np.int64) * DAY_US
    else:
        micros = np.asarray(values.view(pa.int64()).fill_null(0))
    return micros if kind == dt.TIMESTAMP else zones.to_instants(micros, zone_named(zone))


def _epoch_millis(kind: Type, zone: str, values: pa.Array) -> pa.Array:
    millis = instants_of(kind, zone, values) // 1000
    return array_of(pa.int64(), validity(values), millis).cast(pa.string())


@dataclass(frozen=True)
class DocumentWriter(JsonWriter):
    """It takes values of any type that `require_textual` lets through."""

    has_epoch_millis: bool = False

    def _pieces(self, kind: Type, values: pa.Array) -> list[Piece]:
        if kind.is_datetime and self.has_epoch_millis:
            return [_epoch_millis(kind, self.zone, values)]
        if kind == dt.BINARY:
            texts = evaluate("to_base64(v)", pa.table({"v": values}))[0].combine_chunks()
            return [b'"', texts, b'"']
        if kind.kind == "map":
            values = values.cast(pa.map_(pa.string(), values.type.item_type))
        return super()._pieces(kind, values)


@dataclass(frozen=True)
class Texts:
    zone: str
    as_java: bool
    """Times and nested values are as `toString` gives them in Spark, and not as in JSON."""
    has_epoch_millis: bool = False

    def of(self, kind: Type, values: pa.Array) -> pa.Array:
        """A binary column, which is null where the value is."""
        if kind in (dt.STRING, dt.BINARY):
            texts = values
        elif kind.is_nested and self.as_java:
            texts = joined(self._nested(kind, values), len(values))
        elif kind.is_nested:
            texts = DocumentWriter(kind, self.zone, keeps_nulls=False).write(values)
        elif kind.is_datetime and self.has_epoch_millis:
            texts = _epoch_millis(kind, self.zone, values)
        elif kind.is_timestamp and self.as_java:
            plain = time_formatter.write_plain(self.zone if kind == dt.TIMESTAMP else "UTC", values)
            texts = pc.replace_substring_regex(plain, r":\d\d$", r"\0.0")
        elif kind.is_timestamp:
            texts = self._exact_times(kind, values)
        else:
            texts = printed(kind, self.zone, values)
        return texts.cast(pa.binary())

    def key(self, key: Sequence[Field], rows: pa.Table, *, has_nulls: bool) -> pa.Array:
        """The columns, with colons between them. Escapes keep different keys apart."""
        specials = (b"\\", b":") if len(key) > 1 else (b"\\",) if has_nulls else ()
        pieces: list[Piece] = []
        for column in key:
            texts = self.of(column.type, rows[column.name].combine_chunks())
            for special in () if is_printable(column.type) else specials:
                texts = pc.replace_substring(texts, special, b"\\" + special)
            pieces += [b":", texts.fill_null(NULL_IN_KEY)]
        return joined(pieces[1:], rows.num_rows)

    def _exact_times(self, kind: Type, values: pa.Array) -> pa.Array:
        """JSON's milliseconds would give two instants one key."""
        usual = printed(kind, self.zone, values)
        is_finer = instants_of(kind, "UTC", values) % 1000 != 0
        if not is_finer.any():
            return usual
        zone, end = (self.zone, "XXX") if kind == dt.TIMESTAMP else ("UTC", "")
        exact = time_formatter.write(zone, f"yyyy-MM-dd'T'HH:mm:ss.SSSSSS{end}", values)
        return pc.if_else(is_finer, exact, usual)

    def _nested(self, kind: Type, values: pa.Array) -> list[Piece]:
        def parts(fields: Sequence[Field], structs: pa.Array, between: bytes) -> list[Piece]:
            pairs = zip(fields, structs.flatten(), strict=True)
            texts = (self.of(field.type, column).fill_null(b"null") for field, column in pairs)
            return [piece for text in texts for piece in (between, text)][1:]

        if kind.kind == "struct":
            return [b"[", *parts(kind.fields, values, b","), b"]", *null_where_null(values)]
        offsets, items = items_of(values)
        if kind.kind == "array":
            start, texts = b"WrappedArray(", self.of(kind.element, items).fill_null(b"null")
        else:
            start, texts = b"Map(", joined(parts(kind.fields, items, b" -> "), len(items))
        return [start, listed(values, offsets, texts, b", "), b")"]
