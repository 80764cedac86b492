"""The exchange between threads, over a transport that delays messages at random."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pytest
from tailrace import spill, temporary
from tailrace.errors import ExecutorLost, QueryError
from tailrace.executor import block_store, exchange
from tailrace.executor.block_store import BlockStore, as_table
from tailrace.executor.exchange import Endpoint, Message
from tailrace.executor.local_pool import LocalTransport


class Network:
    def __init__(self, size, seed=0):
        self.endpoints = [Endpoint(self) for _ in range(size)]
        self.random, self.messages = random.Random(seed), 0
        self.is_open = threading.Event()
        self.is_open.set()

    def deliver(self, peer, message):
        self.messages += 1
        self.is_open.wait()
        time.sleep(self.random.choice([0, 0, 0.001]))
        self.endpoints[peer].accept(message)

    def in_background(self, work):
        threading.Thread(target=work, daemon=True).start()

    def open(self, executor, attempt=1):
        return self.endpoints[executor].open(attempt, executor, len(self.endpoints))

    def run(self, task, attempt=1):
        with ThreadPoolExecutor(size := len(self.endpoints)) as threads:
            return list(threads.map(lambda n: task(self.open(n, attempt)), range(size)))


def barrier(end):
    end.enter_barrier()
    end.await_barrier()


def values(tables):
    return [value for rows in tables for value in rows["v"].to_pylist()]


@pytest.mark.parametrize("seed", range(12))
def test_after_a_barrier_each_has_all_its_rows_in_the_order_of_their_senders(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(exchange, "_FAN_OUT", chance.choice([1, 2, 16]))
    monkeypatch.setattr(exchange, "_LEAST_BLOCK_BYTES", chance.choice([64, 512]))
    monkeypatch.setattr(block_store, "BLOCK_BYTES", 512)
    size, buffer_bytes = chance.randint(1, 9), chance.choice([0, 2000, 1 << 20])
    rounds = [
        [
            [
                (
                    chance.randrange(size),
                    [chance.random() for _ in range(chance.choice([0, 3, 99]))],
                )
                for _ in range(chance.randrange(5))
            ]
            for _ in range(size)
        ]
        for _ in range(3)
    ]

    def task(end):
        end.buffer_bytes, received = buffer_bytes, []
        for number, by_sender in enumerate(rounds):
            for peer, sent in by_sender[end.executor]:
                end.send(peer, str(number), pa.table({"v": sent}))
            barrier(end)
            received.append(values(end.receive(str(number))))
        end.flush()
        return received

    assert Network(size, seed).run(task) == [
        [
            [value for sends in by_sender for peer, sent in sends if peer == n for value in sent]
            for by_sender in rounds
        ]
        for n in range(size)
    ]


def test_a_round_without_rows_takes_two_messages_for_each_executor():
    def task(end):
        for peer in range(end.executors):
            end.send(peer, "rows", pa.table({"v": []}))
        barrier(end)
        end.flush()

    (network := Network(200)).run(task)
    assert network.messages == 2 * 199


def test_blocks_of_an_earlier_attempt_are_dropped_and_those_of_a_later_one_are_kept():
    endpoint = Network(2).endpoints[0]
    for attempt in (1, 2, 1):
        endpoint.accept(Message(attempt, 1, [("rows", pa.py_buffer(b"%d" % attempt))]))
    assert [bytes(block) for block in endpoint.open(2, 0, 2).receive_bytes("rows")] == [b"2"]
    with pytest.raises(ExecutorLost):
        endpoint.open(1, 0, 2)


def test_a_cancel_frees_a_task_that_waits_and_stops_one_that_has_not_begun():
    network = Network(2)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(barrier, network.open(0))
        for endpoint in network.endpoints:
            endpoint.cancel(1)
        assert isinstance(waiting.exception(), ExecutorLost)
    with pytest.raises(ExecutorLost):
        network.open(1)
    network.run(barrier, attempt=2)


def test_a_sender_waits_while_its_peer_takes_nothing():
    network, sent = Network(2), []
    network.is_open.clear()
    (sender := network.open(0)).buffer_bytes = 4000
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(
            lambda: [sent.append(sender.send(1, "b", b"x" * 400)) for _ in "-" * 9]
        )
        with pytest.raises(TimeoutError):
            sending.result(0.1)
        assert len(sent) <= 3
        network.is_open.set()
    sender.flush()
    assert network.open(1).size("b") == 9 * 400


def test_messages_from_all_peers_together_fit_in_the_buffer():
    network, sizes = Network(50), []
    network.deliver = lambda peer, message: sizes.append(sum(d.size for _, d in message.blocks))
    (sender := network.open(0)).buffer_bytes = 32 << 20
    sender.send(1, "rows", pa.table({"v": pa.arange(0, 1 << 20)}))
    sender.send(1, "bytes", bytes(8 << 20))
    sender.flush()
    assert 50 * max(sizes) <= 32 << 20
    assert sum(sizes) > 16 << 20


def test_a_full_disk_is_reported_by_the_receiver(monkeypatch):
    def fail(file, data):
        raise temporary.folder_error("the disk is full")

    monkeypatch.setattr(spill.SpillFile, "append", fail)
    sender, receiver = LocalTransport(2).exchanges
    receiver.buffer_bytes = 0
    sender.send(1, "b", b"x")
    with pytest.raises(QueryError, match="the disk is full"):
        barrier(receiver)


def test_a_store_keeps_to_its_limit_and_frees_its_files_as_they_are_read(monkeypatch):
    monkeypatch.setattr(block_store, "_SPILL_FILE_BYTES", 10_000)
    temporary.folder()
    store, descriptors = BlockStore(3000), psutil.Process(os.getpid()).num_fds
    for start in range(0, 5000, 100):
        store.add("rows", 0, pa.table({"v": range(start, start + 100)}))
        assert store.memory_bytes <= 3000
    assert values(map(as_table, store.read("rows"))) == list(range(5000))
    while_spilled = descriptors()
    assert values(map(as_table, store.take("rows"))) == list(range(5000))
    assert descriptors() <= while_spilled - 4
    assert store.memory_bytes == store.size("rows") == 0
