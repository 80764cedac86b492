"""The commands that the sink gives a collection. Documents are BSON, in binary columns."""

import time
from datetime import timedelta
from functools import cached_property
from typing import Any

import bson
import pyarrow as pa
from bson import CodecOptions, DatetimeConversion
from bson.raw_bson import RawBSONDocument
from pymongo import ReadPreference
from pymongo.collection import Collection

from tailrace.connectors.mongodb.server import LATE, Client, Document, is_transient
from tailrace.errors import QueryError, Unavailable
from tailrace.formats.by_column import bytes_of

ID = "_id"
_STATEMENTS = {"insert": "documents", "update": "updates", "delete": "deletes"}
_NO_DOCUMENT: Document = {ID: {"$in": []}}
_PROBES: dict[str, Document] = {
    "insert": {ID: []},
    "update": {"q": _NO_DOCUMENT, "u": {}},
    "delete": {"q": _NO_DOCUMENT, "limit": 0},
}
"""Statements that can change nothing, but need the rights that real ones do."""
_WIRE_VERSION_WITH_LET = 13
_ANY_DATE = CodecOptions[Document](datetime_conversion=DatetimeConversion.DATETIME_AUTO)
_RAW = CodecOptions(RawBSONDocument, datetime_conversion=DatetimeConversion.DATETIME_AUTO)


class MongoCollection:
    def __init__(self, client: Client, database: str, name: str) -> None:
        self._client, self._database, self._name = client, client[database], name
        self._collection: Collection[Any] = self._database.get_collection(
            name, _RAW, ReadPreference.PRIMARY
        )

    def kind(self) -> str | None:
        """`collection`, `view` or `timeseries`, if it exists."""
        listed = self._database.list_collections(
            filter={"name": self._name}, nameOnly=True, authorizedCollections=True
        )
        return next((each.get("type") for each in listed), None)

    @property
    def may_be_sharded(self) -> bool:
        return self._hello[0].get("msg") == "isdbgrid"

    def require_right_to(self, command: str) -> None:
        self.run(command, pa.array([bson.encode(_PROBES[command])]), {"writeConcern": {"w": 1}})

    def has_documents(self) -> bool:
        return self._collection.find_one({}, [ID]) is not None

    def drop(self) -> None:
        self._collection.drop()

    def run(self, command: str, statements: pa.Array, fields: Document) -> list[Document]:
        """Returns the errors of single statements."""
        if not len(statements):
            return []
        raw = list(map(RawBSONDocument, statements.to_numpy(zero_copy_only=False)))
        head = {command: self._name, "ordered": False, "writeConcern": self._write_concern()}
        reply = self._database.command(
            head | fields | {_STATEMENTS[command]: raw}, codec_options=_ANY_DATE
        )
        if error := reply.get("writeConcernError"):
            kind = Unavailable if is_transient(error) else QueryError
            raise kind(f"Too few of MongoDB's servers have taken a write: {error['errmsg']}")
        return list(reply.get("writeErrors", []))

    def expiring(self, deadline: float) -> Document:
        """Fields that make an update or a delete fail if it begins after the deadline."""
        hello, answered_at = self._hello
        if hello["maxWireVersion"] < _WIRE_VERSION_WITH_LET:
            return {}
        end = hello["localTime"] + timedelta(seconds=deadline - answered_at)
        return {"let": {"onTime": {"$toInt": {"$cond": [{"$lt": ["$$NOW", end]}, "1", LATE]}}}}

    def present(self, ids: pa.Array) -> pa.Array:
        """Those of the ids that documents have. Each is a document with only that field."""
        found = self._collection.find(_among(ids), [ID], batch_size=len(ids) + 1)
        return pa.array([bytes(each.raw) for each in found], pa.binary())

    def stored(self, ids: pa.Array) -> pa.Array:
        """The documents with these ids."""
        found = self._collection.find(_among(ids))
        return pa.array([bytes(each.raw) for each in found], pa.binary())

    @cached_property
    def _hello(self) -> tuple[Document, float]:
        return self._client.admin.command("hello"), time.monotonic()

    def _write_concern(self) -> Document:
        """A write counts once it would survive a crash or an election, unless the URI asks for
        less."""
        concern = {"w": "majority", "j": True, "wtimeout": 60_000}
        concern |= self._client.write_concern.document
        return concern | {"w": concern["w"] or 1}


def _among(ids: pa.Array) -> Document:
    documents = bson.decode_all(bytes_of(ids)[0].tobytes(), _ANY_DATE)
    return {ID: {"$in": [each[ID] for each in documents]}}
