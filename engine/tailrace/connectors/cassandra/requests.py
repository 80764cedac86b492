"""Sending rows in small unlogged batches, each to a node that holds all of its rows."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from cassandra.cluster import ResponseFuture, Session
from cassandra.query import BatchStatement, BatchType, BoundStatement

from tailrace.connectors.cassandra.cluster import is_transient
from tailrace.connectors.keyed.store import Failure

# Cassandra warns of a batch with more partitions or bytes than these.
_BATCH_PARTITIONS, _BATCH_BYTES = 10, 5 << 10
_BATCH_ROWS = 100
_IN_FLIGHT = 32


class Group(NamedTuple):
    rows: list[int]
    routing_key: bytes


def groups_of(
    session: Session, keyspace: str, partitions: pa.Array, sizes: np.ndarray
) -> Iterator[Group]:
    """The groups for different nodes take turns, so that all nodes work at once."""
    coded = partitions.dictionary_encode()
    keys, codes = coded.dictionary.to_numpy(zero_copy_only=False), np.asarray(coded.indices)
    owners = _owners(session, keyspace, keys)[codes]
    order = np.lexsort((codes, owners))
    shares = [
        deque(_cut(rows, codes[rows], np.cumsum(sizes[rows])))
        for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    ]
    while shares := [share for share in shares if share]:
        for rows in (share.popleft() for share in shares):
            yield Group(rows, keys[codes[rows[0]]])


def _owners(session: Session, keyspace: str, keys: np.ndarray) -> np.ndarray:
    """The same number for keys that have the same replicas."""
    metadata, numbers = session.cluster.metadata, dict[frozenset[Any], int]()
    if not (tokens := metadata.token_map) or len(metadata.all_hosts()) == 1:
        return np.zeros(len(keys), int)
    hashes = np.array(list(map(tokens.token_class.hash_fn, keys)))
    ring = np.array([token.value for token in tokens.ring])
    ranges, places = np.unique(np.searchsorted(ring, hashes) % len(ring), return_inverse=True)
    replicas = (frozenset(tokens.get_replicas(keyspace, tokens.ring[n])) for n in ranges)
    return np.array([numbers.setdefault(each, len(numbers)) for each in replicas])[places]


def _cut(rows: np.ndarray, codes: np.ndarray, ends: np.ndarray) -> Iterator[list[int]]:
    ordinals = np.append(0, np.cumsum(np.diff(codes) != 0))
    by_partitions = np.searchsorted(ordinals, ordinals + _BATCH_PARTITIONS)
    by_bytes = np.searchsorted(ends, np.append(0, ends[:-1]) + _BATCH_BYTES, "right")
    stops, listed, start = np.minimum(by_partitions, by_bytes).tolist(), rows.tolist(), 0
    while start < len(listed):
        stop = max(start + 1, min(stops[start], start + _BATCH_ROWS))
        yield listed[start:stop]
        start = stop


def execute(
    session: Session, statements: Sequence[BoundStatement], groups: Iterable[Group]
) -> list[Failure]:
    """After a transient failure it sends no more, and the rest count as failed too."""
    waiting = deque[tuple[Group, ResponseFuture]]()
    failures: list[Failure] = []

    def await_oldest() -> None:
        group, answer = waiting.popleft()
        try:
            answer.result()
        except Exception as error:
            failures.extend(Failure(n, str(error)[:500], is_transient(error)) for n in group.rows)

    for group in groups:
        if failures:
            failures += [Failure(row, failures[0].reason, True) for row in group.rows]
            continue
        waiting.append((group, session.execute_async(_request(statements, group))))
        if len(waiting) >= _IN_FLIGHT:
            await_oldest()
    while waiting:
        await_oldest()
    return failures


def _request(statements: Sequence[BoundStatement], group: Group) -> BoundStatement | BatchStatement:
    first = statements[group.rows[0]]
    if len(group.rows) == 1:
        return first
    batch = BatchStatement(BatchType.UNLOGGED, consistency_level=first.consistency_level)
    batch.keyspace, batch.routing_key = first.keyspace, group.routing_key
    for row in group.rows:
        batch.add(statements[row])
    return batch
