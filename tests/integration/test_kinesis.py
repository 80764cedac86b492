import hashlib
import random
import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest
from google.protobuf import descriptor_pb2, proto_builder
from tailrace import QueryError
from tailrace.connectors.kinesis import shard, source
from tailrace.connectors.kinesis import stream as listing
from tailrace.driver import cap
from tailrace.errors import ExecutorLost, Unavailable

from tests.support import kinesis
from tests.support.kinesis import Stream, place_of, shard_id
from tests.support.local import run, running

DAY_S = 86_400


@pytest.fixture(scope="module")
def client():
    with kinesis.serving() as client:
        yield client


@pytest.fixture
def stream(client, monkeypatch, no_aws_settings):
    monkeypatch.setattr(shard, "_FIRST_BACKOFF_S", 0.001)
    return Stream(client, monkeypatch)


def values(query):
    return query.table()["v"].to_pylist()


def test_records_are_read_once_with_their_metadata(project, stream):
    began = datetime.now(UTC).replace(microsecond=0)
    records = [{"Data": b'{"v": %d}' % n, "PartitionKey": f"k{n}"} for n in range(300)]
    records.append({"Data": b"oops", "PartitionKey": "k"})
    put = stream.client.put_records(StreamName=stream.name, Records=records)["Records"]
    arn = stream.client.describe_stream(StreamName=stream.name)["StreamDescription"]["StreamARN"]
    sql = "SELECT v, partition_key, shard_id, sequence_number, arrival_time FROM t"
    spec = project.spec(stream.source(stream=arn, region=None, maxRecordsPerTrigger=70), sql)
    query = run(spec)
    assert [row[:4] for row in query.rows()] == [
        (n, f"k{n}", put[n]["ShardId"], put[n]["SequenceNumber"]) for n in range(300)
    ]
    assert all(began <= row[4] <= datetime.now(UTC) for row in query.rows())
    assert max(batch.progress.counts.input_rows for batch in query.batches) == 70
    [letter] = project.dead_letters()
    assert (
        f"{put[-1]['ShardId']}, sequence number {put[-1]['SequenceNumber']}" in letter["position"]
    )
    stream.put(0, [300])
    assert values(run(spec)) == [300]
    assert not list(project.checkpoint.glob("fetched/t/*"))


def test_a_query_starts_at_latest_or_at_a_time(project, stream):
    stream.put(0, [1])
    time.sleep(0.01)
    since = datetime.now(UTC)
    time.sleep(0.01)
    stream.put(0, [2])
    time.sleep(0.01)
    latest = project.spec(stream.source(startingPosition="latest"))
    assert values(run(latest)) == []
    stream.split(0)
    stream.put(2, [3])
    assert values(run(latest)) == [3]
    elsewhere = {"checkpoint": {"location": str(project.out)}}
    with pytest.raises(QueryError, match="in the future"):
        run(project.spec(stream.source(startingPosition="2999-01-01T00:00Z")) | elsewhere)
    assert values(run(project.spec(stream.source(startingPosition=since)) | elsewhere)) == [2, 3]


def test_a_replay_has_the_same_records_and_fetches_none(project, stream):
    def fail(*_):
        raise ExecutorLost

    spec = project.spec(stream.source())
    stream.put(0, [1, 2])
    with pytest.raises(ExecutorLost), running(spec) as query:
        query.pool.submit = lambda *_: fail
        query.drain()
    stream.put(0, [3])
    stream.calls.clear()
    with running(spec, executors=3) as query:
        query.loop.sample()
        query.loop.step()
        assert (values(query), stream.calls.count("GetRecords")) == ([1, 2], 0)
        assert values(query.drain()) == [1, 2, 3]


def test_resharding_faults_and_restarts_keep_every_record_in_order(project, stream, monkeypatch):
    monkeypatch.setattr(listing, "_LIST_EVERY_S", 1e9)
    chance, sent, got, paged = random.Random(5), [], [], []
    faults = [
        "ProvisionedThroughputExceededException",
        "ExpiredIteratorException",
        "InternalFailure",
    ]

    def before(call, request):
        if call == "ListShards":
            request["MaxResults"] = 3
            paged.append("NextToken" in request)
            if paged[-1]:
                assert "StreamName" not in request
                request["StreamName"] = stream.name  # Which moto needs, and AWS refuses.
        if call == "GetRecords":
            request["Limit"] = min(request["Limit"], 7)
        return call.startswith("Get") and chance.random() < 0.2 and chance.choice(faults)

    def after(call, reply):
        for listed in reply.get("Shards", ()):  # On AWS, no record has this number.
            if "EndingSequenceNumber" in listed["SequenceNumberRange"]:
                listed["SequenceNumberRange"]["EndingSequenceNumber"] += "000"

    def put(*numbers):
        for number in numbers:
            stream.put(number, new := range(len(sent), len(sent) + 20))
            sent.extend(new)

    def work(steps):
        with running(project.spec(stream.source(maxRecordsPerTrigger=15))) as query:
            for step in steps:
                step()
                try:
                    if not query.loop.step():
                        break
                except Unavailable:
                    query.loop.recover()
        got.extend(values(query))

    stream.before, stream.after = before, after
    put(0, 1)
    work([list, lambda: (stream.split(0), put(2, 3)), list])
    work([lambda: (stream.merge(3, 1), put(4)), list, list])
    work([list] * 200)
    assert sorted(got) == sent
    by_shard = [sent[n : n + 20] for n in range(0, 100, 20)]
    for lineage in ([0, 2], [0, 3, 4], [1, 4]):
        expected = [value for number in lineage for value in by_shard[number]]
        assert [value for value in got if value in expected] == expected
    assert any(paged)


@pytest.mark.parametrize("hindrance", ["cap", "throttling", "empty replies"])
def test_f3_a_shard_that_is_behind_holds_the_watermark(project, stream, monkeypatch, hindrance):
    monkeypatch.setattr(source, "_EMPTY_WAIT_S", 0)
    hindered = iter(range(5))

    def before(call, request):
        if call == "GetRecords" and place_of(request["ShardIterator"])[0] == 1:
            is_hindered = hindrance != "cap" and next(hindered, None) is not None
            if is_hindered and hindrance == "throttling":
                return "ProvisionedThroughputExceededException"
            stuck[:] = [request["ShardIterator"]] * is_hindered
        return None

    def after(call, reply):
        if stuck and call == "GetRecords" and place_of(reply["NextShardIterator"])[0] == 1:
            reply.update(Records=[], NextShardIterator=stuck[0], MillisBehindLatest=5000)

    stuck, stream.before, stream.after = [], before, after
    stream.put(0, range(1000, 1100, 10))
    stream.put(1, range(100, 200, 10))
    options = {
        "computed": {"ts": "timestamp_seconds(v)"},
        "watermark": {"column": "ts", "delay": "0s"},
    }
    sql = "SELECT unix_seconds(window.start) v FROM t GROUP BY window(ts, '10 seconds')"
    query = run(project.spec(stream.source(maxRecordsPerTrigger=4) | options, sql))
    assert sorted(values(query)) == [*range(100, 200, 10), *range(1000, 1090, 10)]
    assert ("keeps throttling" in query.warnings) == (hindrance == "throttling")


def test_reads_keep_to_the_rate_and_lag_counts_what_waits(project, stream):
    stream.put(0, range(50))
    began = time.monotonic()
    with running(
        project.spec(stream.source(fetchInterval="250ms", maxRecordsPerTrigger=10))
    ) as query:
        for left in (40, 30, 20):
            query.loop.step()
            query.loop.sample()
            assert query.loop.meter.lags["t"].units == left
        assert not query.drain().loop.step()
    assert 6 <= stream.calls.count("GetRecords") <= 2 * (1 + 4 * (time.monotonic() - began))


def test_available_now_stops_at_what_had_arrived(project, stream):
    stream.put(0, range(600))
    stream.put(1, [600, -1, -2])
    stream.shard(1).records[2].created_at = datetime(2999, 1, 1)
    query = run(project.spec(stream.source(), trigger={"availableNow": True}))
    assert sorted(values(query)) == list(range(601))


def days_later(stream, days):
    def after(call, reply):
        date = formatdate(time.time() + days * DAY_S, usegmt=True)
        reply["ResponseMetadata"]["HTTPHeaders"]["date"] = date

    stream.after = after


def test_f7_records_that_retention_removed_are_reported(project, stream):
    stream.put(0, [1])
    stream.put(1, [2])
    spec = project.spec(stream.source())
    run(spec)
    days_later(stream, 2)
    stream.put(0, [3])
    assert values(run(spec)) == [3]  # Overdue, but nothing has been trimmed.
    days_later(stream, 4)
    stream.put(0, [4, 5])
    for number in (1, 2, 3):
        del stream.shard(0).records[number]
    with pytest.raises(QueryError, match=f"{shard_id(0)} .* retention period of 24 hours"):
        run(spec)
    query = run(project.spec(stream.source(failOnDataLoss=False)))
    assert (values(query), query.progress.totals.skipped) == ([5], 1)


def test_a_stream_that_is_idle_for_days_has_lost_nothing(project, stream):
    for days in (0, 0.7, 1.4):
        days_later(stream, days)
        assert values(run(project.spec(stream.source()))) == []


def test_f8_a_stream_that_was_created_again_stops_the_query(project, stream):
    stream.put(0, [1])
    run(project.spec(stream.source()))
    stream.client.delete_stream(StreamName=stream.name)
    with pytest.raises(QueryError, match="does not exist in eu-west-1"):
        run(project.spec(stream.source()))
    stream.client.create_stream(StreamName=stream.name, ShardCount=1)
    stream.put(0, [2, 3])
    with pytest.raises(QueryError, match="deleted and created again"):
        run(project.spec(stream.source()))
    assert values(run(project.spec(stream.source(failOnDataLoss=False)))) == [2, 3]


def aggregated(keys, records):
    """Encoded by the protobuf library. Two messages end to end are one with repeated fields."""
    kinds = descriptor_pb2.FieldDescriptorProto
    number, data = kinds.TYPE_UINT64, kinds.TYPE_BYTES
    outer, inner = (
        proto_builder.MakeSimpleProtoClass({"a": first, "b": number, "c": data})
        for first in (data, number)
    )
    parts = [outer(a=key) for key in keys]
    parts += [outer(c=inner(a=key, c=data).SerializeToString()) for key, data in records]
    message = b"".join(part.SerializeToString() for part in parts)
    return b"\xf3\x89\x9a\xc2" + message + hashlib.md5(message).digest()


def test_aggregated_records_are_taken_apart(project, stream):
    packed = aggregated([b"a", b"b"], [(1, b"x" * 200), (0, b""), (1, b"z")])
    impostors = [packed[:-1], aggregated([], [(0, b"no key")]), b"plain"]
    stream.put(0, [packed, *impostors])
    sql = "SELECT sequence_number, sub_sequence_number, partition_key, value FROM t"
    assert run(project.spec(stream.source(None) | {"format": "binary"}, sql)).rows() == [
        *(("1", 0, "b", b"x" * 200), ("1", 1, "a", b""), ("1", 2, "b", b"z")),
        *((str(n), 0, "key", data) for n, data in enumerate(impostors, 2)),
    ]


def keys_in(stream, number):
    low, high = stream.shard(number).starting_hash, stream.shard(number).ending_hash
    keys = (b"k%d" % n for n in range(100))
    return [key for key in keys if low <= int(hashlib.md5(key).hexdigest(), 16) <= high]


def sent_at(stream, number, seconds, data, key):
    """Seconds from an hour ago."""
    stream.put(number, [data], key if isinstance(key, str) else key.decode())
    *_, record = stream.shard(number).records.values()
    record.created_at += timedelta(seconds=seconds - 3600)


def texts(project, stream, **options):
    return project.spec(stream.source(None, **options), "SELECT value AS v FROM t")


@pytest.mark.parametrize("most", [1, None])
@pytest.mark.parametrize("sent_again", ["all parts", "the strays", "nothing"])
def test_an_aggregate_that_a_split_misroutes_gives_each_row_once(project, stream, sent_again, most):
    stream.split(0)
    first, second, stray = *keys_in(stream, 2)[:2], keys_in(stream, 3)[0]
    parts = [(0, b"x"), (1, b"stray"), (2, b"y"), (0, b"x")]
    outer_key = first if sent_again == "nothing" else "a"  # The library's own is "a".
    sent_at(stream, 2, 0, aggregated([first, stray, second], parts), outer_key)
    if sent_again != "nothing":
        sent_at(stream, 3, 1, b"stray", stray)
    if sent_again == "all parts":
        sent_at(stream, 2, 1, aggregated([first], [(0, b"x"), (0, b"x")]), "a")
        sent_at(stream, 2, 1, b"y", second)
    sent_at(stream, 2, 2, b"x", first)  # A twin, and no copy.
    got = values(run(texts(project, stream, maxRecordsPerTrigger=most)))
    assert sorted(got) == ["stray", "x", "x", "x", "y"]


@pytest.mark.parametrize(
    ("later", "rows"),
    [
        ({1: "xy"}, "xy"),
        ({1: "x", 3: "yz"}, "xyz"),
        ({}, "xy"),
        ({1: "x"}, "xxy"),
        ({8: "xy", 16: "xy"}, "xxxyyy"),
        ({15: "xy"}, "xxyy"),
    ],
    ids=["copied", "copied apart", "not copied", "a twin", "heartbeats", "late twins"],
)
def test_after_a_merge_only_a_whole_copy_replaces_an_aggregate(project, stream, later, rows):
    stream.merge(0, 1)
    for seconds, data in {0: "xy", **later}.items():
        packed = aggregated([b"k"], [(0, each.encode()) for each in data])
        sent_at(stream, 2, seconds, *((packed, "a") if data[1:] else (data.encode(), "k")))
    assert "".join(sorted(values(run(texts(project, stream))))) == rows


def test_an_aggregate_waits_for_its_copy_through_a_restart(project, stream, monkeypatch):
    monkeypatch.setattr(source, "_EMPTY_WAIT_S", 0)
    stream.merge(0, 1)
    stream.put(2, [b"before"])
    stream.put(2, [aggregated([b"key"], [(0, b"x"), (0, b"y")])], "a")
    with running(texts(project, stream)) as query:
        for _ in range(4):
            query.loop.step()
        query.loop.close()
        assert values(query) == ["before"]
    stream.put(2, [b"x", b"y"])
    days_later(stream, 0.01)
    assert values(run(texts(project, stream))) == ["x", "y"]


def expiring_after_the_first_read(stream, monkeypatch, count):
    def expire(call, reply):
        if call == "GetRecords" and reply["Records"] and 1 in records:
            for number in range(1, count + 1):
                del records[number]

    monkeypatch.setattr(shard, "_MOST_RECORDS", 1000)
    stream.put(0, range(1100))
    records = stream.shard(0).records
    for record in records.values():
        record.created_at -= timedelta(days=1, seconds=1)
    stream.after = expire


def test_earliest_gets_ahead_of_retention_on_a_full_stream(project, stream, monkeypatch):
    expiring_after_the_first_read(stream, monkeypatch, 300)
    query = run(project.spec(stream.source(), trigger={"availableNow": True}))
    assert (values(query), query.progress.totals.skipped) == (list(range(1100)), 0)


def test_a_new_query_that_retention_overtakes_leaves_no_gap(project, stream, monkeypatch):
    expiring_after_the_first_read(stream, monkeypatch, 1050)
    with pytest.raises(QueryError, match="some minutes after the oldest record"):
        run(project.spec(stream.source()))
    query = run(project.spec(stream.source(failOnDataLoss=False)))
    assert (values(query), query.progress.totals.skipped) == (list(range(1050, 1100)), 1)


def test_a_starting_time_that_retention_passes_stops_the_query(project, stream):
    since = datetime.now(UTC) - timedelta(hours=23)
    spec = project.spec(stream.source(startingPosition=since))
    with running(spec):
        pass
    days_later(stream, 0.1)
    with pytest.raises(QueryError, match="retention period"):
        run(spec)


def test_large_records_after_small_ones_stay_within_a_batch_s_cap(project, stream, monkeypatch):
    monkeypatch.setattr(cap, "FIRST_BYTES", 1 << 20)
    stream.put(0, [b"x" * 100_000] * 30 + [b"y"] * 3000)
    with running(texts(project, stream), executors=1) as query:
        query.loop.step()
        query.loop.close()
        assert 0 < sum(map(len, values(query))) <= 1.1 * (1 << 20)


def test_f27_keys_come_only_from_where_the_user_put_them(project, stream, monkeypatch):
    spec = project.spec(stream.source(workloadIdentity=True))
    stream.before = lambda *_: "InvalidSignatureException"
    with pytest.raises(QueryError, match="Check the keys") as refusal:
        run(spec)
    assert "secret" not in str(refusal.value)
    stream.before = lambda *_: None
    for name in kinesis.KEYS:
        monkeypatch.delenv(name)
    with pytest.raises(QueryError, match="no keys were found"):
        run(spec)
    monkeypatch.setenv("TAILRACE_POD_IP", "127.0.0.1")
    with pytest.raises(QueryError, match="given no identity"):
        run(spec)
    (token := project.root / "token").write_text("from the service account")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", stream.client.meta.endpoint_url)
    stream.put(0, [1])
    assert values(run(spec)) == [1]
    for name, value in kinesis.KEYS.items():
        monkeypatch.setenv(f"{name}_T", value)
    stream.put(0, [2])
    assert values(run(project.spec(stream.source(credentialsSecret="aws")))) == [2]
