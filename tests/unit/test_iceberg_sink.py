"""The Iceberg sink, with PyIceberg as its reader. Spark reads it in test_iceberg_with_spark."""

import random
import shutil
import time
import uuid
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg import transforms as theirs
from pyiceberg import types
from pyiceberg.schema import Schema
from tailrace.connectors.iceberg import history, transforms, values
from tailrace.connectors.iceberg.clients import jdbc
from tailrace.connectors.iceberg.sink import IcebergSink
from tailrace.errors import BadInput, Refused, Unavailable

from tests.support.iceberg import Lake
from tests.support.local import run, running


@pytest.fixture
def lake(project):
    return Lake(project)


def keyed(*keys):
    return [{"k": key} for key in keys]


def write_each(lake, keys, **options):
    with running(lake.writing(**options), executors=1) as query:
        for key in keys:
            lake.project.add(keyed(key))
            query.drain()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_type_comes_back_from_a_partitioned_table(lake, version):
    schema = (
        "k BIGINT, `a b` STRING, d DECIMAL(20,2), at TIMESTAMP, n TIMESTAMP_NTZ, day DATE, f FLOAT,"
        " small TINYINT, s STRUCT<x: INT>, l ARRAY<STRUCT<y: BOOLEAN>>, m MAP<STRING, DOUBLE>"
    )
    row = {"k": 1, "a b": "é/%", "d": -1.5, "at": "1969-12-31T23:59:59Z", "f": 0.5, "small": 3}
    row |= {"n": "2020-01-01T00:00:00", "day": "2020-02-03", "s": {"x": 7}, "l": [{"y": True}]}
    lake.project.add([row | {"m": {"a": 1.5}}, {"k": 2}])
    by = ["days(at)", "bucket(4, k)", "`a b`", "truncate(100, d)", "month(day)", "s.x"]
    run(lake.writing(schema, partitionBy=by, tableProperties={"format-version": version}))
    found = lake.rows()
    assert found[0][:3] == (1, "é/%", Decimal("-1.50"))
    assert found[0][5:] == (date(2020, 2, 3), 0.5, 3, {"x": 7}, [{"y": True}], [("a", 1.5)])
    assert found[1][:9] == (2, *[None] * 8)
    assert [row[:9] for row in lake.static_rows()] == [row[:9] for row in found]
    for condition in ("k = 1", "at < '1970-01-01T00:00:00+00:00'", "d < 0", "s.x = 7", "f > 0.1"):
        assert lake.keys(row_filter=condition) == [1]
        assert len(list(lake.table.scan(row_filter=condition).plan_files())) == 1


@pytest.mark.parametrize("seed", range(2))
def test_transforms_agree_with_pyiceberg(seed):
    chance = random.Random(seed)

    def numbers(bits):
        return [chance.randrange(-(2**bits), 2**bits) >> chance.randrange(bits) for _ in range(200)]

    texts = ["".join(chance.choices("aé😀", k=chance.randrange(9))) for _ in range(200)]
    times, cuts = ["year", "month", "day", "bucket[7]"], ["truncate[3]", "bucket[1000]"]
    cases = [
        (types.IntegerType(), numbers(30), cuts),
        (types.LongType(), numbers(62), cuts),
        (types.DecimalType(38, 3), [Decimal(f"{n}e-3") for n in numbers(90)], cuts),
        (types.StringType(), texts, cuts),
        (types.BinaryType(), [text.encode() for text in texts], cuts),
        (types.DateType(), numbers(18), times),
        (types.TimestamptzType(), numbers(55), [*times, "hour"]),
    ]
    for kind, given, names in cases:
        column = pa.array([*given, None], values.as_array([], str(kind)).type)
        for name in names:
            expected = theirs.parse_transform(name).transform(kind)
            result = transforms.result_type(name, str(kind))
            found = [values.scalar_bytes(v, result) for v in transforms.transformed(name, column)]
            wanted = [expected(value) for value in given]
            plain = [int(f"{v:.3f}".replace(".", "")) if type(v) is Decimal else v for v in wanted]
            assert found == [*(values.to_bytes(value, result) for value in plain), None], name


def test_bounds_never_hide_a_row(lake):
    texts = ["a" * 15 + "\ud7ff" + "z", "b" * 15 + "\U0010ffff" + "z", "c" * 40]
    for n, text in enumerate(texts):
        lake.project.add([{"k": n, "s": text, "f": "NaN" if n else 1.0}, {"k": 9, "f": 2.0}])
        run(lake.writing("k BIGINT, s STRING, f DOUBLE"), executors=1)
    for n, text in enumerate(texts):
        assert lake.keys(row_filter=f"s = '{text}'") == [n]
    for condition in ("f IS NAN", "f > 5"):
        assert len(list(lake.table.scan(row_filter=condition).plan_files())) == 2


@pytest.mark.parametrize("seed", range(3))
def test_each_row_comes_once_whatever_fails_and_whoever_else_commits(lake, seed, monkeypatch):
    chance, swap, others = random.Random(seed), jdbc.Client._swap, []
    lake.create()

    def unreliable(client, *arguments):
        fault = chance.choice(["before", "after", "rival", None, None])
        if fault == "rival":
            others.append(-1 - len(others))
            lake.add(others[-1])
        done = fault != "before" and swap(client, *arguments)
        if fault in ("before", "after"):
            raise Unavailable("The answer was lost.")
        return done

    monkeypatch.setattr(jdbc.Client, "_swap", unreliable)
    for key in range(8):
        lake.project.add(keyed(key))
        for _ in range(30):
            try:
                run(lake.writing())
                break
            except Unavailable:
                continue
    assert lake.keys() == sorted([*others, *range(8)])


def test_a_replaced_driver_that_publishes_late_adds_nothing(lake, monkeypatch):
    calls, publish = [], IcebergSink.publish

    def stalled(sink, *arguments):
        calls.append((sink, *arguments))
        raise Unavailable("It stalls.")

    lake.project.add(keyed(1))
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(IcebergSink, "publish", stalled)
        run(lake.writing())
    run(lake.writing())
    publish(*calls[0])
    assert lake.keys() == [1]


def test_a_lost_checkpoint_and_a_rollback_are_refused(lake):
    write_each(lake, range(3))
    shutil.move(lake.project.checkpoint, kept := lake.project.root / "kept")
    with pytest.raises(Refused, match="from the same sources"):
        run(lake.writing())
    shutil.rmtree(lake.project.checkpoint, ignore_errors=True)
    shutil.move(kept, lake.project.checkpoint)
    first = lake.table.snapshots()[0].snapshot_id
    lake.table.manage_snapshots().rollback_to_snapshot(first).commit()
    with pytest.raises(Refused, match="It has gone back"):
        run(lake.writing())
    assert lake.keys() == [0]


def test_complete_mode_replaces_all_rows_even_with_none(lake):
    sql = "SELECT k, count(*) AS n FROM t GROUP BY k HAVING count(*) < 2"
    for keys, expected in [((1, 2), [(1, 1), (2, 1)]), ((1,), [(2, 1)]), ((2,), [])]:
        lake.project.add(keyed(*keys))
        run(lake.writing(sql=sql, mode="complete", partitionBy=["k"]))
        assert lake.rows() == expected


@pytest.mark.parametrize("mode", ["update", "changes"])
def test_rows_replace_those_with_their_key(lake, mode):
    limit = "HAVING count(*) < 3" if mode == "changes" else ""
    spec = lake.writing(sql=f"SELECT k, count(*) n FROM t GROUP BY k {limit}", mode=mode, key=["k"])
    for keys in [(1, 2, None), (2, 3, None), (2,)]:
        lake.project.add(keyed(*keys))
        run(spec)
    kept = [] if limit else [(2, 3)]
    assert lake.rows() == [(1, 1), *kept, (3, 1), (None, 2)]


def test_a_table_that_is_altered_gets_rows_by_its_new_layout(lake):
    lake.create(pa.schema({"k": pa.int64(), "v": pa.string()}))
    with running(lake.writing()) as query:
        lake.table.update_spec().add_identity("k").commit()
        lake.project.add(keyed(1))
        with pytest.raises(Unavailable, match="was altered"):
            query.drain()
    run(lake.writing())
    assert [task.file.partition[0] for task in lake.table.scan().plan_files()] == [1]
    lake.project.add([{"k": 2, "more": {"x": 5}}])
    run(lake.writing("k BIGINT, more STRUCT<x: INT>", mergeSchema=True))
    assert lake.rows() == [(1, None, None), (2, None, {"x": 5})]


def test_uuid_fixed_and_required_columns_are_checked(lake):
    kinds = [types.LongType(), types.UUIDType(), types.FixedType(2)]
    fields = [types.NestedField(n + 1, "kuf"[n], t, required=not n) for n, t in enumerate(kinds)]
    lake.create(Schema(*fields))
    own = uuid.uuid4()
    spec = lake.writing("k BIGINT, u STRING, f STRING", "SELECT k, u, binary(f) AS f FROM t")
    for bad, why in [({}, "NOT NULL"), ({"k": 1, "u": "x"}, "uuid"), ({"k": 1, "f": "x"}, "fixed")]:
        file = lake.project.add([bad])
        with pytest.raises(BadInput, match=why):
            run(spec)
        file.unlink()
        shutil.rmtree(lake.project.checkpoint)
    lake.project.add([{"k": 1, "u": str(own), "f": "ab"}, {"k": 2}])
    run(spec)
    assert lake.rows() == [(1, own, b"ab"), (2, None, None)]
    assert lake.static_rows() == [(1, str(own), b"ab"), (2, None, None)]


@pytest.mark.parametrize(
    ("properties", "options", "named"),
    [
        ({"write.format.default": "orc"}, {}, "write.format.default 'orc'"),
        ({"encryption.key-id": "k"}, {}, "is encrypted"),
        ({"write.parquet.compression-codec": "lzo"}, {}, "compression-codec 'lzo'"),
        ({"write.metadata.metrics.default": "some"}, {}, "metrics mode 'some'"),
        ({}, {"schema": "k DOUBLE"}, "has k as long"),
        ({}, {"schema": "k BIGINT, kk INT"}, "has no column kk"),
        ({}, {"partitionBy": ["k"]}, "unlike partitionBy"),
        ({}, {"partitionBy": ["days(k)"]}, "because k is long"),
        ({}, {"partitionBy": ["bucket(k)"]}, r"bucket\(N, c\)"),
        ({}, {"key": ["id"]}, "The key 'id'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_table_untouched(
    lake, properties, options, named
):
    lake.create(properties=properties)
    lake.project.add(keyed(1))
    before = lake.files()
    with pytest.raises(Refused, match=named):
        run(lake.writing(**options))
    assert lake.files() == before


@pytest.mark.parametrize("version", [2, 3])
def test_small_files_and_manifests_are_merged(lake, version):
    write_each(lake, range(50), tableProperties={"format-version": version})
    assert lake.keys() == list(range(50))
    assert len(list(lake.table.scan().plan_files())) < 32
    assert len(lake.table.current_snapshot().manifests(lake.table.io)) < 20
    assert run(lake.reading()).rows() == [(key,) for key in range(50)]


def test_old_snapshots_expire_but_streams_and_tags_keep_their_rows(lake, monkeypatch):
    monkeypatch.setattr(history, "KEPT_SNAPSHOTS", 5)
    monkeypatch.setattr(history, "SEGMENT_SNAPSHOTS", 4)
    lake.create(properties={"write.metadata.previous-versions-max": "2"})
    first = lake.add(-1).snapshot_id
    lake.table.manage_snapshots().create_tag(first, "first").commit()
    assert run(lake.reading()).rows() == [(-1,)]
    write_each(lake, range(3))
    early = lake.table.current_snapshot().snapshot_id
    write_each(lake, range(3, 50))
    assert len(lake.table.snapshots()) <= 11 and len(lake.files("*.metadata.json")) <= 15
    assert run(lake.reading()).rows() == [(key,) for key in range(50)]
    assert lake.static_rows(versionAsOf=early) == [(-1,), (0,), (1,), (2,)]

    before = len(lake.files())
    history.purge(lake.opened(), time.time() + 1)
    assert len(lake.files()) < before - 60 and not lake.files("expired/*")
    for snapshot in lake.table.snapshots():
        assert lake.keys(snapshot_id=snapshot.snapshot_id)[0] == -1
    everything = [(key,) for key in range(-1, 50)]
    assert run(lake.reading(checkpoint="new", readsExpiredRows=False)).rows() == everything


def test_a_table_that_keeps_its_snapshots_still_sheds_metadata_files(lake, monkeypatch):
    monkeypatch.setattr(history, "KEPT_SNAPSHOTS", 3)
    monkeypatch.setattr(history, "SEGMENT_SNAPSHOTS", 2)
    properties = {"history.expire.max-snapshot-age-ms": "86400000"}
    lake.create(properties=properties | {"write.metadata.previous-versions-max": "1"})
    write_each(lake, range(10))
    assert (len(lake.table.snapshots()), len(lake.files("*.metadata.json"))) == (10, 4)


def test_the_marker_outlasts_its_snapshot(lake):
    write_each(lake, range(2))
    lake.add(9)
    ours = [snapshot.snapshot_id for snapshot in lake.table.snapshots()[:2]]
    lake.table.maintenance.expire_snapshots().by_ids(ours).commit()
    write_each(lake, [2])
    assert lake.keys() == [0, 1, 2, 9]
