"""A MongoDB collection as a keyed store."""

from collections.abc import Sequence

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS, RawBSONDocument
from pymongo import ReadPreference
from pymongo.collection import Collection

from tailrace import datatypes as dt
from tailrace.connectors.keyed.keys import key_of
from tailrace.connectors.keyed.store import KEY, Failure, KeyedStore, Limits, Request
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
from tailrace.connectors.mongodb.server import (
    Client,
    Document,
    MongoServer,
    expiring,
    is_transient,
    write_concern,
)
from tailrace.connectors.protocols.sinks import Destination
from tailrace.datatypes.zone import zone_named
from tailrace.errors import BadInput, QueryError, Refused, Unavailable
from tailrace.formats.by_column import validity
from tailrace.formats.pieces import Piece, joined, only_where
from tailrace.spec.connectors.mongodb import MongoSink

_ID = "_id"
_DUPLICATE_KEY = 11000
_STATEMENTS = {"insert": "documents", "update": "updates", "delete": "deletes"}
_NO_DOCUMENT: Document = {_ID: {"$in": []}}
_PROBES: dict[str, Document] = {
    "insert": {_ID: []},
    "update": {"q": _NO_DOCUMENT, "u": {}},
    "delete": {"q": _NO_DOCUMENT, "limit": 0},
}
"""Statements that can change nothing, but need the rights that real ones do."""
_FRAME_BYTES = 32
"""What a document takes besides its elements, if it gets a derived id."""


class MongoStore(KeyedStore):
    """An encoded row has `fields`, its elements other than `_id`, and `id`, that element if the row
    has it. `KEY` is the filter of a row that replaces, updates or deletes. Other rows are inserted.
    """

    limits = Limits(request_rows=10_000, request_bytes=4 << 20, row_bytes=(16 << 20) - _FRAME_BYTES)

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
        own_id = [column.name for column in self._columns if column.name == _ID]
        key = key_of(destination, options.key or ([] if self._has_changes else own_id), self.place)
        self._key = [] if options.operation == "insert" else key
        self.replaces_rows, self.needs_deadline = options.operation != "update", bool(self._key)

    def check(self) -> None:
        options = self._options
        for column in self._columns:
            require_storable(column.name, column.type)
            if column.name.startswith("$") or (column.name == _ID and column.type.kind == "array"):
                raise Refused(
                    f"MongoDB does not take {column.name} {column.type} as a field. Rename it."
                )
        keeps_old = options.operation == "update" and options.omit_nulls != "none"
        if self._has_changes and (options.operation == "insert" or keeps_old or not options.upsert):
            raise Refused(
                "In outputMode changes, mongodb must write each change in full. Remove operation, "
                "upsert and omitNulls."
            )
        with self._server.connected() as client:
            needed = {"insert": True, "update": bool(self._key), "delete": self._has_changes}
            for command in filter(needed.get, needed):
                probe = pa.array([bson.encode(_PROBES[command])])
                self._run(client, command, probe, {"writeConcern": {"w": 1}})
            kind = self._kind(client)
        if kind == "view" or (kind == "timeseries" and self._key):
            what = "a view" if kind == "view" else "a time series, whose documents have no key"
            raise Refused(f"Cannot write to {self.place}: it is {what}.")

    def has_rows(self) -> bool:
        with self._server.connected() as client:
            return bool(self._collection(client).find_one({}, [_ID]))

    def encode(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Table:
        count, writer = rows.num_rows, self._writer
        values = {each.name: rows[each.name].combine_chunks() for each in self._columns}

        def elements(names: Sequence[str]) -> pa.Array:
            fields = [each for each in self._columns if each.name in names]
            return joined(writer.elements(fields, [values[each.name] for each in fields]), count)

        encoded = {"id": elements([_ID]), "fields": elements([n for n in values if n != _ID])}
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
            self._update: has_key & ~request.is_deleted,
            self._delete: request.is_deleted,
        }
        failures = []
        with self._server.connected() as client:
            for write, is_chosen in groups.items():
                if len(rows := np.flatnonzero(is_chosen)):
                    failed = write(client, request if is_chosen.all() else request.only(rows))
                    failures += [each._replace(row=int(rows[each.row])) for each in failed]
        return failures

    def clear(self, version: int, deadline: float) -> None:
        with self._server.connected() as client:
            if self._options.clear_by == "drop":
                client[self._options.database].drop_collection(self._options.collection)
                return
            everything = pa.array([bson.encode({"q": {}, "limit": 0})])
            for error in self._run(client, "delete", everything, expiring(client, deadline)):
                kind = Unavailable if is_transient(error) else QueryError
                raise kind(f"Cannot empty {self.place}", detail=error["errmsg"])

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

    def _insert(self, client: Client, request: Request) -> list[Failure]:
        given = request.rows["id"]
        is_derived = np.asarray(pc.binary_length(given)) == 0
        derived = only_where(is_derived, OBJECT_ID + b"_id\0", request.ids().cast(pa.binary()))
        ids = joined([given, *derived], len(request))
        documents = document_of([ids, request.rows["fields"]], len(request))

        def absent(rows: np.ndarray) -> np.ndarray:
            """A document with a derived id is there if the id is. Another must also be equal."""
            wanted = document_of([ids.take(rows)], len(rows))
            found = self._stored(client, wanted)
            own = zip(wanted.to_pylist(), documents.take(rows).to_pylist(), rows, strict=True)
            is_there = [k in found and (is_derived[n] or found[k] == d) for k, d, n in own]
            return np.asarray(rows[~np.array(is_there, bool)])

        rows = np.arange(len(request))
        if request.is_repeat and self._kind(client) == "timeseries":  # It allows equal ids.
            rows = absent(rows)
        errors = self._run(client, "insert", documents.take(rows), {"ordered": False})
        failures = {int(rows[each["index"]]): each for each in errors}
        clashes = np.array([n for n, e in failures.items() if e["code"] == _DUPLICATE_KEY], int)
        if len(clashes) and not self._options.ignore_duplicates:
            clashes = np.setdiff1d(clashes, absent(clashes))
        for row in clashes:
            del failures[row]
        return [_failure(row, error) for row, error in failures.items()]

    def _update(self, client: Client, request: Request) -> list[Failure]:
        count, rows = len(request), request.rows
        keeps_id = self.replaces_rows or _ID not in self._key
        change = document_of([rows["id"] if keeps_id else b"", rows["fields"]], count)
        if not self.replaces_rows:
            change = document_of([DOCUMENT + b"$set\0", change], count)
        upsert = BOOLEAN + b"upsert\0" + bytes([self._options.upsert])
        statements = [DOCUMENT + b"q\0", rows[KEY], DOCUMENT + b"u\0", change, upsert]
        is_ordered = not self.replaces_rows
        fields = {"ordered": is_ordered} | expiring(client, request.deadline)
        errors = self._run(client, "update", document_of(statements, count), fields)
        failures = [_failure(each["index"], each) for each in errors]
        if failures and is_ordered and failures[0].is_transient:  # The server has stopped there.
            return [failures[0]._replace(row=row) for row in range(failures[0].row, count)]
        return failures

    def _delete(self, client: Client, request: Request) -> list[Failure]:
        statements = [DOCUMENT + b"q\0", request.rows[KEY], INT32 + b"limit\0" + bytes(4)]
        fields = {"ordered": False} | expiring(client, request.deadline)
        errors = self._run(client, "delete", document_of(statements, len(request)), fields)
        return [_failure(each["index"], each) for each in errors]

    def _run(
        self, client: Client, command: str, statements: pa.Array, fields: Document
    ) -> list[Document]:
        """Returns the errors of single statements."""
        if not len(statements):
            return []
        raw = list(map(RawBSONDocument, statements.to_numpy(zero_copy_only=False)))
        head = {command: self._options.collection, "writeConcern": write_concern(client)}
        reply = client[self._options.database].command(head | fields | {_STATEMENTS[command]: raw})
        if error := reply.get("writeConcernError"):
            kind = Unavailable if is_transient(error) else QueryError
            raise kind(f"Too few servers have taken a write to {self.place}: {error['errmsg']}")
        return list(reply.get("writeErrors", []))

    def _stored(self, client: Client, ids: pa.Array) -> dict[bytes, bytes]:
        """The documents with these ids. Each id is given and returned as a document."""
        wanted = [RawBSONDocument(each)[_ID] for each in ids.to_pylist()]
        found = self._collection(client).find({_ID: {"$in": wanted}})
        return {bson.encode({_ID: each[_ID]}): bson.encode(each) for each in found}

    def _collection(self, client: Client) -> Collection[Document]:
        return client[self._options.database].get_collection(
            self._options.collection, DEFAULT_RAW_BSON_OPTIONS, ReadPreference.PRIMARY
        )

    def _kind(self, client: Client) -> str | None:
        listed = client[self._options.database].list_collections(
            filter={"name": self._options.collection}, nameOnly=True, authorizedCollections=True
        )
        return next((each.get("type") for each in listed), None)


def _failure(row: int, error: Document) -> Failure:
    return Failure(row, f"{error['errmsg']} {error.get('errInfo', '')}"[:1000], is_transient(error))
