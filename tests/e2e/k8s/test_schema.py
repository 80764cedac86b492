"""The API server and the models give the same verdicts."""

import json

import pytest
import yaml
from tailrace import QueryError
from tailrace.spec.loader import validated

from tests.support.cluster.api import Refusal, path
from tests.support.cluster.user import manifest

RATE, FILES = {"name": "t", "rate": {}}, {"name": "t", "files": {"path": "s3://b/in"}}
BASE = {"sources": [RATE], "sql": "SELECT 1", "checkpoint": {"location": "s3://b/c"}}
SINK = {"files": {"path": "s3://b/out"}}
SEARCH = {"hosts": ["a:9200", "[::1]"], "index": "t-{day}"}
POSTGRES = {"host": "db", "database": "d", "table": "t"}


def kafka(**options):
    return {"name": "t", "kafka": {"bootstrapServers": "a:1, b:2", "topics": ["x"]} | options}


def delay(text):
    return {"sources": [RATE | {"watermark": {"column": "timestamp", "delay": text}}]}


GOOD = [
    *map(delay, ["0", "10 seconds", "1h30m", "INTERVAL 1.5 Days", " 5 min ", "500ms", "3 sec"]),
    {"outputMode": "Complete"},
    {"sinks": [{"elasticsearch": SEARCH}, {"redis": {"host": "r", "table": "t", "ttl": "1h"}}]},
    {
        "checkpoint": {"location": "abfss://c@lake.dfs.core.windows.net/c"},
        "sink": {"files": {"path": "gs://b/out"}},
        "storage": {"azure": {"workloadIdentity": True}, "gcs": {"credentialsSecret": "key"}},
    },
    {"sources": [FILES | {"format": "CSV", "schema": "a INT", "csv": {"separator": ";"}}]},
    {
        "sources": [
            kafka(sasl={"mechanism": "PLAIN", "credentialsSecret": "k"}),
            RATE | {"name": "größe"},
        ]
    },
    {"sources": [FILES | {"format": "json"}], "deadLetters": {"files": {"path": "s3://b/bad"}}},
    {"sources": [kafka(startingOffsets={"x": {"0": 5}}, startingTimestamp="2024-03-01T00:00:00Z")]},
    {"sources": [{"name": "t", "kinesis": {"stream": "s"}}, {"name": "u", "flume": {"port": 1}}]},
    {"sinks": [{"postgres": POSTGRES}, {"kafka": {"bootstrapServers": "a:1", "topic": "x"}}, SINK]},
    {"sink": SINK | {"format": "JSON"}, "trigger": {"once": True}},
    {"savepoints": {"take": ["v1.2"], "delete": ["v1"], "schedule": "*/5 1-3 * * mon"}},
    {"savepoints": {"schedule": "@daily", "beforeUpgrade": True}},
    {"autoscaling": {"minReplicas": 0, "maxReplicas": 1}},
    {"executors": {"resources": {"requests": {"cpu": 0.5, "memory": "1Gi"}, "limits": {"cpu": 1}}}},
    {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]},
]
BAD = [
    *((delay(text), "length of time") for text in ["10", "soon", "-1s", "1 month", ""]),
    ({"sqll": "x"}, "sqll"),
    ({"sources": []}, "at least 1"),
    ({"outputMode": "upsert"}, "append"),
    ({"sources": [RATE | FILES]}, "exactly one"),
    ({"sources": [RATE | {"name": "my-source"}]}, "letters, digits"),
    ({"sources": [RATE | {"schema": "a INT"}]}, "fixed columns"),
    ({"sources": [kafka() | {"format": "json"}]}, "needs a schema"),
    ({"sources": [FILES | {"files": {"path": "adl://b/x"}}]}, "s3://bucket/prefix"),
    ({"sources": [kafka() | {"format": "parquet", "schema": "a INT"}]}, "only files"),
    ({"sources": [kafka(topics=["a b"])]}, "topics"),
    ({"sources": [kafka(topicPattern="x.*")]}, "exactly one"),
    ({"sinks": [{"postgres": POSTGRES}], "outputMode": "update"}, "needs a key"),
    ({"sinks": [{"delta": {"path": "s3://b/d"}}], "outputMode": "update"}, "needs a key"),
    ({"sink": SINK, "sinks": [SINK]}, "not both"),
    ({"python": {"file": "job.py"}}, "sets its own"),
    (
        {"sources": [{"name": "t", "socket": {"host": "h", "port": 1}}], "trigger": {"once": True}},
        "no end",
    ),
    ({"sink": SINK, "outputMode": "update"}, "append"),
    ({"savepoints": {"schedule": "every day"}}, "cron"),
    ({"savepoints": {"take": ["../x"]}}, "take[0]"),
    ({"savepoints": {"take": ["upgrade-20300101T000000Z"]}}, "automatic"),
    ({"savepoints": {"take": ["a"], "delete": ["a"]}}, "both"),
    ({"sink": {}}, "exactly one"),
    ({"trigger": {"once": True, "processingTime": "1s"}}, "exactly one"),
    ({"executors": {"replicas": 0}}, "greater than or equal to 1"),
    ({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}, "minReplicas"),
    ({"autoscaling": {"maxReplicas": 2, "cooldown": "0s"}}, "zero"),
    ({"storage": {"s3": {"workloadIdentity": True, "anonymous": True}}}, "neither"),
    ({"storage": {"azure": {"workloadIdentity": True, "managedIdentity": True}}}, "at most one"),
    ({"sink": {"opensearch": SEARCH}, "outputMode": "update"}, "needs a key"),
    ({"sink": {"opensearch": SEARCH | {"operation": "upsert"}}}, "needs a key"),
]
WITH_PASSWORD = [
    {"checkpoint": {"location": "s3://key:hunter2@b/c"}},
    {"sources": [FILES | {"files": {"path": "s3://key:hunter2/x@b/in"}}]},
    {"sink": {"files": {"path": "s3a://hunter2@b/out"}}},
    {"storage": {"s3": {"endpoint": "http://key:hunter2@minio:9000"}}},
    {"storage": {"s3": {"endpoint": "http://minio:9000/?token=hunter2"}}},
    {"sink": {"kafka": {"bootstrapServers": "user:hunter2@kafka:9092"}}},
    {"sink": {"postgres": POSTGRES | {"host": "user:hunter2@db"}}},
    {"checkpoint": {"location": "wasbs://c:hunter2@lake.blob.core.windows.net/c"}},
    {"sink": {"opensearch": SEARCH | {"hosts": ["https://user:hunter2@search"]}}},
    {"lateRows": {"path": "s3://key:hunter2@b/late"}},
    {"sources": [kafka(schemaRegistry={"url": "https://user:hunter2@registry"})]},
    {"sources": [kafka(bootstrapServers="user:hunter2@kafka:9092")]},
    {"sources": [{"name": "t", "socket": {"host": "user:hunter2@host", "port": 1}}]},
]


def try_out(user, spec):
    url, body = path("streamingqueries", user.namespace), manifest("trial", spec)
    return user.api.call("POST", url, body, dryRun="All", fieldValidation="Strict")["spec"]


def refusals(user, change):
    with pytest.raises(Refusal) as by_server:
        try_out(user, BASE | change)
    with pytest.raises(QueryError) as by_models:
        validated({"spec": BASE | change})
    return json.loads(str(by_server.value))["message"], str(by_models.value)


@pytest.mark.parametrize("change", GOOD, ids=str)
def test_what_a_laptop_takes_is_taken_and_means_the_same(user, change):
    given = validated({"spec": BASE | change}).spec.model_dump()
    given["executors"]["replicas"] = 1
    assert validated({"spec": try_out(user, BASE | change)}).spec.model_dump() == given


@pytest.mark.parametrize(("change", "cause"), BAD, ids=str)
def test_mistakes_fail_at_apply(user, change, cause):
    assert cause in refusals(user, change)[0]


@pytest.mark.parametrize("change", WITH_PASSWORD, ids=str)
def test_f27_a_password_in_the_spec_is_refused_and_not_repeated(user, change):
    assert "hunter2" not in "".join(refusals(user, change))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"sources": [RATE], "sql": "SELECT 1"}, "needs checkpoint.location"),
        (BASE | {"checkpoint": {"location": "checkpoint/"}}, "does not outlive"),
        (BASE | {"sink": {"memory": {}}}, "memory sink"),
    ],
)
def test_what_only_a_laptop_can_do_fails_at_apply(user, spec, cause):
    with pytest.raises(Refusal, match=cause):
        try_out(user, spec)


def test_the_examples_with_a_checkpoint_on_s3_apply(user, repository):
    specs = [
        yaml.safe_load(p.read_text())["spec"] for p in repository.glob("examples/*/query.yaml")
    ]
    shared = [spec for spec in specs if "://" in spec.get("checkpoint", {}).get("location", "")]
    applied = [try_out(user, spec) for spec in shared]
    assert len(applied) >= 2


def test_the_chart_refuses_a_misspelt_value(user, repository):
    done = user.run("helm", "template", repository / "charts/tailrace", "--set=watchNamespace={a}")
    assert done.returncode
    assert "watchNamespace" in done.stderr
