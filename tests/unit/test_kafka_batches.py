"""Record batches that today's brokers and producers do not make: old, damaged and vast ones."""

import random
import struct
from contextlib import suppress

import pyarrow as pa
import pytest
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from tailrace.connectors.kafka.fetching import kernels
from tailrace.connectors.kafka.fetching.batches import Batches
from tailrace.connectors.kafka.fetching.compression import Damaged

CODECS = [None, "gzip", "snappy", "lz4", "zstd"]
COLUMNS = ["offset", "key", "value", "headers", "timestamp", "timestampType"]
ALL = range(2**40)


@pytest.fixture(params=[0, 2**60], ids=["compiled", "interpreted"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(kernels, "_INTERPRETED_BYTES", request.param)


def batch(first, values, codec=None, headers=()):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**30)
    for n, value in enumerate(values):
        builder.append(n, 1000 - n, b"k", value, list(headers))
    data = builder.build()
    if codec:
        data[61:], data[22] = pa.compress(data[61:], codec, asbytes=True), CODECS.index(codec)
    struct.pack_into(">qi", data, 0, first, len(data) - 12)
    return bytes(data)


def rows(data, wanted=ALL):
    return [
        row
        for records in Batches(data).records(wanted)
        for row in zip(*(records.column(name).to_pylist() for name in COLUMNS), strict=True)
    ]


@pytest.mark.parametrize("codec", CODECS)
def test_a_last_batch_that_is_cut_off_is_left_for_the_next_fetch(either_way, codec):
    first, second = batch(5, [b"a", None], codec), batch(9, [b"b"], codec)
    for size in range(len(second)):
        assert Batches(first + second[:size]).next_offset == 7
    assert [row[:3] for row in rows(first + second, range(6, 10))] == [
        (6, b"k", None),
        (9, b"k", b"b"),
    ]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_a_vast_batch_is_unpacked_a_few_megabytes_at_a_time(codec):
    values = [bytes([n % 7]) * (50_000 + n) for n in range(300)] + [b"x" * 5_000_000, b"y"]
    found = list(Batches(batch(0, values, codec)).records(ALL))
    assert [value for each in found for value in each.column("value").to_pylist()] == values
    assert max(len(each.data) for each in found) < 9 << 20


@pytest.mark.parametrize("codec", [0, 1])
@pytest.mark.parametrize("magic", [0, 1])
def test_messages_from_before_kafka_0_11(magic, codec):
    builder = LegacyRecordBatchBuilder(magic, codec, 2**20)
    first = 0 if magic and codec else 7  # Only in that case are the inner offsets relative.
    builder.append(first, 1000, None, b"a")
    builder.append(first + 2, 900, b"k", None)
    data = builder.build()
    if codec:
        struct.pack_into(">q", data, 0, 9)
    times = [(1000, 0), (900, 0)] if magic else [(-1, -1)] * 2
    assert rows(bytes(data) + batch(10, [b"new"])) == [
        (7, None, b"a", None, *times[0]),
        (9, b"k", None, None, *times[1]),
    ]


@pytest.mark.parametrize("codec", CODECS)
def test_damage_is_reported_alike_by_both_kinds_of_loop(codec, monkeypatch):
    chance, refused = random.Random(1), 0
    sound = batch(0, [b"a" * 70, None, b""], codec, [("h", b"v")]) + batch(3, [b"b"], codec)
    for _ in range(200):
        data, outcomes = bytearray(sound), []
        at, size = chance.randrange(len(data)), chance.choice([1, 1, 12])
        data[at : at + size] = chance.choice([b"\xff" * size, chance.randbytes(size)])
        for limit in (0, 2**60):
            monkeypatch.setattr(kernels, "_INTERPRETED_BYTES", limit)
            outcomes.append(None)
            with suppress(Damaged):
                outcomes[-1] = rows(bytes(data))
        assert outcomes[0] == outcomes[1]
        refused += outcomes[0] is None
    assert refused > 20
