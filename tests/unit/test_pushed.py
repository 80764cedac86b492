import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
import pytest
from tailrace import QueryError
from tailrace.checkpoint.log import CheckpointLog
from tailrace.connectors.protocols.sources import ReceiverContext
from tailrace.connectors.pushed.blocks import BlockLog, BlockWriter
from tailrace.connectors.pushed.records import RecordWriter
from tailrace.spec.loader import validated
from tailrace.spec.status import Version
from tailrace.state.rows import from_bytes
from tailrace.storage import Storage
from tailrace_operator.desired_spec import desired_spec_of
from tailrace_operator.names import Names
from tailrace_operator.pod_changes import PodChanges
from tailrace_operator.pods import PodPlan
from tailrace_operator.provisioner import Provisioner
from tailrace_operator.settings import Settings
from tailrace_operator.worker_failures import WorkerFailures


def spec_of(*options, kind="flume"):
    sources = [{"name": f"t{n}", kind: each} for n, each in enumerate(options)]
    return {"sources": sources, "sql": "A", "checkpoint": {"location": "s3://b/c"}}


@pytest.fixture
def receiving(tmp_path):
    storage, source = Storage(tmp_path), validated({"spec": spec_of({"port": 1})}).spec.sources[0]
    epoch = CheckpointLog(storage.open(".")).epoch
    return ReceiverContext(spec=source, storage=storage, checkpoint=".", epoch=epoch, first_block=0)


def test_f15_a_receiver_given_up_for_lost_writes_where_a_batch_will_read(receiving):
    log = BlockLog(receiving.storage.open("."), "t0")
    lost, replacement = BlockWriter(receiving), BlockWriter(receiving)
    for _ in range(3):
        replacement.append(b"read", lambda _: False)
    log.discard_before(2)
    lost.append(b"late", lambda _: False)
    assert log.read(3) == b"late"


def test_each_threads_records_are_logged_once(receiving):
    log, writer = BlockLog(receiving.storage.open("."), "t0"), RecordWriter(receiving, bool)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: writer.log(pa.table({"value": [n]})), range(200)))
    logged = pa.concat_tables(from_bytes(log.read(number)) for number in log.sizes())
    assert sorted(logged["value"].to_pylist()) == list(range(200))


class Cluster(dict):
    async def apply(self, body):
        self[body["kind"], body["metadata"]["name"]] = body

    async def create(self, body, dry_run=False):
        if not dry_run:
            await self.apply(body)
        return True

    async def get(self, kind, namespace, name):
        return super().get((kind, name))


def test_flume_gets_a_service_that_admits_only_the_running_specs_peers():
    cluster, settings = Cluster(), Settings(namespace="o", pod_ip="", key_secret="k", image="i")
    provisioner = Provisioner(
        cluster, Names("n", "q", "123456"), settings, b"key", WorkerFailures()
    )

    def start(spec, *roles):
        desired = desired_spec_of("q", spec)
        plan = PodPlan("p", "head", Version(revision=desired.revision, image="i", nonce=0), [])
        changes = PodChanges([replace(plan, role=role) for role in roles], {})
        asyncio.run(provisioner.apply(changes, desired))
        assert not provisioner.pod_problems
        return cluster["NetworkPolicy", "q-123456-flume"]["spec"]["ingress"]

    def pods(namespace, labels):
        selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
        return {"namespaceSelector": selector, "podSelector": {"matchLabels": labels}}

    peers = [{"namespace": "logs"}, {"podLabels": {"a": "b"}}, {"cidr": "10.1.0.0/16"}]
    admitted = [pods("logs", {}), pods("n", {"a": "b"}), {"ipBlock": {"cidr": "10.1.0.0/16"}}]
    rules = start(spec_of({"port": 4141}, {"port": 4242, "allowFrom": peers}), "head", "receiver")
    assert rules == [
        {"from": [pods("n", {"tailrace.dev/sends-to": "q"})], "ports": [{"port": 4141}]},
        {"from": admitted, "ports": [{"port": 4242}]},
    ]
    service = cluster["Service", "q-123456-flume"]["spec"]
    assert [port["port"] for port in service["ports"]] == [4141, 4242]
    assert service["selector"].items() <= cluster["Pod", "p"]["metadata"]["labels"].items()
    assert start(spec_of({"port": 9999}), "check") == rules
    assert start(spec_of({"host": "h", "port": 1}, kind="socket"), "head", "receiver") == []


@pytest.mark.parametrize("peer", [{}, {"cidr": "10.0.0.1/8"}, {"cidr": "::/0", "namespace": "a"}])
def test_a_peer_that_is_unclear_is_refused(peer):
    with pytest.raises(QueryError, match="allowFrom"):
        validated({"spec": spec_of({"port": 1, "allowFrom": [peer]})})


def test_two_sources_cannot_share_a_port():
    with pytest.raises(QueryError, match="listen on port 1"):
        validated({"spec": spec_of({"port": 1}, {"port": 1})})
