"""A savepoint on a real MinIO, of a query from Kafka to Kafka."""

import yaml

from tests.support.inspection import inspected, output_of, state_rows
from tests.support.local import run
from tests.support.topics import Topic


def test_a_stopped_query_hands_over_exactly_once(bucket, kafka, tmp_path):
    given, made = Topic(kafka), Topic(kafka)
    spec = {
        "sources": [given.source() | {"dropDuplicates": {"columns": ["v"]}}],
        "sql": "SELECT v FROM t",
        "sink": made.sink(),
        "checkpoint": {"location": f"{bucket}/old"},
    }
    (manifest := tmp_path / "query.yaml").write_text(yaml.dump({"spec": spec}))
    given.send([1, 2], partition=1)
    run(spec, 1)
    output_of("savepoint", "create", manifest, "kept")
    given.send([2, 3], partition=1)
    restored = {"location": f"{bucket}/new", "fromSavepoint": f"{bucket}/old/savepoints/kept"}
    run(spec | {"checkpoint": restored}, 1)
    assert made.values() == [1, 2, 3]
    summary = inspected(f"{bucket}/new")
    assert summary["sources"]["t"]["offsets"] == {given.name: {"0": 0, "1": 4}}
    assert summary["batches"][0]["inputs"] == {"t": {f"{given.name}-1": [2, 4]}}
    assert state_rows(f"{bucket}/new", "SELECT sum(v) FROM state") == [(6,)]
    assert inspected(manifest, "--check")["faults"] == []
