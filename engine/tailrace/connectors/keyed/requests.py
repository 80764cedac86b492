"""Cutting rows into requests, and sending each until the store has applied all of it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.keyed.backoff import Backoff
from tailrace.connectors.keyed.lease import Lease
from tailrace.connectors.keyed.store import KEY, KeyedStore, Limits, Request, TooLarge
from tailrace.errors import QueryError, Unavailable

_SIZED = (pa.binary(), pa.string(), pa.large_binary(), pa.large_string())


class Superseded(Exception):
    """Another process has published the batch."""


def sizes_of(rows: pa.Table | pa.RecordBatch) -> np.ndarray:
    lengths = (pc.binary_length(each).fill_null(0) for each in rows.columns if each.type in _SIZED)
    return sum(map(np.asarray, lengths), np.zeros(rows.num_rows, np.int64))


def last_of_each_key(request: Request) -> Request:
    keys = request.rows[KEY]
    numbered = pa.table({KEY: keys, "n": np.arange(len(request))})
    last = numbered.group_by(KEY, use_threads=False).aggregate([("n", "max")])["n_max"]
    kept = np.union1d(last, np.flatnonzero(keys.is_null()))
    return request if len(kept) == len(request) else request.only(kept)


def within(limits: Limits, whole: Request) -> Iterator[Request]:
    ends, start = np.cumsum(sizes_of(whole.rows)), 0
    while start < len(whole):
        most_bytes = limits.request_bytes + (ends[start - 1] if start else 0)
        fitting = int(np.searchsorted(ends, most_bytes, "right"))
        stop = max(start + 1, min(fitting, start + limits.request_rows))
        yield whole.only(slice(start, stop))
        start = stop


class Sender:
    def __init__(self, store: KeyedStore, lease: Lease, patience_s: float, is_replay: bool) -> None:
        self._store, self._lease, self._backoff = store, lease, Backoff(patience_s)
        self._is_repeat = is_replay
        self.unanswered_until = 0.0
        """The last deadline of a request that may still be on its way."""

    def clear(self, version: int) -> None:
        while True:
            deadline = self._require_lease()
            try:
                return self._store.clear(version, deadline)
            except Unavailable as error:
                self._pause(error, deadline)

    def send(self, request: Request) -> None:
        while len(request):
            request = replace(request, deadline=self._require_lease(), is_repeat=self._is_repeat)
            try:
                failures = self._store.send(request)
            except TooLarge as error:
                if len(request) == 1:
                    raise QueryError(error.message) from None
                self.send(request.only(slice(half := len(request) // 2)))
                request = request.only(slice(half, None))
                continue
            except Unavailable as error:
                self._pause(error, request.deadline)
                continue
            if rejected := [each for each in failures if not each.is_transient]:
                rows = "a row" if len(rejected) == 1 else f"{len(rejected):,} rows"
                raise QueryError(
                    f"Cannot write {rows} to {self._store.place}", detail=rejected[0].reason
                )
            left = self._left(request, np.array([each.row for each in failures], np.int64))
            if len(left) < len(request):
                self._backoff.reset()
            if failures:
                busy = f"Cannot write to {self._store.place} for now"
                self._pause(Unavailable(busy, detail=failures[0].reason), request.deadline)
            request = left

    def _left(self, request: Request, failed: np.ndarray) -> Request:
        """A later row of the same key goes again too, so that it stays the last."""
        if len(failed) and KEY in request.rows.schema.names:
            keys = request.rows[KEY]
            alike = np.flatnonzero(pc.is_in(keys, keys.take(failed)))
            failed = alike[alike >= failed.min()]
        return request.only(np.unique(failed))

    def _require_lease(self) -> float:
        if (deadline := self._lease.deadline()) is None:
            raise Superseded
        return deadline

    def _pause(self, error: Unavailable, deadline: float) -> None:
        self.unanswered_until, self._is_repeat = deadline, True
        self._backoff.pause(error)
