"""Rows as the parts of a bulk request: what names each document, and its JSON."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.connectors.columns import evaluate, find_name
from tailrace.connectors.keyed.keys import key_of, require_whole_keys
from tailrace.connectors.keyed.store import KEY
from tailrace.connectors.keyed.texts import DocumentWriter, Texts, instants_of, require_textual
from tailrace.connectors.protocols.sinks import Destination
from tailrace.connectors.search.inner_fields import inner_fields
from tailrace.datatypes import Field
from tailrace.errors import BadInput, Refused, excerpt, suggest
from tailrace.formats import time_formatter
from tailrace.formats.by_column import array_of, validity
from tailrace.formats.json.writer import quoted
from tailrace.formats.pieces import Piece, joined
from tailrace.spec.connectors.search import INDEX_RULE, NOT_AN_INDEX, PLACEHOLDER, SearchSink

PLACE, INDEX, VERSION, SOURCE = "place", "index", "version", "source"
"""`KEY` or else `PLACE` holds members of the action's JSON object. `PLACE` lacks the id."""
_MOST_ID_BYTES, _MOST_INDEX_BYTES = 512, 255
_METADATA = ("_id", "_index", "_routing", "_source", "_version", "_seq_no", "_ignored", "_type")
_TIMES = (dt.STRING, dt.DATE, dt.TIMESTAMP_NTZ, dt.TIMESTAMP)
_OFFSET = r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$"


class Documents:
    """Making one refuses columns that do not suit the options."""

    def __init__(self, destination: Destination, place: str) -> None:
        self._options = options = destination.spec.options_as(SearchSink)
        try:  # The overwrite of a single write is complete mode too, but has had no such check.
            options.check_mode(destination.output_mode)
        except ValueError as error:
            raise Refused(f"Cannot write to {place}: {error}") from None
        own, placeholders = destination.columns, PLACEHOLDER.findall(options.index)
        named = [*options.key, options.routing, options.version, *dict(placeholders)]
        self._inner = inner_fields(filter(None, named), own, options.document)
        destination = replace(destination, columns=(*own, *self._inner))
        self._columns = {column.name: column for column in destination.columns}
        self._place, self._has_changes = place, destination.output_mode == "changes"
        self._has_millis = is_sparks = options.times == "epochMillis"
        self._texts = Texts(options.time_zone, as_java=is_sparks)
        self._keys = Texts(options.time_zone, as_java=is_sparks, has_epoch_millis=is_sparks)
        self.key = [self._columns[name] for name in key_of(destination, options.key, place)]
        self._routing = self._named("routing", options.routing)
        self._version = self._named("version", options.version, dt.INT, dt.BIGINT)
        self._document = self._named("document", options.document, dt.STRING)
        self._in_index = {
            name: self._need("index", name, *(_TIMES if pattern else ()))
            for name, pattern in placeholders
        }
        naming = [*self._in_index.values(), *filter(None, [self._routing])]
        if self._has_changes and (loose := next((c for c in naming if c not in self.key), None)):
            raise Refused(
                f"The column {loose.name} says where a document of {place} is, but is not in the "
                "key. A changed row would leave its old document behind. Use only the key for that."
            )
        self.fields = self._fields([*self.key, *naming])
        require_textual([*self.key, *naming, *self.fields], place)

    def encode(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Table:
        for field, extract in self._inner.items():
            rows = rows.append_column(field.name, extract(rows))
        count, columns = rows.num_rows, {SOURCE: self._sources(rows, is_deleted)}
        members: list[Piece] = []
        if self._in_index:
            columns[INDEX] = self._indices(rows)
            members += [b'"_index":"', columns[INDEX], b'",']
        if self._routing:
            members += [b'"routing":', *quoted(self._key_text([self._routing], rows)), b","]
        if self.key:
            members += [b'"_id":', *quoted(self._ids(rows))]
        columns[KEY if self.key else PLACE] = joined(members, count)
        if self._version:
            columns[VERSION] = self._versions(rows[self._version.name].combine_chunks())
        return pa.table(columns)

    def _named(self, option: str, name: str | None, *kinds: dt.Type) -> Field | None:
        return self._need(option, name, *kinds) if name else None

    def _need(self, option: str, name: str, *kinds: dt.Type) -> Field:
        where = f"The {option} of {self._place} names the column {name}"
        if not (found := find_name(name, self._columns)):
            raise Refused(f"{where}, which the query does not give.{suggest(name, self._columns)}")
        if kinds and (kind := self._columns[found].type) not in kinds:
            raise Refused(f"{where}, which is {kind}. Cast it to {kinds[-1]}.")
        return self._columns[found]

    def _fields(self, naming: Sequence[Field]) -> list[Field]:
        if self._document or self._options.operation == "delete":
            return []
        left_out = {self._need("exclude", name).name for name in self._options.exclude}
        left_out |= {column.name for column in naming if column.name in _METADATA}
        left_out |= {field.name for field in self._inner}
        fields = [column for name, column in self._columns.items() if name not in left_out]
        if own := next((each.name for each in fields if each.name in _METADATA), None):
            raise Refused(
                f"A document of {self._place} cannot have a field {own}. Rename that column, leave "
                "it out, or make it the key."
            )
        return fields

    def _key_text(self, key: Sequence[Field], rows: pa.Table) -> pa.Array:
        if not self._has_changes:
            require_whole_keys(rows, [column.name for column in key], self._place)
        texts = self._keys.key(key, rows, has_nulls=self._has_changes)
        try:
            return texts.cast(pa.string())
        except pa.ArrowInvalid:
            raise BadInput(
                f"A key for {self._place} is not UTF-8. Use hex or base64 on it.", detail=""
            ) from None

    def _ids(self, rows: pa.Table) -> pa.Array:
        ids = self._key_text(self.key, rows)
        if self._has_changes:
            ids = pc.if_else(pc.equal(ids, ""), r"\E", ids)
        sizes = np.asarray(pc.binary_length(ids))
        if len(unfit := np.flatnonzero((sizes == 0) | (sizes > _MOST_ID_BYTES))):
            raise BadInput(
                f"A key for {self._place} must have 1 to {_MOST_ID_BYTES} bytes. Filter such rows "
                "out, or use a hash such as sha2 as the key.",
                detail=f"It is {excerpt(ids[unfit[0]].as_py())}.",
            )
        return ids

    def _versions(self, numbers: pa.Array) -> pa.Array:
        if (np.asarray(numbers.fill_null(-1)) < 0).any():
            raise BadInput(
                f"A row's version for {self._place} is null or negative. Filter such rows out.",
                detail="",
            )
        return numbers.cast(pa.int64())

    def _indices(self, rows: pa.Table) -> pa.Array:
        first, *rest = PLACEHOLDER.split(self._options.index)
        pieces: list[Piece] = [first.encode()]
        for name, pattern, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            column = self._in_index[name]
            values = rows[column.name].combine_chunks()
            texts = (
                self._dated(column.type, values, pattern)
                if pattern
                else self._texts.of(column.type, values)
            )
            pieces += [texts, after.encode()]
        names = joined(pieces, rows.num_rows).cast(pa.string())
        distinct = names.unique()
        is_unfit = pc.or_(
            pc.match_substring_regex(distinct, rf"{NOT_AN_INDEX}|\p{{Lu}}"),
            pc.greater(pc.binary_length(distinct), _MOST_INDEX_BYTES),
        )
        if len(unfit := distinct.filter(is_unfit.fill_null(True))):
            raise BadInput(
                f"A row gives no valid name for {self._place}. The name must be in {INDEX_RULE}. "
                "Filter such rows out, or mend them with lower or coalesce.",
                detail=f"It is {excerpt(name)}." if (name := unfit[0].as_py()) else "It is null.",
            )
        return names

    def _dated(self, kind: dt.Type, values: pa.Array, pattern: str) -> pa.Array:
        zone = self._options.time_zone
        if kind == dt.STRING:  # In ISO 8601.
            has_offset = np.asarray(pc.match_substring_regex(values, _OFFSET).fill_null(False))
            values = evaluate("TRY_CAST(v AS TIMESTAMPTZ)", pa.table({"v": values}))[
                0
            ].combine_chunks()
            local = instants_of(dt.TIMESTAMP_NTZ, zone, values)
            instants = np.where(has_offset, instants_of(dt.TIMESTAMP, zone, values), local)
        else:
            instants = instants_of(kind, zone, values)
        times = array_of(pa.timestamp("us"), validity(values), instants)
        return time_formatter.write_legacy(zone, pattern, times)

    def _sources(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Array:
        options = self._options
        if self._document:
            return self._given(rows[self._document.name].combine_chunks(), is_deleted)
        if not self.fields:
            return pa.repeat(b"{}", rows.num_rows)
        kind = dt.struct_of(self.fields)
        writer = DocumentWriter(kind, options.time_zone, options.write_nulls, self._has_millis)
        columns = (rows[each.name].combine_chunks() for each in self.fields)
        return writer.write_fields(*columns).view(pa.binary())

    def _given(self, texts: pa.Array, is_deleted: np.ndarray) -> pa.Array:
        """Each must be one object on one line, or it could add actions to the request."""
        texts = pc.if_else(is_deleted, "{}", texts)
        test = "coalesce(json_valid(v) AND regexp_matches(v, '^\\s*[{]'), false)"
        if len(unfit := np.flatnonzero(~np.asarray(evaluate(test, pa.table({"v": texts}))[0]))):
            raise BadInput(
                f"A document for {self._place} is not a JSON object. Filter such rows out.",
                detail=f"It is {excerpt(texts[unfit[0]].as_py() or 'null')}.",
            )
        return pc.replace_substring_regex(texts, r"[\r\n]", " ").view(pa.binary())
