import logging
import time
from datetime import datetime

import pytest
from bson import Int64, ObjectId
from pyspark.errors import PySparkException
from tailrace.connectors.keyed import lease, sink
from tailrace.connectors.mongodb.collection import MongoCollection
from tailrace.errors import BadInput, QueryError, Refused, Unavailable

from tests.support.keyed import Driven
from tests.support.local import run
from tests.support.mongodb import MongoDB
from tests.support.servers import free_port, or_skip


@pytest.fixture(scope="module")
def mongodb(tmp_path_factory):
    with or_skip("MongoDB"), MongoDB(tmp_path_factory.mktemp("mongodb")).running() as server:
        yield server


@pytest.fixture
def collection(mongodb, monkeypatch):
    for name, value in mongodb.variables.items():
        monkeypatch.setenv(name, value)
    return mongodb.collection()


@pytest.fixture
def driven(mongodb, collection, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_S", 0.5)

    def make(schema="k STRING, v INT", mode="append", changes_by=(), **options):
        spec = {"mongodb": mongodb.options(collection, **options)}
        return Driven(tmp_path, spec, schema, mode, changes_by)

    return make


def held(collection, *hidden):
    return list(collection.find({}, dict.fromkeys(hidden, False) or None))


def fail(mongodb, times, **data):
    command = {"configureFailPoint": "failCommand", "mode": {"times": times}}
    mongodb.client.admin.command(command | {"data": data | {"appName": "tailrace"}})


def test_a_manifest_keeps_totals_up_to_date(mongodb, collection, project):
    spec = project.spec(
        project.source("shop STRING, n INT"),
        "SELECT shop AS _id, sum(n) AS total FROM t GROUP BY shop",
        sink={"mongodb": mongodb.options(collection)},
        outputMode="update",
    )
    for rows in ([("a", 1), ("b", 2)], [("a", 3)]):
        project.add([{"shop": shop, "n": n} for shop, n in rows])
        run(spec)
    assert {each["_id"]: each["total"] for each in held(collection)} == {"a": 4, "b": 2}


def test_a_manifests_changes_delete_what_leaves_the_result(mongodb, collection, project):
    spec = project.spec(
        project.source("id INT, shop STRING, __deleted BOOLEAN", primaryKey=["id"]),
        "SELECT shop, count(*) AS orders FROM t GROUP BY shop",
        sink={"mongodb": mongodb.options(collection)},
        outputMode="changes",
    )
    project.add([{"id": n, "shop": shop} for n, shop in enumerate("abc")])
    run(spec)
    project.add([{"id": 0, "shop": "b"}, {"id": 2, "__deleted": True}])
    run(spec)
    assert held(collection, "_id") == [{"shop": "b", "orders": 2}]


def test_rows_without_a_key_are_inserted_once(driven, collection):
    query = driven()
    query.write([("a", 1), ("a", 1)], [("b", None)])
    first = held(collection)
    collection.delete_one({"k": "b"})
    query.replay()
    assert held(collection) == first
    assert held(collection, "_id") == [{"k": "a", "v": 1}] * 2 + [{"k": "b", "v": None}]
    assert abs(first[0]["_id"].generation_time.timestamp() - time.time()) < 300


def test_a_time_series_gets_no_row_twice_although_it_allows_equal_ids(driven, collection):
    collection.database.create_collection(collection.name, timeseries={"timeField": "at"})
    query = driven("at TIMESTAMP_NTZ")
    query.write([(datetime(2024, 3, 5),)] * 3)
    query.replay()
    assert held(collection, "_id") == [{"at": datetime(2024, 3, 5)}] * 3


def test_a_unique_index_tells_a_replay_from_a_clash(driven, collection):
    collection.create_index("k", unique=True)
    query = driven()
    query.write([("a", 1)])
    query.replay()
    with pytest.raises(QueryError, match=r"Cannot write a row to .* duplicate key"):
        query.write([("a", 2), ("b", 3)])
    driven(operation="insert", ignoreDuplicates=True).write([("b", 4), ("c", 5)])
    assert [each["v"] for each in held(collection)] == [1, 3, 5]


def test_an_insert_with_an_id_does_not_pass_over_another_document(driven, collection):
    query = driven("v INT, _id STRING", operation="insert")
    query.write([(1, "a")])
    query.replay()
    with pytest.raises(QueryError, match="duplicate key"):
        query.write([(2, "a")])
    assert held(collection) == [{"_id": "a", "v": 1}]


def test_an_update_keeps_other_fields_and_adds_up_rows_in_order(driven, collection):
    collection.insert_one({"_id": "a", "note": "kept"})
    query = driven("_id STRING, x INT, y INT", operation="update", omitNulls="all")
    query.write([("a", 1, 1), ("a", None, 2), (None, 3, None), (None, 3, None)])
    query.replay()
    first, *others = held(collection)
    assert first == {"_id": "a", "note": "kept", "x": 1, "y": 2}
    assert [(type(each["_id"]), each["x"]) for each in others] == [(ObjectId, 3)] * 2


def test_new_ids_are_inserted_and_others_replaced(driven, collection):
    collection.insert_many([{"_id": 3, "v": 0}, {"_id": Int64(4), "v": 0}])
    query = driven("_id INT, v INT")
    query.write([(n, 1) for n in range(30)])
    assert {each["v"] for each in held(collection)} == {1}
    query.write([(n, 2) for n in range(20, 50)])
    query.replay()
    assert {d["_id"]: d["v"] for d in held(collection)} == {n: 1 + (n >= 20) for n in range(50)}


def test_changes_replace_and_delete(driven, collection):
    query = driven(mode="changes", changes_by=["k"])
    query.write([("a", 1, False), (None, 2, False)], [("b", 3, False), ("c", 4, False)])
    query.write([("a", 5, False), (None, None, True)], [("b", None, True), ("z", None, True)])
    query.replay()
    assert held(collection, "_id") == [{"k": "a", "v": 5}, {"k": "c", "v": 4}]


def test_complete_mode_keeps_the_indexes(driven, collection):
    collection.create_index("k")
    query = driven(mode="complete")
    query.write([("a", 1)], [("b", 2)])
    query.write([], [("b", 3)])
    query.replay()
    assert held(collection, "_id") == [{"k": "b", "v": 3}]
    assert "k_1" in collection.index_information()


@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_server_turns_away_a_request_that_was_held_up(
    driven, collection, monkeypatch, is_deleted
):
    query, expiring = driven("_id STRING, v INT", "changes", ["_id"]), MongoCollection.expiring
    late = query.commit([("a", 1, is_deleted)])

    def pausing(self, deadline):
        fields = expiring(self, deadline)
        monkeypatch.setattr(MongoCollection, "expiring", expiring)
        query.replay()
        query.write([("a", 2, False)])
        return fields

    monkeypatch.setattr(MongoCollection, "expiring", pausing)
    late()
    assert held(collection) == [{"_id": "a", "v": 2}]


def test_a_key_is_never_taken_for_an_operator(driven, collection):
    collection.insert_one({"k": "other"})
    driven("k MAP<STRING,STRING>", key=["k"]).write([([("$gt", "")],)])
    driven("k STRING", key=["k"], convertJson="any").write([('{"$regex": "."}',)])
    assert collection.count_documents({"k": {"$eq": "other"}}) == 1


@pytest.mark.parametrize(
    "fault",
    [
        {"closeConnection": True},
        {"errorCode": 112},
        {"writeConcernError": {"code": 64, "errmsg": "waiting for replication timed out"}},
    ],
)
def test_a_failed_request_is_sent_again(driven, mongodb, collection, fault):
    query = driven()
    fail(mongodb, 2, failCommands=["insert"], **fault)
    query.write([("a", 1), ("a", 1)])
    assert held(collection, "_id") == [{"k": "a", "v": 1}] * 2


def test_the_largest_document_is_taken_and_a_larger_one_refused(driven, collection):
    query = driven("s STRING")
    query.write([("x" * ((16 << 20) - 40),)])
    with pytest.raises(BadInput, match="16,777,184 at most"):
        query.commit([("x" * (16 << 20),)])
    assert collection.count_documents({}) == 1


def test_mistakes_are_refused_at_the_start(driven, mongodb, collection, monkeypatch):
    driven(key=["k"])
    assert collection.name not in collection.database.list_collection_names()
    with pytest.raises(Refused, match="has the column id, which the query does not give"):
        driven(key=["id"])
    with pytest.raises(Unavailable, match=r"Connection refused.*Check that it is up"):
        driven(uri=f"mongodb://127.0.0.1:{free_port()}/?serverSelectionTimeoutMS=50")
    mongodb.client.admin.command("createUser", "reader", pwd="p", roles=["readAnyDatabase"])
    monkeypatch.setenv("MONGODB_USER", "reader")
    with pytest.raises(Refused, match="the login was refused") as caught:
        driven()
    assert mongodb.password not in str(caught.value)
    monkeypatch.setenv("MONGODB_PASSWORD", "p")
    with pytest.raises(Refused, match="the role readWrite on test"):
        driven()


def test_tls_verifies_the_server(driven, mongodb, collection, monkeypatch):
    uri = f"{mongodb.uri}/?serverSelectionTimeoutMS=1000"
    with pytest.raises(Refused, match="its certificate is not trusted"):
        driven(uri=uri, tls={})
    driven(uri=f"{uri}&tlsCAFile={mongodb.folder}/tls.crt")
    for name, file in (("CA_CERT", "crt"), ("CLIENT_CERT", "crt"), ("CLIENT_KEY", "key")):
        monkeypatch.setenv(f"MONGODB_{name}", (mongodb.folder / f"tls.{file}").read_text())
    driven(tls={}).write([("a", 1)])
    assert collection.count_documents({}) == 1


def test_pyspark_takes_both_connectors_options(spark, mongodb, caplog):
    new, old, frame = mongodb.collection(), mongodb.collection(), "SELECT 'a' k, {} v, {} w"
    uri = f"{mongodb.uri_with_login}/test.{{}}?authSource=admin"
    spark.conf.set("spark.mongodb.write.connection.uri", uri.format(new.name))
    spark.conf.set("spark.mongodb.output.uri", uri.format(old.name))
    for values in ((1, 2), (3, "int(null)")):
        writer = spark.sql(frame.format(*values)).write.mode("append")
        writer.format("mongodb").option("spark.mongodb.idFieldList", "k").save()
        spark.sql(frame.format(*values)).write.format("mongo").mode("append").save()
    assert held(new, "_id") == [{"k": "a", "v": 3, "w": None}]
    assert held(old, "_id") == [{"k": "a", "v": 1, "w": 2}, {"k": "a", "v": 3}]
    spark.range(1).write.format("com.mongodb.spark.sql.DefaultSource").save(mode="overwrite")
    assert held(old, "_id") == [{"id": 0}]
    spark.range(5).write.format("mongo").save(mode="ignore")
    with pytest.raises(PySparkException, match="has rows"):
        spark.range(5).write.format("mongo").save()
    assert old.count_documents({}) == 1
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]
    with pytest.raises(PySparkException, match="percent-encoded") as caught:
        spark.range(1).write.format("mongodb").mode("append").save(uri="mongodb://u:se/cret@h")
    assert "cret" not in str(caught.value)


def test_an_outage_in_a_single_write_is_waited_out(mongodb, collection, tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "STREAM_PATIENCE_S", 0)
    spec = {"mongodb": mongodb.options(collection)}
    query = Driven(tmp_path, spec, "v INT", is_stream=False)
    fail(mongodb, 3, failCommands=["insert"], errorCode=89)
    query.write([(1,)])
    assert held(collection, "_id") == [{"v": 1}]
