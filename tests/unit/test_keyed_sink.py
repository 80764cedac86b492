"""The keyed sinks' base, on a store whose faults a test chooses."""

import random
import time

import pyarrow as pa
import pytest
from tailrace.connectors.keyed import backoff, lease, requests, sink, versions
from tailrace.connectors.keyed.keys import key_of
from tailrace.connectors.keyed.store import KEY, Failure, KeyedStore, Limits, TooLarge
from tailrace.errors import BadInput, QueryError, Refused, Unavailable

from tests.support.keyed import Driven


class Store(KeyedStore):
    place, limits = "the store", Limits(request_rows=4, request_bytes=40, row_bytes=100)

    def __init__(self, has_key=True):
        self.has_key, self.rows, self.requests = has_key, {}, []
        self.before, self.fails = lambda request: None, lambda value: None

    def encode(self, rows, is_deleted):
        return pa.table({"value": rows["v"]} | ({KEY: rows["k"]} if self.has_key else {}))

    def send(self, request):
        self.before(request)
        if time.monotonic() > request.deadline:
            raise Unavailable("Too late.")
        self.requests.append(request)
        keys, failures = request.rows[KEY] if self.has_key else request.hex_ids(), []
        for n, (key, value) in enumerate(zip(keys, request.rows["value"].to_pylist(), strict=True)):
            if (is_transient := self.fails(value)) is not None:
                failures.append(Failure(n, f"no {value}", is_transient))
            elif request.is_deleted[n]:
                self.rows.pop(key.as_py(), None)
            else:
                self.rows[key.as_py()] = value
        return failures

    def clear(self, version, deadline):
        self.rows.clear()


@pytest.fixture
def driven(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_S", 0.05)
    monkeypatch.setattr(backoff, "_FIRST_PAUSE_S", 0)
    monkeypatch.setattr(backoff, "_LONGEST_PAUSE_S", 0.001)

    def make(store, mode="append", **more):
        connector = sink.keyed_connector(lambda _: store, lambda _: None)
        spec = {"custom": {"type": "test"}}
        return Driven(tmp_path, spec, "k STRING, v STRING", mode, supplied=connector, **more)

    return make


def test_rows_without_a_key_keep_their_ids_on_a_replay(driven):
    query = driven(store := Store(has_key=False))
    for _ in range(2):
        query.write([("a", "same")] * 5, [], [("a", "same")] * 2)
        first = dict(store.rows)
        query.replay()
        assert store.rows == first
    assert len(store.rows) == 14
    assert list(store.rows) == sorted(store.rows)
    assert all(abs(int(each[:8], 16) - time.time()) < 300 for each in store.rows)


@pytest.mark.parametrize("replaces_rows", [True, False])
def test_the_last_row_of_a_key_wins_through_random_faults(driven, request, replaces_rows):
    chance, store, wanted = random.Random(request.config.getoption("--seed")), Store(), {}

    def before(request):
        if len(request) > 1 and chance.random() < 0.2:
            raise TooLarge("Too large.")
        if chance.random() < 0.02:
            raise Unavailable("Down.")

    store.before, store.fails = before, lambda value: chance.random() < 0.2 or None
    store.replaces_rows, query = replaces_rows, driven(store)
    for _ in range(10):
        rows = [(chance.choice("abcde"), "x" * chance.randrange(50)) for _ in range(20)]
        query.write(rows)
        wanted.update(rows)
        assert store.rows == wanted
    for each in store.requests:
        assert len(each) == 1 or (len(each) <= 4 and requests.sizes_of(each.rows).sum() <= 40)


def test_changes_delete_and_replace(driven):
    query = driven(store := Store(), "changes", key=["k"])
    query.write([("a", "1", False), ("b", "2", False)])
    query.write([("a", None, True), ("z", None, True)], [("b", "3", False)])
    query.replay()
    assert store.rows == {"b": "3"}


def test_the_key_must_be_that_of_the_changes(driven):
    destination = driven(Store(), "changes", key=["k"]).context
    assert key_of(destination, [], "it") == key_of(destination, ["K"], "it") == ["k"]
    with pytest.raises(Refused, match=r"is \(k, v\), but the query's changes are by \(k\)"):
        key_of(destination, ["k", "v"], "it")
    with pytest.raises(Refused, match="has the column id, which the query does not give"):
        key_of(destination, ["id"], "it")


def test_complete_mode_clears_once_for_all_tasks(driven):
    query = driven(store := Store(), "complete")
    query.write([("a", "1")], [("b", "2")])
    query.write([], [("b", "3")], [("c", "4")])
    assert store.rows == {"b": "3", "c": "4"}
    query.write([], [])
    assert store.rows == {}


@pytest.mark.parametrize("is_paused_in_a_request", [True, False])
def test_a_late_publisher_undoes_nothing(driven, is_paused_in_a_request):
    query = driven(store := Store())
    late = query.commit([("a", "old")])

    def take_over(request=None):
        store.before = lambda request: None
        query.replay()
        query.write([("a", "new")])

    if is_paused_in_a_request:
        store.before = take_over
    else:
        take_over()
    late()
    assert store.rows == {"a": "new"}


def test_versions_grow_although_the_next_drivers_clock_is_behind(driven, monkeypatch):
    query = driven(store := Store())
    query.write([("a", "1")])
    monkeypatch.setattr(versions.Versions, "_next", 0)
    monkeypatch.setattr(time, "time_ns", lambda: 10**18)
    query.driver = query.new_driver()
    query.write([("a", "2")])
    assert store.requests[0].versions[0] < store.requests[1].versions[0]


def test_a_large_row_is_refused_before_the_commit(driven):
    with pytest.raises(BadInput, match=r"101 bytes, and the store takes 100 .* key is 'b'"):
        driven(Store()).commit([("a", "x"), ("b", "x" * 100)])


def test_a_rejected_row_stops_the_query_without_showing_it_in_public(driven):
    query = driven(store := Store())
    store.fails = lambda value: False if value == "private" else None
    with pytest.raises(QueryError, match="Cannot write a row to the store: no private") as caught:
        query.write([("a", "fine"), ("b", "private")])
    assert "private" not in caught.value.public


def test_a_check_waits_only_for_a_server_that_has_answered_before(driven):
    destination, failures = driven(Store()).context, []

    def check(destination):
        if failures:
            raise failures.pop()

    connector = sink.keyed_connector(lambda _: Store(), check)
    failures.append(Unavailable("Wrong address."))
    with pytest.raises(Unavailable, match="Wrong address"):
        connector.check(destination)
    connector.check(destination)
    failures += [Unavailable("Down.")] * 3
    connector.check(destination)
    assert not failures


def test_a_long_outage_is_left_to_the_driver(driven, monkeypatch):
    monkeypatch.setattr(sink, "STREAM_PATIENCE_S", 0.02)
    query = driven(store := Store())
    store.fails = lambda value: True
    with pytest.raises(Unavailable, match="for now"):
        query.write([("a", "1")])
    store.fails = lambda value: None
    query.replay()
    assert store.rows == {"a": "1"}
