"""The reader gives what confluent-kafka's own consumer does, from a real broker."""

import random
import subprocess
import sys
from contextlib import closing

import pyarrow as pa
import pytest
from confluent_kafka import KafkaException
from kafka.future import Future
from kafka.protocol.consumer import FetchRequest
from tailrace.connectors.kafka.fetching import batches, fetcher, kernels
from tailrace.connectors.kafka.network.connections import Connections
from tailrace.connectors.kafka.polled import Polled
from tailrace.errors import Unavailable

from tests.support.local import run
from tests.support.topics import Topic

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
COLUMNS = ["offset", "key", "value", "headers", "timestamp", "timestampType"]


def fetching(kafka):
    return closing(fetcher.Fetcher(kafka.address, {"security.protocol": "PLAINTEXT"}, None))


def rows_of(messages):
    return list(zip(*(messages.column(name).to_pylist() for name in COLUMNS), strict=True))


def send_some(chance, topic, producer):
    def data():
        size = chance.choices([0, 1, 63, 64, 200, 9000, 70_000], [9, 9, 9, 9, 30, 3, 1])[0]
        return chance.choice([None, chance.randbytes(size), b"a" * size])

    for _ in range(chance.choice([1, 2, 40])):
        headers = [(chance.choice(["", "h", "é"]), data()) for _ in range(chance.choice([0, 0, 3]))]
        time = chance.randrange(1, 10**12)
        partition = chance.randrange(3)
        producer.produce(topic.name, data(), data(), partition, timestamp=time, headers=headers)
    assert producer.flush(60) == 0


def fill(chance, topics):
    """Plain producers and transactions take turns, and some transactions are aborted."""
    plain = [topics[0].producer(**{"compression.type": codec}) for codec in CODECS]
    transactional, begun = [], []
    for codec in CODECS[:3]:
        settings = {"compression.type": codec, "transactional.id": f"{topics[0].name}-{codec}"}
        transactional.append(topics[0].producer(**settings))
        transactional[-1].init_transactions(60)

    def end(producer):
        begun.remove(producer)
        chance.choice([producer.commit_transaction, producer.abort_transaction])(60)

    for _ in range(90):
        producer = chance.choice(chance.choice([plain, transactional]))
        if producer in transactional and producer not in begun:
            producer.begin_transaction()
            begun.append(producer)
        send_some(chance, chance.choices(topics, [6, *[1] * (len(topics) - 1)])[0], producer)
        if producer in begun and chance.random() < 0.4:
            end(producer)
    for producer in list(begun):
        end(producer)


def test_any_range_has_the_consumer_s_records(kafka, pytestconfig, monkeypatch):
    chance = random.Random(pytestconfig.getoption("--seed"))
    # The broker packs these again, as Java's client does.
    topics = [Topic(kafka, 3), *(Topic(kafka, 3, **{"compression.type": c}) for c in CODECS[1:])]
    topics.append(Topic(kafka, 3, **{"message.timestamp.type": "LogAppendTime"}))
    fill(chance, topics)
    expected = {}
    for topic in topics:
        for message in topic.messages():
            expected.setdefault((topic.name, message.partition()), []).append(message)
    expected = {place: rows_of(Polled(messages)) for place, messages in expected.items()}
    assert sum(map(len, expected.values())) > 500
    with fetching(kafka) as source:
        for turn in range(24):
            monkeypatch.setattr(kernels, "_INTERPRETED_BYTES", chance.choice([0, 2**60]))
            monkeypatch.setattr(fetcher, "FETCH_BYTES", chance.choice([100, 30_000, 8 << 20]))
            monkeypatch.setattr(batches, "MOST_RECORDS", chance.choice([3, 16_000]))
            ranges = {place: range(rows[-1][0] + 1) for place, rows in expected.items()}
            if turn:
                ranges = {p: range(*sorted(chance.choices(r, k=2))) for p, r in ranges.items()}
            found = {place: [] for place in ranges}
            for place, offsets, fetched in source.fetch(ranges):
                assert isinstance(fetched._data.obj, pa.Buffer)  # As it was received.
                for records in fetched.records(offsets):
                    found[place] += rows_of(records)
            for place, wanted in ranges.items():
                assert found[place] == [row for row in expected[place] if row[0] in wanted]


def test_a_slow_read_of_tiered_storage_is_waited_for(project, kafka, monkeypatch):
    """As on Kafka 3.7, which cancels such a read when the fetch's wait is over."""
    send, read_s, fetches = Connections.request, 2, []

    def slowly(connections, node, request):
        if not isinstance(request, FetchRequest):
            return send(connections, node, request)
        fetches.append(answer := Future())
        if request.max_wait_ms > read_s * 1000:
            connections._loop.call_later(
                read_s, lambda: send(connections, node, request).add_callback(answer.success) and 0
            )
        return answer

    monkeypatch.setattr(Connections, "request", slowly)
    (topic := Topic(kafka)).send([1])
    assert (run(project.spec(topic.source()), executors=1).rows(), len(fetches)) == ([(1,)], 1)


@pytest.mark.parametrize("is_truncated", [False, True])
def test_a_new_connection_goes_on_unless_the_log_has_changed(kafka, monkeypatch, is_truncated):
    monkeypatch.setattr(fetcher, "FETCH_BYTES", 1)
    topic = Topic(kafka, 1)
    for value in range(4):
        topic.send([value])
    with fetching(kafka) as source:
        parts = source.fetch({(topic.name, 0): range(4)})
        assert next(parts).offsets == range(1)
        source._connections.disconnect(kafka.id)
        if not is_truncated:
            assert [each.offsets.start for each in parts] == [1, 2, 3]
            return
        source._cursors[topic.name, 0].unread = range(9, 12)  # As if the old leader had had more.
        source._requests.clear()
        source._cursors[topic.name, 0].leader = None
        with pytest.raises(KafkaException, match="lacks offsets that have been read"):
            list(parts)


def test_a_quota_is_waited_out_unless_a_batch_exceeds_its_burst(kafka, monkeypatch):
    topic = Topic(kafka, 1)
    topic.send([b"x" * 100_000] * 6, producer=topic.producer(**{"batch.num.messages": 1}))
    topic.send([b"x" * 500_000])
    kafka.limit(topic.name, bytes_per_s=150_000)
    monkeypatch.setattr(fetcher, "FETCH_BYTES", 1)
    with fetching(kafka) as source:
        source._connections.config["client_id"] = topic.name
        while not source._connections.throttled_until:
            parts = source.fetch({(topic.name, 0): range(6)})
            assert [offset for each in parts for offset in each.offsets] == list(range(6))
        monkeypatch.setattr(fetcher, "_HOPELESS_S", 0)
        with pytest.raises(Unavailable, match=r"quota lets nothing through .* 0, at offset 6"):
            list(source.fetch({(topic.name, 0): range(6, 7)}))


@pytest.mark.parametrize("imported", ["", "import kafka"])
def test_a_job_may_have_its_own_module_named_kafka(kafka, tmp_path, imported):
    (topic := Topic(kafka, 1)).send([1, 2])
    (tmp_path / "kafka.py").write_text(f"SERVERS = {kafka.address!r}")
    (job := tmp_path / "job.py").write_text(
        f"""{imported}
from tailrace.connectors.kafka.fetching.fetcher import Fetcher
from kafka import SERVERS
fetcher = Fetcher(SERVERS, {{"security.protocol": "PLAINTEXT"}}, None)
print(sum(len(each.offsets) for each in fetcher.fetch({{({topic.name!r}, 0): range(2)}})))
"""
    )
    assert subprocess.check_output([sys.executable, job], text=True) == "2\n"


def test_short_ranges_of_many_long_partitions_fetch_little_else(kafka, monkeypatch):
    monkeypatch.setattr(fetcher, "FETCH_BYTES", 200_000)
    producer = (topic := Topic(kafka, 20)).producer(**{"batch.num.messages": 5})
    for partition in range(20):
        topic.send([b"x" * 1000] * 100, partition, producer)
    with fetching(kafka) as source:
        parts = list(source.fetch({(topic.name, n): range(5) for n in range(20)}))
    assert sum(len(each.offsets) for each in parts) == 100
    assert sum(each.batches.next_offset for each in parts) < 600
