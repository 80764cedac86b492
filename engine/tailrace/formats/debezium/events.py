"""From events to the rows that they insert, replace or delete."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import Field
from tailrace.datatypes.changes import CHANGE_COLUMNS, DELETED, TRUNCATED, UNCHANGED
from tailrace.errors import excerpt
from tailrace.formats import lines
from tailrace.formats.by_column import validity
from tailrace.formats.debezium.encodings import Encoding, Group, Json
from tailrace.formats.debezium.placeholders import is_placeholder, unchanged_names
from tailrace.formats.debezium.values import Problems, converted, decoded, raw_fields
from tailrace.formats.decoding import Decoded, DecodedPart, Request, assembled, merged
from tailrace.formats.json import JsonFormat, Records

_UPSERTS, _DELETE, _TRUNCATE, _MESSAGE = ("c", "r", "u"), "d", "t", "m"


class Events:
    def __init__(self, request: Request, encoding: Encoding, keys: Encoding | None = None) -> None:
        """`keys` is the encoding of messages' keys, if they have any."""
        self._request, self._encoding, self._key_encoding = request, encoding, keys
        self._row = tuple(each for each in request.fields if each.name not in CHANGE_COLUMNS)
        self._key = request.key_fields

    def decode(self, records: pa.Array, keys: Callable[[], pa.Array] | None = None) -> Decoded:
        """A tombstone deletes its key. If that cannot be read, the event before it has done so."""
        problems: Problems = {}
        parts: list[DecodedPart] = []
        present, keyless = np.flatnonzero(validity(records)), [np.flatnonzero(~validity(records))]
        values = records.drop_null() if records.null_count else records
        for group in self._encoding.groups(values, are_keys=False):
            found, lacking = self._events(group._replace(places=present[group.places]), problems)
            parts += found
            keyless.append(lacking)
        places = np.concatenate(keyless)
        deleted = list(self._deletes_by_key(keys(), places)) if keys and len(places) else []
        is_lost = np.zeros(len(records), bool)
        is_lost[places] = validity(records)[places]
        for part in deleted:
            is_lost[part.places] = False
        problems |= dict.fromkeys(np.flatnonzero(is_lost).tolist(), self._lacks_key)
        return assembled(self._request, records, parts + deleted, problems)

    @property
    def _lacks_key(self) -> str:
        return f"the event has no value for the key {', '.join(self._request.primary_key)}"

    def _events(self, group: Group, problems: Problems) -> tuple[list[DecodedPart], np.ndarray]:
        """The rows, and the places of the deletes that do not say of which key."""
        before, after = (raw_fields(self._encoding, group, own) for own in (self._key, self._row))
        envelope = [Field("op", dt.STRING), Field("after", dt.struct_of(after))]
        envelope += [Field("before", dt.struct_of(before))] if before else []
        group, (op, new, *old) = decoded(self._encoding, group, envelope, problems)
        is_upsert, is_delete, is_truncate, is_message = (
            np.asarray(pc.is_in(op, pa.array(each)))
            for each in (_UPSERTS, [_DELETE], [_TRUNCATE], [_MESSAGE])
        )
        faults: Problems = {}
        for n in np.flatnonzero(~(is_upsert | is_delete | is_truncate | is_message)).tolist():
            name = op[n].as_py()
            faults[n] = f"its op is {excerpt(name)}" if name else "it has no op"
            faults[n] += ", so it is no change event of Debezium's"
        absent = np.flatnonzero(is_upsert & ~validity(new)).tolist()
        faults |= dict.fromkeys(absent, "it has no row under after")
        raws = dict(zip(self._row, new.flatten(), strict=True))
        hidden = {field: is_placeholder(raw) for field, raw in raws.items()}
        row = converted(self._request, group, raws, is_upsert, faults)
        old_raws = dict(zip(self._key, old[0].flatten() if old else [], strict=True))
        old_key = converted(self._request, group, old_raws, is_delete, faults)
        has_old, has_new = (_has_key(each, self._key, len(op)) for each in (old_key, row))
        for each in np.flatnonzero(is_upsert & ~has_new).tolist() if self._key else ():
            faults.setdefault(each, self._lacks_key)
        problems |= {int(group.places[each]): reason for each, reason in faults.items()}
        is_good = np.ones(len(op), bool)
        is_good[list(faults)] = False
        moves = is_upsert & has_old & _differs(old_key, row, len(op))
        row |= {UNCHANGED: unchanged_names(hidden, len(op))}
        flagged = [
            ((is_delete & has_old) | moves, old_key, DELETED),
            (is_upsert, row, None),
            (is_truncate, {}, TRUNCATED),
        ]
        parts = [
            self._part(np.arange(len(op)), own, flag).without(~(mask & is_good))
            for mask, own, flag in flagged
            if mask.any()
        ]
        if parts:  # A record may be an array of events, whose order its place would not tell.
            rows = merged(parts)
            parts = [DecodedPart(group.places[rows.places], rows.columns)]
        return parts, group.places[is_delete & is_good & ~has_old]

    def _deletes_by_key(self, keys: pa.Array, places: np.ndarray) -> Iterator[DecodedPart]:
        places = places[validity(keys)[places]]
        if not (self._key_encoding and self._key):
            return
        for whole in self._key_encoding.groups(keys.take(places), are_keys=True):
            fields = raw_fields(self._key_encoding, whole, self._key)
            group, raws = decoded(self._key_encoding, whole, fields, {})
            every = np.ones(len(group.places), bool)
            key = converted(
                self._request, group, dict(zip(self._key, raws, strict=True)), every, {}
            )
            part = self._part(places[group.places], key, DELETED)
            yield part.without(~_has_key(key, self._key, len(every)))

    def _part(
        self, places: np.ndarray, given: dict[Field, pa.Array], flag: Field | None
    ) -> DecodedPart:
        flags = {each: pa.repeat(each == flag, len(places)) for each in (DELETED, TRUNCATED)}
        known = given | flags
        columns = [
            known[each] if each in known else pa.nulls(len(places), each.type.arrow())
            for each in self._request.fields
        ]
        return DecodedPart(places, columns)


class DebeziumJson(JsonFormat):
    def __init__(self, request: Request) -> None:
        self._request, self._events = request, Events(request, Json(request))

    def decode_records(self, records: Records) -> Decoded:
        return self.decode_column(pa.array(records, pa.binary()))

    def decode_column(self, records: pa.Array) -> Decoded:
        return self._events.decode(records)

    def _decode_lines(self, text: bytes) -> tuple[Decoded, int]:
        """A tombstone that was saved to a file is an empty line, or `null`."""
        starts = lines.line_starts(text := lines.with_newlines(text))
        records = lines.cut(text, starts[:-1], lines.line_ends(text, starts))
        is_empty = pc.match_substring_regex(records, r"^\s*(null)?\s*$")
        return self.decode_column(pc.if_else(is_empty, None, records)), len(records)


def _has_key(columns: dict[Field, pa.Array], key: Sequence[Field], count: int) -> np.ndarray:
    return np.asarray(np.any([np.zeros(count, bool), *(validity(columns[k]) for k in key)], 0))


def _differs(old: dict[Field, pa.Array], new: dict[Field, pa.Array], count: int) -> np.ndarray:
    """An update may change the key, if that is not the one that the table has."""
    found = np.zeros(count, bool)
    for field, values in old.items():
        if not field.type.is_nested:
            differs = pc.not_equal(values, new[field])
            found |= np.asarray(
                pc.coalesce(differs, pc.xor(values.is_null(), new[field].is_null()))
            )
    return found
