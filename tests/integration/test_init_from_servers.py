"""`tailrace init` on a real broker and a real bucket."""

from pathlib import Path

import pytest
from tailrace.spec.storage import S3
from tailrace.storage import Storage
from tailrace.storage.credentials import s3_access

from tests.support.commands import tailrace
from tests.support.topics import Topic
from tests.unit.test_avro import encoded, record
from tests.unit.test_init import NOON_S, in_a_new_folder, init_and_run  # noqa: F401


@pytest.mark.parametrize(
    ("message", "format_name", "row"),
    [
        (b'{\n "ts": %d\n}' % NOON_S, "json", [str(NOON_S), "2024-03-01 12:00:00"]),
        (b"a;1;true", "csv", ["a", "1", "true"]),
        (b"well, well", "text", ["well, well"]),
    ],
)
def test_a_topic(kafka, message, format_name, row):
    address = f"kafka://{kafka.address}/{(topic := Topic(kafka)).name}"
    assert "has no messages" in tailrace("init", address).stderr
    topic.send([message, message], partition=1)
    source, rows = init_and_run(address)
    assert (source.format, [list(each.values()) for each in rows]) == (format_name, [row, row])


def test_avro_through_a_registry_that_needs_a_password(kafka, registry):
    topic, schema = Topic(kafka), record(id="int", sent_at="long")
    number = registry.add(f"{topic.name}-value", schema)
    topic.send([encoded(schema, {"id": 7, "sent_at": NOON_S * 1000}, number)])
    address = f"kafka://{kafka.address}/{topic.name}"
    assert "--registry" in tailrace("init", address).stderr
    source, [row] = init_and_run(address, "--registry", registry.url)
    assert source.columns == "id INT, sent_at BIGINT"
    assert (row["id"], row[source.watermark.column]) == ("7", "2024-03-01 12:00:00")
    assert registry.password not in Path("query.yaml").read_text()


def test_a_bucket(bucket, minio):
    Storage(Path(), s3_access(S3())).open(bucket).put("sales/a.csv", b"id;shop\n1;north\n")
    assert "has no data" in tailrace("init", f"{bucket}/sale").stderr
    source, rows = init_and_run(f"{bucket}/sales")
    assert (source.csv.separator, rows) == (";", [{"id": "1", "shop": "north"}])
    assert minio.password not in Path("query.yaml").read_text()
