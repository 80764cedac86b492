"""The sink's record batches and partitions, judged by kafka-python's reader and hash."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from kafka.partitioner.default import murmur2
from kafka.record.default_records import DefaultRecordBatch
from tailrace import native
from tailrace.connectors.kafka.producing.batches import Stamp, batches_of
from tailrace.connectors.kafka.producing.compression import Compression
from tailrace.connectors.kafka.producing.partitioner import partitions_of

from tests.support.messages import fields_of, random_messages


@pytest.fixture(params=[True, False], ids=["compiled", "interpreted"])
def chance(request, monkeypatch):
    monkeypatch.setattr(native, "is_worth_compiling", lambda *_: request.param)
    return random.Random(request.config.getoption("--seed"))


@pytest.mark.parametrize("most_bytes", [1, 500, 1_000_000])
def test_batches_are_full_and_hold_each_partitions_rows_in_order(chance, most_bytes):
    rows = random_messages(chance, 400, 1)
    partitions = np.array([chance.choice([0, 7, 300]) for _ in range(len(rows))])
    found, last_size = {}, {}
    for batch in batches_of(rows, partitions, most_bytes, Compression()):
        read = DefaultRecordBatch(data := batch.stamped(Stamp(2**40, 3, 17, True)))
        assert read.validate_crc()
        assert (read.producer_id, read.producer_epoch, read.base_sequence) == (2**40, 3, 17)
        assert read.is_transactional
        records = list(read)
        assert [each.offset for each in records] == list(range(batch.records))
        assert {each.timestamp for each in records} == {batch.time_ms}
        assert len(data) <= most_bytes or len(records) == 1
        assert last_size.get(batch.partition, most_bytes) + len(data) > most_bytes
        last_size[batch.partition] = len(data)
        found.setdefault(batch.partition, []).extend((r.key, r.value, r.headers) for r in records)
    assert found == {
        n: list(map(fields_of, rows.filter(partitions == n).to_pylist())) for n in (0, 7, 300)
    }


def test_a_batch_may_fill_its_limit_to_the_byte(chance):
    rows, partitions = pa.table({"value": ["x" * 57] * 100}), np.zeros(100, int)

    def counts(most_bytes):
        return [each.records for each in batches_of(rows, partitions, most_bytes, Compression())]

    [whole] = batches_of(rows, partitions, 10**6, Compression())
    size = len(whole.stamped(Stamp(0, 0, 0, False)))
    assert (counts(size), counts(size - 1)) == ([100], [99, 1])


@pytest.mark.parametrize("name", ["gzip", "snappy", "LZ4", "zstd"])
@pytest.mark.parametrize("level", [-1, 0, 12])
def test_records_are_compressed_only_if_that_shrinks_them(name, level):
    noise, compression = random.Random(0).randbytes(70_000), Compression(name, level)
    assert compression.packed(memoryview(noise)) == (0, noise)
    codec, body = compression.packed(memoryview(mixed := noise + bytes(100_000)))
    assert codec == ["gzip", "snappy", "LZ4", "zstd"].index(name) + 1
    assert pa.decompress(body, len(mixed), name, asbytes=True) == mixed


def test_a_row_goes_to_its_own_partition_or_else_to_its_keys(chance):
    rows = random_messages(chance, 500, 11)
    expected = [
        row["partition"]
        if row["partition"] is not None
        else (4 if row["key"] is None else (murmur2(row["key"]) & 0x7FFFFFFF) % 11)
        for row in rows.to_pylist()
    ]
    assert partitions_of(rows, 11, [4]).tolist() == expected


def test_rows_without_keys_are_spread_over_the_partitions_that_have_leaders():
    rows = pa.table({"value": [b"x" * 100] * 9000})
    assert Counter(partitions_of(rows, 5, [0, 2, 4]).tolist()) == {0: 3000, 2: 3000, 4: 3000}
    few = [frozenset(partitions_of(rows[:10], 2, [0, 1]).tolist()) for _ in range(100)]
    assert set(few) == {frozenset([0]), frozenset([1])}
