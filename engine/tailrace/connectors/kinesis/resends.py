"""Drops records that the Kinesis Producer Library (KPL) sends twice after a reshard.

The KPL packs records into an aggregate for the shard that it expects. If the aggregate lands in
another shard, the KPL sends all its parts again. If it has learnt of the new shard by then, it
resends only the strays: the parts whose hash keys lie outside that shard.

The Kinesis Client Library drops a whole aggregate that has a stray, and keeps any other. That loses
parts in the second case, and repeats them after a merge. So here the driver holds a suspect
aggregate back until it has seen what follows. It always drops strays, and drops the other parts
only if every one of them has come again.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.records import Json
from tailrace.connectors.kinesis.aggregation import UserRecord, hash_keys, parts_of

# The KPL's partition key for an aggregate. Other producers use their first record's key, and never
# resend.
_KPL_KEY = "a"
# Counted from a shard's first record. A busy producer learns of a reshard with its next request.
_SUSPECT_S = 10.0
_STRAYS_S = 120.0
_COPY_WAIT_S = 10.0
"""How long a copy may take. The KPL resends at once, unless it is throttled."""
_REPEAT_WAIT_S = 2.1 * _COPY_WAIT_S
"""By then, data that recurs at a steady rate has come a third time."""
_ENTRY = np.dtype([("fingerprint", np.int64), ("place", np.int64), ("time_s", np.float64)])


class Resends:
    """Finds the resent records of one shard whose parents are still listed."""

    def __init__(self, shard: str, keys: range, opened_s: float | None) -> None:
        self._shard, self._keys = shard, keys
        self.opened_s = opened_s
        """When the shard's first record arrived."""
        self._taken = self._checked = self._indexed = 0
        """How many records have been taken, have a verdict, and are in the history."""
        self._history = _History()
        self._dropped: dict[int, list[int]] = {}
        """The parts to drop, by the record's place in that count."""

    def decide(self, held: pa.Table, fetched_to_s: float, must_decide: int) -> int:
        """How many of the held records a batch may take. It is at least `must_decide`."""
        times_s = held["arrival_time"].cast(pa.int64()).to_numpy() / 1e6
        if self.opened_s is None:
            self.opened_s = float(times_s[0])
        ages_s = times_s - self.opened_s
        if ages_s[0] >= _STRAYS_S:
            self._history = _History()
        is_aggregate = pc.equal(held["partition_key"], _KPL_KEY).fill_null(False).to_numpy()
        candidates = np.flatnonzero(is_aggregate & (ages_s < _STRAYS_S))
        for index in candidates[candidates >= self._checked - self._taken].tolist():
            self._checked = self._taken + index
            if not (parts := self._if_suspect(held["value"][index].as_py(), ages_s[index])):
                continue
            waited_s = np.inf if index < must_decide else fetched_to_s - times_s[index]
            if waited_s < _COPY_WAIT_S:
                return int(index)
            self._extend_history(held, index, times_s, times_s[index] + _REPEAT_WAIT_S)
            if (dropped := self._verdict(parts, times_s[index], waited_s)) is None:
                return int(index)
            self._dropped[self._checked] = dropped
        self._checked = self._taken + len(held)
        return len(held)

    def take(self, records: pa.Table) -> list[Json]:
        """The parts that executors must drop from these records."""
        first, self._taken = self._taken, self._taken + len(records)
        dropped = {n: self._dropped.pop(n) for n in list(self._dropped) if n < self._taken}
        numbers = records["sequence_number"]
        return [
            {"shard": self._shard, "record": numbers[n - first].as_py(), "parts": parts}
            for n, parts in dropped.items()
            if parts
        ]

    def _if_suspect(self, data: bytes, age_s: float) -> list[UserRecord]:
        if age_s >= _SUSPECT_S and all(key in self._keys for key in hash_keys(data)):
            return []
        parts = parts_of(_KPL_KEY, data)
        return [] if parts[0].key == _KPL_KEY else parts

    def _verdict(self, parts: list[UserRecord], time_s: float, waited_s: float) -> list[int] | None:
        """The parts to drop, or None if it is too early to tell."""
        strays = [n for n, part in enumerate(parts) if part.hash_key not in self._keys]
        own = Counter(_fingerprint(part) for part in parts if part.hash_key in self._keys)
        came_once = False
        for fingerprint, count in own.items():
            places, times_s = self._history.of(fingerprint)
            if (
                np.count_nonzero((places > self._checked) & (times_s < time_s + _COPY_WAIT_S))
                < count
            ):
                return strays
            came_once |= bool(np.count_nonzero(times_s < time_s + _REPEAT_WAIT_S) == 2 * count)
        if not came_once:  # The producer repeats such data itself, as it would a heartbeat.
            return strays
        return list(range(len(parts))) if waited_s >= _REPEAT_WAIT_S else None

    def _extend_history(self, held: pa.Table, index: int, times_s: Any, until_s: float) -> None:
        start = max(index, self._indexed - self._taken)
        if start < len(held) and times_s[start] < until_s:
            # Adds more than is needed now, because each addition sorts the history.
            end = max(start + 1, int(np.searchsorted(times_s, until_s + _SUSPECT_S)))
            keys, values = (held[c][start:end].to_pylist() for c in ("partition_key", "value"))
            self._history.add(
                (_fingerprint(part), self._taken + n, times_s[n])
                for n, key, value in zip(range(start, end), keys, values, strict=True)
                for part in parts_of(key, value)
            )
            self._indexed = self._taken + end


class _History:
    """Where and when each part has arrived."""

    def __init__(self) -> None:
        self._entries = np.empty(0, _ENTRY)
        self._fingerprints = np.empty(0, np.int64)

    def add(self, entries: Iterable[tuple[int, int, float]]) -> None:
        joined = np.concatenate([self._entries, np.fromiter(entries, _ENTRY)])
        self._entries = joined[np.argsort(joined["fingerprint"], kind="stable")]
        self._fingerprints = self._entries["fingerprint"].copy()

    def of(self, fingerprint: int) -> tuple[Any, Any]:
        low, high = np.searchsorted(self._fingerprints, [fingerprint, fingerprint + 1])
        return self._entries["place"][low:high], self._entries["time_s"][low:high]


def _fingerprint(part: UserRecord) -> int:
    return hash((part.key, part.data)) >> 1
