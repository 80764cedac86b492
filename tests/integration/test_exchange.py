"""The exchange between real executor processes."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pyarrow as pa
import pytest
from pyarrow import flight as arrow_flight
from tailrace.dataflow import flight
from tailrace.dataflow.shared_tables import share
from tailrace.errors import BadInput, ExecutorLost, QueryError
from tailrace.runtime import cluster, executors
from tailrace.runtime.session import Session

from tests.support.servers import wait_until, write_certificate
from tests.support.task_worker import TaskWorker


@pytest.fixture(scope="module")
def session():
    with Session(calls_back=True) as session:
        yield session


@pytest.fixture
def driver(session):
    return session.driver(2)


@contextmanager
def borrowed(driver):
    pool = driver.pool(TaskWorker, 2, 0)
    try:
        yield pool
    finally:
        pool.close()


def run(pool, task):
    def is_ready():
        pool.apply_resize(0.1)
        return pool.size == 2

    wait_until(is_ready, "the executors")
    return pool.compute([task, task], pool.poll)


def swap(text):
    def task(exchange):
        exchange.send(1 - exchange.executor, "text", f"{text} of {exchange.executor}".encode())
        yield
        return [bytes(block).decode() for block in exchange.receive_bytes("text")]

    return task


def once(function):
    def task(exchange):
        yield
        return function()

    return task


def test_rows_beyond_the_buffer_come_back_from_disk_in_blocks(driver):
    def task(exchange):
        exchange.buffer_bytes = 1 << 20
        for peer in range(2):
            exchange.send(peer, "rows", pa.table({"v": pa.arange(0, 3_000_000)}))
        yield
        in_memory = pa.total_allocated_bytes()
        sums = [rows["v"].to_numpy().sum() for rows in exchange.receive("rows")]
        return in_memory < 12 << 20, len(sums) > 8, sum(sums)

    with borrowed(driver) as pool:
        assert run(pool, task) == [(True, True, 3_000_000 * 2_999_999)] * 2


def test_a_call_without_the_token_is_refused_and_the_port_is_on_loopback(driver):
    with borrowed(driver) as pool:
        address, pid = run(pool, once(lambda: (flight.address(), os.getpid())))[0]
        host, port = address.rsplit(":", 1)
        bound = [c.laddr for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]
        assert {ip.removeprefix("::ffff:") for ip, each in bound if each == int(port)} == {host}
        assert host == "127.0.0.1"
        no_blocks = "deliver", pool._run, 0, 1, []
        action = arrow_flight.Action(json.dumps(no_blocks), b"")
        for headers in ([], [(b"authorization", b"Bearer wrong")], [(b"authorization", b"")]):
            options = arrow_flight.FlightCallOptions(headers=headers)
            with (
                arrow_flight.connect(f"grpc://{address}") as client,
                pytest.raises(arrow_flight.FlightUnauthenticatedError, match="token"),
            ):
                list(client.do_action(action, options))
        assert list(flight.call(address, *no_blocks)) == []


def test_with_rays_tls_a_call_needs_the_certificate_too(driver, tmp_path, monkeypatch):
    write_certificate(tmp_path, "127.0.0.1")
    monkeypatch.setattr(flight, "_process", flight._Process())
    monkeypatch.setitem(flight.actions, "echo", lambda body: [body])
    monkeypatch.setenv("RAY_USE_TLS", "1")
    for name, file in {"SERVER_CERT": "crt", "SERVER_KEY": "key", "CA_CERT": "crt"}.items():
        monkeypatch.setenv(f"RAY_TLS_{name}", str(tmp_path / f"tls.{file}"))
    cluster.configure_exchange("token")
    address = flight.address()
    assert list(map(bytes, flight.call(address, "echo", body=b"rows"))) == [b"rows"]
    options = arrow_flight.FlightCallOptions(headers=[(b"authorization", b"Bearer token")])
    for scheme, root in (("grpc", None), ("grpc+tls", (tmp_path / "tls.crt").read_bytes())):
        with (
            arrow_flight.connect(f"{scheme}://{address}", tls_root_certs=root) as client,
            pytest.raises(arrow_flight.FlightUnavailableError),
        ):
            list(client.do_action(arrow_flight.Action('["echo"]', b""), options))


def test_a_failure_frees_the_peer_is_reported_and_leaves_no_blocks(driver):
    def task(exchange):
        exchange.send(1 - exchange.executor, "text", b"left over")
        if exchange.executor:
            raise BadInput("The second one's own failure.")
        yield

    with borrowed(driver) as pool:
        with pytest.raises(BadInput, match="own failure"):
            run(pool, task)
        assert run(pool, swap("new")) == [["new of 1"], ["new of 0"]]


@pytest.mark.parametrize("kind", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_executor_does_not_hang_its_peer(driver, kind, monkeypatch):
    def task(exchange):
        if exchange.executor:
            os.kill(os.getpid(), kind)
        while True:
            exchange.send(1 - exchange.executor, "text", bytes(1 << 20))
            exchange.flush()
        yield

    with borrowed(driver) as pool:
        before = run(pool, once(os.getpid))
        monkeypatch.setattr(executors, "SILENCE_S", 1.0)
        with pytest.raises(ExecutorLost):
            run(pool, task)
        assert run(pool, swap("new")) == [["new of 1"], ["new of 0"]]
        assert len({*before} & {*run(pool, once(os.getpid))}) == 1


def test_a_task_at_a_barrier_holds_up_no_other_query(driver, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")

    def held_up(exchange):
        if exchange.executor:
            gate.read_bytes()
        yield
        return os.getpid()

    with borrowed(driver) as slow, borrowed(driver) as quick, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(run, slow, held_up)
        with gate.open("wb"):
            processes = run(quick, once(os.getpid))
            assert not waiting.done()
        assert sorted(waiting.result()) == sorted(processes)


def test_relayed_tasks_give_their_rows_and_their_failures(session, project, monkeypatch):
    monkeypatch.setattr("tailrace.runtime.pool.RELAY_GROUP", 2)
    sql = "SELECT k, sum(12 div v) AS n FROM t GROUP BY k"
    options = {"outputMode": "complete", "executors": {"replicas": 3}}
    query = session.start({"spec": project.spec(project.source("k INT, v INT"), sql, **options)})
    wait_until(lambda: query.control(None).executors == 3, "the executors")
    for _ in range(2):
        project.add({"k": k, "v": 4} for k in range(30))
        query.process_all_available()
    assert query.table().sort_by("k").to_pylist() == [{"k": k, "n": 6} for k in range(30)]
    project.add([{"k": 0, "v": 0}])
    with pytest.raises(QueryError, match="DIVIDE_BY_ZERO"):
        query.process_all_available()


def test_shared_tables_are_read_by_any_process_until_they_are_released(driver):
    class Numbers:
        def __init__(self):
            self.unpicklable = threading.Lock()

        def read(self, start, stop):
            return (pa.table({"v": [n]}) for n in range(start, stop))

    def read(handle):
        return pa.concat_tables(handle.read(1, 3))["v"].to_pylist()

    with borrowed(driver) as pool:
        handles = [share(Numbers()), *run(pool, once(lambda: share(Numbers())))]
        assert run(pool, once(lambda: [read(each) for each in handles])) == [[[1, 2]] * 3] * 2
        for handle in handles:
            assert read(handle) == [1, 2]
            handle.release()
            with pytest.raises(ExecutorLost):
                read(handle)
