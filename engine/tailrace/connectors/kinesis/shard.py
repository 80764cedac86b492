"""Fetching one shard's records, within its limits, and holding them until a batch takes them."""

import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa

from tailrace.checkpoint.records import Json
from tailrace.connectors.kinesis.api import IteratorExpired, KinesisApi, Throttled
from tailrace.connectors.kinesis.columns import ARRIVAL, as_table
from tailrace.errors import Unavailable

READ_BYTES_PER_S = 2 << 20
_WRITTEN_RECORDS_PER_S = 1_000
_MOST_RECORDS, _MOST_REPLY_BYTES = 10_000, 10 << 20
_MARGIN_S = 600.0
_GUESSED_RECORD_BYTES = 10_000
_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 0.25, 5.0
_FAILURES_TO_REPORT = 3


class ShardCursor(NamedTuple):
    after: str | None
    """The sequence number of the last record read."""
    time_s: float
    """Nothing unread arrived before this."""


class Shard:
    def __init__(
        self,
        api: KinesisApi,
        name: str,
        cursor: ShardCursor,
        since_s: float | None,
        lost: Callable[[str], None],
    ) -> None:
        self._api, self._name, self._since_s, self._lost = api, name, since_s, lost
        self.taken = self.fetched = cursor
        self.held = as_table(name, [])
        self.at_tip = self.has_ended = self.is_throttled = False
        self.is_full = False
        """Whether it must hand records over before it can fetch more."""
        self.renewed = False
        """Whether it has looked the stream up by name again. The name may now mean another
        stream."""
        self.unfetched = 0
        """An estimate of the records that have not been fetched."""
        self.record_bytes = _GUESSED_RECORD_BYTES
        self._iterator: str | None = None
        self._repeats_last = self._had_records = False
        self._failures, self._paused_until, self._records_per_s = 0, 0.0, 0.0

    def take(self, count: int) -> pa.Table:
        records, self.held = self.held.slice(0, count), self.held.slice(count)
        if not self.held.num_rows:
            self.taken, self.held = self.fetched, as_table(self._name, [])
        elif count:
            last, arrival = records["sequence_number"][-1], records["arrival_time"][-1]
            self.taken = ShardCursor(last.as_py(), arrival.value / 1e6)
        return records

    def fetch(self, room_bytes: int, until_s: float | None) -> None:
        """One read, unless the shard is paused. Records after `until_s` are left unread."""
        self.at_tip, self.is_full = False, self.held.nbytes >= room_bytes
        if self.has_ended or self.is_full or time.monotonic() < self._paused_until:
            return
        try:
            iterator = self._current_iterator()
            limit = min(_MOST_RECORDS, self._limit(room_bytes) + self._repeats_last)
            self._accept(self._api.records(iterator, limit), limit, until_s)
            self._failures, self.is_throttled = 0, False
        except Unavailable as error:
            self._back_off(error)

    def _limit(self, room_bytes: int) -> int:
        """Near the oldest record it reads all that it can, to get ahead of retention."""
        after, time_s = self.fetched
        if after is not None and time_s > self._api.now_s() - self._api.retention_s + _MARGIN_S:
            room_bytes = min(room_bytes, READ_BYTES_PER_S)
        elif room_bytes >= _MOST_REPLY_BYTES:
            return _MOST_RECORDS
        return max(1, room_bytes // self.record_bytes)

    def _back_off(self, error: Unavailable) -> None:
        if not isinstance(error, Throttled):
            self._iterator = None
        if self._failures or not isinstance(error, IteratorExpired):
            backoff_s = min(_FIRST_BACKOFF_S * 2 ** min(self._failures, 8), _LONGEST_BACKOFF_S)
            self._paused_until = time.monotonic() + backoff_s * random.uniform(0.5, 1)
        self._failures += 1
        if self._failures >= _FAILURES_TO_REPORT:
            if not isinstance(error, Throttled):
                raise error
            self.is_throttled = True

    def _current_iterator(self) -> str:
        """The shard iterator.

        Kinesis skips trimmed records silently. So beyond the retention period, the last record is
        read again: if it is still there, so is everything after it.
        """
        after, time_s = self.fetched
        is_old = time_s < self._api.now_s() - self._api.retention_s
        if self._iterator and not (is_old and self._had_records):
            return self._iterator
        self._iterator, self._repeats_last = None, is_old and after is not None
        self._had_records, self.renewed = False, True
        if after is not None:
            kind = "AT_SEQUENCE_NUMBER" if is_old else "AFTER_SEQUENCE_NUMBER"
            self._iterator = self._api.iterator(self._name, kind, StartingSequenceNumber=after)
            return self._iterator
        if is_old:
            self._note_loss()
        if self._since_s is None:
            self._iterator = self._api.iterator(self._name, "TRIM_HORIZON")
        else:
            since = datetime.fromtimestamp(self._since_s, UTC)
            self._iterator = self._api.iterator(self._name, "AT_TIMESTAMP", Timestamp=since)
        return self._iterator

    def _note_loss(self) -> None:
        self._lost(self._name)
        self.fetched = self.fetched._replace(time_s=self._api.now_s())

    def _accept(self, reply: Json, limit: int, until_s: float | None) -> None:
        records, behind_s = reply["Records"], reply.get("MillisBehindLatest", 0) / 1000
        iterator = reply.get("NextShardIterator")
        at_tip = not behind_s and len(records) < limit
        if self._repeats_last and (records or at_tip or not iterator):
            if records and records[0]["SequenceNumber"] == self.fetched.after:
                records = records[1:]
            else:
                self._note_loss()
            self._repeats_last = False
        size = sum(len(record["Data"]) for record in records)
        self._paused_until = time.monotonic() + size / READ_BYTES_PER_S
        late = (n for n, record in enumerate(records) if until_s and record[ARRIVAL] > until_s)
        if (cut := next(late, None)) is not None:
            records, at_tip = records[:cut], True
        elif not iterator:
            self.has_ended, at_tip = True, False
        if records:
            self._hold(records)
        elif iterator and cut is None and not self._repeats_last:
            reached_s = max(self.fetched.time_s, self._api.now_s() - behind_s)
            self.fetched = self.fetched._replace(time_s=reached_s)
        if not self.held.num_rows:
            self.taken = self.fetched
        self._iterator = iterator if cut is None else None
        self.at_tip, self._had_records = at_tip, bool(records)
        self.unfetched = 0 if at_tip else int(behind_s * self._records_per_s)

    def _hold(self, records: list[Json]) -> None:
        table = as_table(self._name, records)
        self.held = pa.concat_tables([self.held, table])
        self.fetched = ShardCursor(records[-1]["SequenceNumber"], records[-1][ARRIVAL])
        self.record_bytes = table.nbytes // len(records)
        span_s = max(records[-1][ARRIVAL] - records[0][ARRIVAL], 0.001)
        self._records_per_s = min((len(records) - 1) / span_s, _WRITTEN_RECORDS_PER_S)
