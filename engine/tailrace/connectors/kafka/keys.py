"""Messages' keys as columns."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.connectors.kafka.part_decoders import Decoder, part_decoder
from tailrace.connectors.kafka.registry import Registry
from tailrace.datatypes import Field
from tailrace.formats.by_column import array_of, validity
from tailrace.formats.decoding import Decoded, DecodedPart, Request, assembled
from tailrace.formats.framing import HEADER_BYTES, without_headers
from tailrace.formats.pieces import joined
from tailrace.spec.connectors.formats import CsvInput

_WHOLE = "value"
"""The name that the formats give to a record that is no struct."""
_CONNECT_WRAPPER = r'(?s)^\{\s*"schema"\s*:\s*\{.*\}\s*,\s*"payload"\s*:\s*(.*)\}\s*$'


class KeyDecoder:
    """Of one topic. A lone field may also be plain text, as most keys are."""

    def __init__(
        self, format_name: str, request: Request, registry: Registry | None, subject: str
    ) -> None:
        self._format, self._registry, self._subject = format_name, registry, subject
        self._base = replace(request, wanted=(), permissive=False, debezium=None, csv=CsvInput())
        self._decoder = cache(self._new_decoder)

    def column(self, keys: pa.Array, field: Field) -> tuple[pa.Array, dict[int, str]]:
        """A value for each key, null for a bad one, and why those are bad."""
        is_struct = field.type.kind == "struct"
        found = self.rows(keys, field.type.fields if is_struct else (Field(_WHOLE, field.type),))
        parts = [each.combine_chunks() for each in found.table.columns]
        is_there = np.ones(len(found.origins), bool)
        values = array_of(field.type.arrow(), is_there, children=parts) if is_struct else parts[0]
        rows = np.full(len(keys), -1)
        rows[found.origins] = np.arange(len(values))
        problems = {each.index: f"its key cannot be read: {each.reason}" for each in found.rejects}
        return values.take(pa.array(rows, mask=rows < 0)), problems

    def rows(self, keys: pa.Array, fields: tuple[Field, ...]) -> Decoded:
        """A null key gives no row."""
        given = keys
        if self._format == "json":
            keys = without_headers(
                keys, pc.match_substring_regex(keys, f"(?s)^\\x00.{{{HEADER_BYTES}}}")
            )
            keys = pc.replace_substring_regex(keys, _CONNECT_WRAPPER, r"\1")
        is_plain = validity(keys) & self._is_plain(keys, fields)
        parts, problems = [], dict[int, str]()
        for plain in (False, True):
            if len(places := np.flatnonzero(validity(keys) & (is_plain == plain))):
                read = self._plain if plain else self._structured
                found = read(keys.take(places), fields).renumbered(places)
                columns = [each.combine_chunks() for each in found.table.columns]
                parts.append(DecodedPart(found.origins, columns))
                problems |= {each.index: each.reason for each in found.rejects}
        return assembled(replace(self._base, fields=fields), given, parts, problems)

    def _is_plain(self, keys: pa.Array, fields: tuple[Field, ...]) -> np.ndarray | bool:
        if len(fields) > 1 or self._format == "csv":
            return False
        if self._format in ("text", "binary") or (self._format, fields[0].name) == ("json", _WHOLE):
            return True
        start = r"^\s*\{" if self._format == "json" else r"^\x00"
        return ~np.asarray(pc.match_substring_regex(keys, start).fill_null(False))

    def _structured(self, keys: pa.Array, fields: tuple[Field, ...]) -> Decoded:
        own = "json" if self._format in ("text", "binary") else self._format
        found = self._decoder(own, fields)(keys)
        if own == "avro" and len(fields) == 1 and found.table.column(0).null_count == len(keys):
            return self._decoder(own, (Field(_WHOLE, fields[0].type),))(keys)
        return found

    def _plain(self, keys: pa.Array, fields: tuple[Field, ...]) -> Decoded:
        whole, kind = (Field(_WHOLE, fields[0].type),), fields[0].type
        if kind == dt.BINARY or (kind == dt.STRING and self._format != "json"):
            return self._decoder("binary" if kind == dt.BINARY else "text", whole)(keys)
        if not (kind.is_numeric or kind.is_nested or kind == dt.BOOLEAN):
            escaped = pc.replace_substring_regex(keys, r'(["\\])', r"\\\1")
            is_quoted = pc.match_substring_regex(keys, r'(?s)^".*"$')
            keys = pc.if_else(is_quoted, keys, joined([b'"', escaped, b'"'], len(keys)))
        objects = joined([f'{{"{_WHOLE}":'.encode(), keys, b"}"], len(keys))
        return self._decoder("json", whole)(objects)

    def _new_decoder(self, format_name: str, fields: tuple[Field, ...]) -> Decoder:
        request = replace(self._base, fields=fields, schema=fields)
        return part_decoder(format_name, request, self._registry, self._subject)
