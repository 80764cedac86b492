"""Batches keep to their cap in bytes, whatever the size of the messages."""

import pytest
from tailrace.driver import cap

from tests.support.local import run
from tests.support.topics import Topic

CAP = 1 << 20
SMALL, LARGE = b"s" * 50, b"L" * 50_000
LENGTHS = "SELECT length(value) AS n, offset FROM t"


@pytest.fixture(autouse=True)
def fixed_cap(monkeypatch):
    monkeypatch.setattr(cap, "FIRST_BYTES", CAP)
    monkeypatch.setattr(cap, "_MOST_GROWTH", 1)


@pytest.mark.parametrize(
    "partitions",
    [
        [[LARGE] * 100],
        [[SMALL] * 12_000 + [LARGE] * 100],
        [[LARGE] * 60 + [SMALL] * 5_000],
        [[SMALL] * 300, [LARGE] * 100, [SMALL] * 300],
    ],
    ids=["large", "growing", "shrinking", "one partition is large"],
)
def test_a_backlog_is_cut_by_bytes(project, kafka, partitions):
    topic = Topic(kafka, len(partitions))
    for number, values in enumerate(partitions):
        topic.send(values, number)
    query = run(project.spec(topic.source(None), LENGTHS), executors=1)
    sizes = [sum(batch.rows["n"].to_pylist()) for batch in query.batches]
    assert sum(sizes) == sum(len(value) for values in partitions for value in values)
    assert max(sizes) <= 1.5 * CAP
    assert len(sizes) <= 3 * sum(sizes) / CAP + 3


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_continuous_fetches_are_limited_only_if_they_unpack_to_much_more(project, kafka, codec):
    topic = Topic(kafka, 1)
    topic.send(
        [LARGE] * 60, producer=topic.producer(**{"compression.type": codec, "linger.ms": 500})
    )
    query = run(project.spec(topic.source(None), LENGTHS), executors=1)
    assert query.rows() == [(len(LARGE), offset) for offset in range(60)]
    limit = query.loop._sources["t"].starting_position().value.get("fetchBytes")
    assert limit is None if codec == "none" else 0 < limit < 1 << 20
