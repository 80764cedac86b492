"""Large files are divided by their decoded size, for tables and for streams."""

import gzip
import io
import pickle
import random
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tailrace import QueryError
from tailrace.connectors.files import splits as stream_splits
from tailrace.connectors.files import table
from tailrace.datatypes.ddl import parse_schema
from tailrace.driver import cap
from tailrace.formats.decoding import Request
from tailrace.formats.parquet import ParquetFormat
from tailrace.spec.inputs import Table
from tailrace.storage import Storage

from tests.support.local import running

FIELDS = parse_schema("v BIGINT, s STRING")
REQUEST = Request(fields=FIELDS, schema=FIELDS)


def parquet(count, text="x" * 100, **options):
    rows = pa.table({"v": pa.arange(0, count), "s": pa.repeat(text, count)})
    pq.write_table(rows, data := io.BytesIO(), **options)
    return data.getvalue()


def json_lines(count):
    return b"".join(b'{"v": %d, "s": "x"}\n' % n for n in range(count))


def splits_of(project, format_name):
    spec = Table(name="t", files={"path": str(project.inbox)}, format=format_name)
    return pickle.loads(
        pickle.dumps(table.split_table(spec, Storage(project.root), REQUEST, 100_000))
    )


def numbers(splits):
    return [v for split in splits for rows in split.read() for v in rows["v"].to_pylist()]


@pytest.mark.parametrize(
    ("name", "data", "count"),
    [
        ("a.json", json_lines(20_000), 5),
        ("a.json.gz", gzip.compress(json_lines(20_000)), 1),
        ("a.csv", b"v,s\n" + b"".join(b'%d,"a\nb"\n' % n for n in range(20_000)), 1),
        ("a.parquet", parquet(20_000, row_group_size=1000), 20),
        ("a.parquet", parquet(20_000), 1),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_tables_splits_give_each_row_once_and_in_order(project, name, data, count):
    project.add(data, name)
    splits = splits_of(project, name.split(".")[1])
    assert len(splits) == count
    assert numbers(splits) == list(range(20_000))
    decoded = sum(rows.nbytes for split in splits for rows in split.read())
    assert decoded / 2 < sum(split.size_bytes for split in splits) < decoded * 2


def test_a_split_of_a_file_that_was_replaced_is_refused(project):
    project.add(json_lines(20_000), "a.json")
    splits = splits_of(project, "json")
    project.add(json_lines(30_000), "a.json")
    with pytest.raises(QueryError, match="changed while it was read"):
        numbers(splits)


def test_long_values_after_short_ones_come_in_small_pieces():
    texts = pa.DictionaryArray.from_arrays([0] * 100 + [1] * 20_000, ["", "x" * 5000])
    pq.write_table(pa.table({"s": texts}), data := io.BytesIO(), store_schema=False)
    sizes = [chunk.table.nbytes for chunk in ParquetFormat(REQUEST).read(data, 0, "a")]
    assert max(sizes) < 16 << 20 < sum(sizes) / 4


@pytest.mark.parametrize("seed", range(8))
def test_any_cuts_of_a_parquet_file_give_each_row_once(seed):
    draw = random.Random(seed)
    count, dense = draw.choice([1, 70, 5000, 200_000]), {"v": "DELTA_BINARY_PACKED"}
    group = max(1, count // draw.choice([1, 3, 40]))
    data = parquet(count, "x", row_group_size=group, use_dictionary=["s"], column_encoding=dense)
    cuts = [0, *sorted(draw.sample(range(len(data)), 12)), len(data)]
    decoders = [ParquetFormat(REQUEST), ParquetFormat(REQUEST)]  # Each resumes where it stopped.
    found = [
        chunk.table["v"]
        for start, stop in pairwise(cuts)
        for chunk in draw.choice(decoders).read(io.BytesIO(data), start, "a", stop)
    ]
    assert [v for each in found for v in each.to_pylist()] == list(range(count))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(cap, "FIRST_BYTES", 1 << 20)
    monkeypatch.setattr(cap, "TARGET_S", 1e-6)
    monkeypatch.setattr(stream_splits, "SMALLEST_PARQUET_BYTES", 1 << 20)


@pytest.mark.parametrize("group_rows", [5000, 1_000_000])
def test_a_stream_cuts_parquet_by_decoded_size_across_restarts(project, small_batches, group_rows):
    project.add(parquet(100_000, row_group_size=group_rows, compression="zstd"), "a.parquet")
    spec = project.spec(project.source("v BIGINT, s STRING", format="parquet"), "SELECT v FROM t")
    with running(spec) as first:
        first.loop.step()
        first.loop.step()
    with running(spec) as second:
        second.drain()
    batches = [batch.rows["v"].to_pylist() for batch in first.batches + second.batches]
    assert [v for batch in batches for v in batch] == list(range(100_000))
    assert first.batches
    assert len(batches[0]) <= 20_000  # 2 MiB. The last may take what is left, up to twice that.
    assert max(map(len, batches)) <= 37_000


def test_a_batch_counts_a_gzip_file_by_the_length_of_its_text(project, small_batches):
    for name in ("a.json.gz", "b.json.gz"):
        project.add(gzip.compress(b'{"v": 1}\n' * 300_000), name)
    with running(project.spec(project.source("v BIGINT"), "SELECT v FROM t")) as query:
        assert [len(batch.rows) for batch in query.drain().batches] == [300_000, 300_000]
