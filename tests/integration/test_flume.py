import json
import os
import random
import signal
import socket
import struct
import threading
import time
import zlib
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
from tailrace.checkpoint.log import CheckpointLog
from tailrace.connectors.flume import calls, receiver
from tailrace.errors import Fenced, Unavailable
from tailrace.storage.local import LocalStore

from tests.support.flume import flume_client
from tests.support.local import running
from tests.support.processes import Run, actors, outlive_kill, write_manifest
from tests.support.servers import free_port, or_skip, wait_until


@pytest.fixture(scope="module")
def send():
    with or_skip("Flume's client"), flume_client() as send:
        yield send


def addresses(port):
    sockets = psutil.Process().net_connections()
    return [s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr.port == port]


@contextmanager
def listening(project, sql="SELECT * FROM t", **options):
    port = free_port()
    with running(project.spec({"name": "t", "flume": {"port": port}, **options}, sql)) as query:
        wait_until(lambda: addresses(port), "the receiver")
        yield query, port


def test_any_bytes_and_headers_arrive_plain_or_deflated(project, send):
    chance, sent = random.Random(1), []
    with listening(project, "SELECT value, headers FROM t", format="binary") as (query, port):
        assert addresses(port) == ["127.0.0.1"]
        for compression in ("none", "deflate") * 2:
            for bodies in (
                [b"one\nevent\r\n\0\xff"],
                [b"", bytes(3 << 20), chance.randbytes(300_000)],
                [chance.randbytes(chance.randrange(200)) for _ in range(500)],
            ):
                headers = chance.choice([{}, {"hôte": "a\nb"}, {"": ""}])
                assert send(port, bodies, headers, compression)
                sent += [{"value": body, "headers": list(headers.items())} for body in bodies]
        assert query.drain().table().to_pylist() == sent


def test_bodies_are_decoded_and_a_bad_one_is_set_aside(project, send):
    with listening(project, "SELECT v, headers['host'] FROM t", schema="v INT") as (query, port):
        assert send(port, [b'{\n"v": 1\n}'], {"host": "a"})
        assert send(port, [b'{"v": 2}', b"oops", b'{"v": 3}'], {"host": "b"})
        assert query.drain().rows() == [(1, "a"), (2, "b"), (3, "b")]
    [letter] = project.dead_letters()
    assert (letter["position"], letter["record"]) == ("block 1, record 2", "oops")


def test_nothing_is_acknowledged_unless_logged_for_the_owner(project, send, monkeypatch):
    def fail(*_):
        raise Unavailable("The store is down.")

    with pytest.raises(Fenced), listening(project) as (query, port):
        with monkeypatch.context() as patch:
            patch.setattr(LocalStore, "create", fail)
            assert not send(port, [b"a"])
        assert send(port, [b"b"])
        assert query.drain().rows() == [("b",)]
        assert "The store is down" in query.warnings
        CheckpointLog(LocalStore(str(project.checkpoint)))
        assert not send(port, [b"c"])
        wait_until(lambda: not addresses(port), "the port to be free for the new owner")
        query.drain()


def frame(content, size=None):
    return struct.pack(">III", 1, 1, size or len(content)) + content


def test_bad_and_excessive_requests_are_refused_and_others_go_on(project, send, monkeypatch):
    def refusal(data):
        with socket.create_connection(("127.0.0.1", port), 60) as client, suppress(ConnectionError):
            client.sendall(data)
            assert client.recv(1) == b""
        return query.drain().warnings.splitlines()[-1]

    zeros = struct.pack(">III", 1, 2, 64 << 20) + bytes(64 << 20) + struct.pack(">I", 1)
    with listening(project) as (query, port):
        assert "does not speak Avro RPC" in refusal(b"GET / HTTP/1.1\r\n\r\n")
        assert "uses TLS" in refusal(b"\x16\3\1")
        assert "does not inflate" in refusal(b"\x78\x9c\xff\xff")
        assert "over 64 MiB" in refusal(frame(b"", 1 << 30))
        query.clock.ahead_s += 60
        count = len(query.events)
        assert "over 64 MiB" in refusal(zlib.compress(zeros, 1))
        assert len(query.events) > count
        assert "malformed" in refusal(frame(bytes(20)))
        assert "another Avro protocol" in refusal(frame(bytes(16) + b"\2\4{}" + bytes(17)))
        monkeypatch.setattr(calls, "MAX_ITEMS", 100)
        assert not send(port, [b""] * 51, {"a": "b"})
        assert "over 100 events and headers" in query.drain().warnings
        monkeypatch.setattr(receiver, "MAX_HELD_BYTES", 100_000)
        assert "waiting to be logged" in refusal(frame(bytes(100_001)))
        assert all(send(port, [b"x" * 60_000]) for _ in range(2))
        monkeypatch.setattr(receiver, "MAX_CONNECTIONS", 3)
        with ExitStack() as idle:
            for _ in range(2):
                idle.enter_context(socket.create_connection(("127.0.0.1", port)))
            assert "when 3 were connected" in refusal(b"")
            assert send(port, [b"y"])
        assert query.drain().rows() == [("x" * 60_000,)] * 2 + [("y",)]


def test_a_pod_listens_at_its_own_address(project, monkeypatch):
    monkeypatch.setenv("TAILRACE_POD_IP", "127.0.0.7")
    with listening(project) as (_, port):
        assert addresses(port) == ["127.0.0.7"]


def test_f15_all_that_was_acknowledged_is_processed_after_kill_9(project, send):
    port, tries, acknowledged, done = free_port(), Counter(), [], threading.Event()
    source = {"name": "t", "flume": {"port": port}, "schema": "id INT"}
    spec = project.spec(source, sink=project.file_sink(), executors={"replicas": 1})
    manifest = write_manifest(project.root, spec)

    def keep_sending():
        while not done.is_set():
            ids = range(len(acknowledged), len(acknowledged) + 20)
            tries.update(ids)
            if send(port, [json.dumps({"id": n}).encode() for n in ids]):
                acknowledged.extend(ids)
            else:
                time.sleep(0.2)

    def await_more(run):
        count = len(acknowledged) + 200
        run.wait_for(lambda: len(acknowledged) >= count, "acknowledgements")

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        with Run(manifest, project.root) as run:
            for victim in ("FlumeReceiver", "Driver"):
                await_more(run)
                [target], family = actors(run.process, victim), run.family()
                if victim == "Driver":  # So that it surely dies with blocks that no batch has read.
                    os.kill(target, signal.SIGSTOP)
                    await_more(run)
                os.kill(target, signal.SIGKILL)
            assert run.process.wait(60) == 1
            outlive_kill(family)
    finally:
        done.set()
        sender.join()
    assert len({row["id"] for row in project.written()}) < len(acknowledged)
    with running(spec) as query:
        query.drain()
    written = Counter(row["id"] for row in project.written())
    assert written.keys() >= set(acknowledged)
    assert written <= tries  # Only what was sent again is there again.
