from functools import partial

from bson import Decimal128
from bson.codec_options import TypeRegistry
from pymongo import ReplaceOne

from tests.bench.keyed.stores import Case, Target
from tests.support.mongodb import MongoDB

SERVER = MongoDB
_JARS = ("org.mongodb.spark:mongo-spark-connector_2.12:10.5.0",)


def _target(write, server):
    """Tailrace waits for the journal, and Spark's connector and the driver do not by default."""
    collection = server.collection()
    types = TypeRegistry(fallback_encoder=Decimal128)
    bare = collection.with_options(collection.codec_options.with_options(type_registry=types))
    place = {"database": "test", "collection": collection.name}
    return Target(
        sink={"mongodb": server.options(collection)},
        format="mongodb",
        options={"connection.uri": server.uri_with_login, **place},
        write_bare=partial(write, bare),
        count=partial(collection.count_documents, {}),
        remove=collection.drop,
    )


def _insert(collection, rows):
    collection.insert_many(rows, ordered=False)


def _replace(collection, rows):
    changes = [ReplaceOne({"_id": row["_id"]}, row, upsert=True) for row in rows]
    collection.bulk_write(changes, ordered=False)


CASES = {
    "mongodb-insert": Case(target=partial(_target, _insert), jars=_JARS),
    "mongodb-replace": Case(target=partial(_target, _replace), jars=_JARS, key="_id"),
}
