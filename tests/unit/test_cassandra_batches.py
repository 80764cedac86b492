"""How rows are grouped for a cluster of several nodes, by the driver's own map of a ring."""

import random
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from cassandra.metadata import KeyspaceMetadata, Metadata
from cassandra.policies import SimpleConvictionPolicy
from cassandra.pool import Host
from tailrace.connectors.cassandra.requests import groups_of


def test_a_batch_is_small_and_its_rows_have_the_same_replicas(request):
    chance, metadata = random.Random(request.config.getoption("--seed")), Metadata()
    hosts = [Host(f"127.0.0.{n}", SimpleConvictionPolicy) for n in range(1, 5)]
    for host in hosts:
        metadata.add_or_return_host(host)
    metadata.keyspaces["k"] = KeyspaceMetadata(
        "k", True, "SimpleStrategy", {"replication_factor": 2}
    )
    ring = {host: [str(chance.randrange(-(2**63), 2**63)) for _ in range(4)] for host in hosts}
    metadata.rebuild_token_map("Murmur3Partitioner", ring)
    keys = [b"%d" % chance.randrange(400) for _ in range(1000)]
    sizes = np.array([chance.choice([100] * 50 + [2000, 9000]) for _ in keys])
    session = SimpleNamespace(cluster=SimpleNamespace(metadata=metadata))

    groups = list(groups_of(session, "k", pa.array(keys), sizes))

    assert sorted(row for group in groups for row in group.rows) == list(range(len(keys)))
    assert len(groups) < len(keys) / 5
    for rows, routing_key in groups:
        replicas = set(metadata.get_replicas("k", routing_key))
        assert len(replicas) == 2
        assert all(set(metadata.get_replicas("k", keys[row])) == replicas for row in rows)
        assert len({keys[row] for row in rows}) <= 10
        assert len(rows) == 1 or sizes[rows].sum() <= 5 << 10
