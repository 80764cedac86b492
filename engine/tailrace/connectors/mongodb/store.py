"""A MongoDB collection as a keyed store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.connectors.keyed.keys import key_of
from tailrace.connectors.keyed.store import KEY, Failure, KeyedStore, Limits, Request
from tailrace.connectors.mongodb.collection import ID, MongoCollection
from tailrace.connectors.mongodb.documents import (
    ARRAY,
    BOOLEAN,
    DOCUMENT,
    INT32,
    OBJECT_ID,
    BsonWriter,
    document_of,
    require_storable,
)
from tailrace.connectors.mongodb.server import Document, MongoServer, is_transient
from tailrace.connectors.protocols.sinks import Destination
from tailrace.datatypes.zone import zone_named
from tailrace.errors import BadInput, QueryError, Refused, Unavailable
from tailrace.formats.by_column import validity
from tailrace.formats.pieces import Piece, joined, only_where
from tailrace.spec.connectors.mongodb import MongoSink

_DUPLICATE_KEY = 11000
_WORTH_A_LOOK = 20
_FRAME_BYTES = 32
"""What a document takes besides its elements, if it gets a derived id."""
_LIMITS = Limits(request_rows=10_000, request_bytes=4 << 20, row_bytes=(16 << 20) - _FRAME_BYTES)
_ROWS_BY_OTHER_KEY = 500
"""Such a key may have no index, and a request must still end in time."""


class MongoStore(KeyedStore):
    """An encoded row has `fields`, its elements other than `_id`, and `id`, that element if the row
    has it. `KEY` is the filter of a row that replaces, updates or deletes. Other rows are inserted.
    """

    def __init__(self, destination: Destination) -> None:
        self._options = options = destination.spec.options_as(MongoSink)
        self.place = f"the MongoDB collection {options.target()}"
        self._server, self._columns = MongoServer(destination), destination.columns
        self._has_changes = destination.output_mode == "changes"
        self._writer = BsonWriter(
            zone=zone_named(options.time_zone),
            omit_nulls=options.omit_nulls,
            convert_json=options.convert_json,
        )
        own_id = [column.name for column in self._columns if column.name == ID]
        key = key_of(destination, options.key or ([] if self._has_changes else own_id), self.place)
        self._key = [] if options.operation == "insert" else key
        self.replaces_rows, self.needs_deadline = options.operation != "update", bool(self._key)
        is_by_id = self._key in ([], [ID])
        self.limits = _LIMITS if is_by_id else _LIMITS._replace(request_rows=_ROWS_BY_OTHER_KEY)
        # An insert has no deadline, which matters only where a later batch may delete.
        may_delete = destination.output_mode in ("changes", "complete")
        self._inserts_new = is_by_id and self.replaces_rows and options.upsert and not may_delete

    def check(self) -> None:
        options = self._options
        for column in self._columns:
            require_storable(column.name, column.type)
            if column.name.startswith("$") or (column.name == ID and column.type.kind == "array"):
                raise Refused(
                    f"MongoDB does not take {column.name} {column.type} as a field. Rename it."
                )
        keeps_old = options.operation == "update" and options.omit_nulls != "none"
        if self._has_changes and (options.operation == "insert" or keeps_old or not options.upsert):
            raise Refused(
                "In outputMode changes, mongodb must write each change in full. Remove operation, "
                "upsert and omitNulls."
            )
        with self._connected() as collection:
            needed = {"insert": True, "update": bool(self._key), "delete": self._has_changes}
            for command in filter(needed.get, needed):
                collection.require_right_to(command)
            kind = collection.kind()
        if kind == "view" or (kind == "timeseries" and self._key):
            what = "a view" if kind == "view" else "a time series, whose documents have no key"
            raise Refused(f"Cannot write to {self.place}: it is {what}.")

    def has_rows(self) -> bool:
        with self._connected() as collection:
            return collection.has_documents()

    def encode(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Table:
        count, writer = rows.num_rows, self._writer
        values = {each.name: rows[each.name].combine_chunks() for each in self._columns}

        def elements(names: Sequence[str]) -> pa.Array:
            fields = [each for each in self._columns if each.name in names]
            return joined(writer.elements(fields, [values[each.name] for each in fields]), count)

        encoded = {"id": elements([ID]), "fields": elements([n for n in values if n != ID])}
        if self._key:
            encoded[KEY] = self._filters(values)
        if pc.any(pc.starts_with(encoded["id"], ARRAY)).as_py():  # convertJson has made it one.
            raise BadInput("A row's _id is an array, which MongoDB does not allow.", detail="")
        return pa.table(encoded)

    def send(self, request: Request) -> list[Failure]:
        has_key = np.zeros(len(request), bool)
        if KEY in request.rows.schema.names:
            has_key = validity(request.rows[KEY])
        groups = {
            self._insert: ~has_key,
            self._upsert: has_key & ~request.is_deleted,
            self._delete: request.is_deleted,
        }
        with self._connected() as collection:
            return [
                failure
                for write, is_chosen in groups.items()
                for failure in _on_some(write, collection, request, is_chosen)
            ]

    def clear(self, version: int, deadline: float) -> None:
        with self._connected() as collection:
            if self._options.clear_by == "drop":
                collection.drop()
                return
            everything = pa.array([bson.encode({"q": {}, "limit": 0})])
            for error in collection.run("delete", everything, collection.expiring(deadline)):
                kind = Unavailable if is_transient(error) else QueryError
                raise kind(f"Cannot empty {self.place}", detail=error["errmsg"])

    @contextmanager
    def _connected(self) -> Iterator[MongoCollection]:
        with self._server.connected() as client:
            yield MongoCollection(client, self._options.database, self._options.collection)

    def _filters(self, values: dict[str, pa.Array]) -> pa.Array:
        """As in Spark, a row whose key is null and left out is inserted."""
        writer, count = self._writer, len(values[self._key[0]])
        pieces: list[Piece] = []
        has_key = np.ones(count, bool)
        for field in (each for each in self._columns if each.name in self._key):
            name, column = field.name.encode(), values[field.name]
            if field.type.is_nested or (field.type == dt.STRING and writer.convert_json != "none"):
                # Or the server could take the value for an operator or a pattern.
                equal = document_of(writer.element(b"$eq", field.type, column, True), count)
                pieces += [DOCUMENT, name, b"\0", equal]
            else:
                pieces += writer.element(name, field.type, column, True)
            if writer.omit_nulls != "none" and not self._has_changes:
                has_key &= validity(column)
        return pc.if_else(has_key, document_of(pieces, count), None)

    def _insert(self, collection: MongoCollection, request: Request) -> list[Failure]:
        count, given = len(request), request.rows["id"]
        is_derived = np.asarray(pc.binary_length(given)) == 0
        derived = only_where(is_derived, OBJECT_ID + b"_id\0", request.ids().cast(pa.binary()))
        documents = document_of([given, *derived, request.rows["fields"]], count)

        def absent(rows: np.ndarray) -> np.ndarray:
            """A document with a derived id is there if the id is. Another must also be equal."""
            ids = document_of([given, *derived], count).take(rows)
            is_there = is_derived[rows] & np.asarray(pc.is_in(ids, collection.present(ids)))
            if not is_derived[rows].all():
                is_there |= np.asarray(pc.is_in(documents.take(rows), collection.stored(ids)))
            return np.asarray(rows[~is_there])

        rows = np.arange(count)
        if request.is_repeat and collection.kind() == "timeseries":  # It allows equal ids.
            rows = absent(rows)
        errors = collection.run("insert", documents.take(rows), {})
        failures = {int(rows[each["index"]]): each for each in errors}
        clashes = np.array([n for n, e in failures.items() if e["code"] == _DUPLICATE_KEY], int)
        if len(clashes) and not self._options.ignore_duplicates:
            clashes = np.setdiff1d(clashes, absent(clashes))
        for row in clashes:
            del failures[row]
        return [_failure(row, error) for row, error in failures.items()]

    def _upsert(self, collection: MongoCollection, request: Request) -> list[Failure]:
        """The server inserts a new document several times as fast as it upserts one."""
        count, rows = len(request), request.rows
        is_left = np.ones(count, bool)
        if self._inserts_new and count >= _WORTH_A_LOOK and not collection.may_be_sharded:
            ids = document_of([rows["id"]], count)
            is_left = np.array(pc.is_in(ids, collection.present(ids)))
            new = np.flatnonzero(~is_left)
            documents = document_of([rows["id"], rows["fields"]], count).take(new)
            is_left[new[[each["index"] for each in collection.run("insert", documents, {})]]] = True
        return _on_some(self._update, collection, request, is_left)

    def _update(self, collection: MongoCollection, request: Request) -> list[Failure]:
        count, rows = len(request), request.rows
        keeps_id = self.replaces_rows or ID not in self._key
        change = document_of([rows["id"] if keeps_id else b"", rows["fields"]], count)
        if not self.replaces_rows:
            change = document_of([DOCUMENT + b"$set\0", change], count)
        upsert = BOOLEAN + b"upsert\0" + bytes([self._options.upsert])
        statements = [DOCUMENT + b"q\0", rows[KEY], DOCUMENT + b"u\0", change, upsert]
        is_ordered = not self.replaces_rows
        fields = {"ordered": is_ordered} | collection.expiring(request.deadline)
        errors = collection.run("update", document_of(statements, count), fields)
        failures = [_failure(each["index"], each) for each in errors]
        if failures and is_ordered and failures[0].is_transient:  # The server has stopped there.
            return [failures[0]._replace(row=row) for row in range(failures[0].row, count)]
        return failures

    def _delete(self, collection: MongoCollection, request: Request) -> list[Failure]:
        pieces = [DOCUMENT + b"q\0", request.rows[KEY], INT32 + b"limit\0" + bytes(4)]
        statements = document_of(pieces, len(request))
        errors = collection.run("delete", statements, collection.expiring(request.deadline))
        return [_failure(each["index"], each) for each in errors]


def _on_some(
    write: Callable[[MongoCollection, Request], list[Failure]],
    collection: MongoCollection,
    request: Request,
    is_chosen: np.ndarray,
) -> list[Failure]:
    if not len(rows := np.flatnonzero(is_chosen)):
        return []
    failures = write(collection, request if is_chosen.all() else request.only(rows))
    return [each._replace(row=int(rows[each.row])) for each in failures]


def _failure(row: int, error: Document) -> Failure:
    return Failure(row, f"{error['errmsg']} {error.get('errInfo', '')}"[:1000], is_transient(error))
