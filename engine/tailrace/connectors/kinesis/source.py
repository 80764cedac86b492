"""Batches over records that the driver has fetched and logged.

Kinesis cannot say where a shard ends without sending the records, and limits how often they are
read. So each is read once, and a batch and its replay both read the copy in the checkpoint.
"""

import time
import zlib
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.checkpoint.blobs import unique_name
from tailrace.checkpoint.cleanup import delete_through
from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.kinesis.api import KinesisApi
from tailrace.connectors.kinesis.resends import Resends
from tailrace.connectors.kinesis.stream import Stream, new_position
from tailrace.connectors.protocols.sources import Lag, SourceContext
from tailrace.connectors.ranges import even_shares
from tailrace.errors import QueryError
from tailrace.spec.connectors import kinesis
from tailrace.spec.durations import duration_s
from tailrace.state.rows import to_bytes
from tailrace.storage.concurrency import map_concurrently

_BLOCK_BYTES = 1 << 20
_RECORD_OVERHEAD_BYTES = 100
_WRITERS = 8
_LEAST_INTERVAL_S = 0.01
_EMPTY_WAIT_S = 2.0
_SAVE_EVERY_S = 3600


class KinesisSource:
    def __init__(self, context: SourceContext) -> None:
        self._context, self._options = context, context.spec.options_as(kinesis.KinesisSource)
        self._api = KinesisApi(context.spec.name, self._options, context.storage)
        self._folder = f"fetched/{context.spec.name.lower()}"
        self._interval_s = max(duration_s(self._options.fetch_interval), _LEAST_INTERVAL_S)
        self._fetch_at, self._record_bytes = 0.0, 1_000
        self._until_s = self._api.now_s() + 1 if context.bounded else None

    def starting_position(self) -> Position:
        start, now_s = self._options.starting_position, self._api.now_s()
        since_s, ended = None, []
        if start == "latest":  # An iterator for LATEST could not be saved, since it expires.
            since_s = now_s
            ended = [name for name, shard in self._api.shards().items() if shard.last_sequence]
        elif start != "earliest" and (since_s := datetime.fromisoformat(start).timestamp()) > now_s:
            raise QueryError(f"The starting position, {start}, is in the future. Correct it.")
        value = new_position(self._api, since_s, ended)
        return Position(value=value | {"slices": 0, "saved": now_s})

    def open(self, position: Position, epoch: int) -> None:
        self._go_to(position.value)

    def _go_to(self, position: Json) -> None:
        self._stream = Stream(
            self._api, position, self._options.fail_on_data_loss, self._context.warn
        )
        self._opened_s: dict[str, float] = position.get("opened", {})
        self._resends: dict[str, Resends] = {}
        self._slices: int = position["slices"]
        self._saved_s: float = position["saved"]
        self._planned: Slice | None = None
        self._may_fetch = self._has_old_blocks = False

    def poll(self) -> None:
        self._may_fetch = True  # Not any earlier, or a replayed batch would be fetched again.

    def backlog(self) -> int:
        return sum(
            s.held.nbytes + s.unfetched * s.record_bytes for s in self._stream.shards.values()
        )

    def lag(self) -> Lag:
        if self._may_fetch and time.monotonic() >= self._fetch_at:
            self._fetch()
        shards = self._stream.shards.values()
        in_hand = self.units(self._planned) if self._planned else 0
        records = in_hand + sum(len(shard.held) + shard.unfetched for shard in shards)
        in_one_batch = min(records, self._options.max_records_per_trigger or records)
        shares = min(len(shards), in_one_batch * self._record_bytes // _BLOCK_BYTES)
        return Lag(records, shares, self._record_bytes)

    def units(self, planned: Slice) -> int:
        return int(planned.ranges["records"])

    def plan(self, budget: int) -> Slice | None:
        self._fetch_for_batch()
        stream, most = self._stream, self._options.max_records_per_trigger
        # Rounding favours the last shard, so the one that is furthest behind goes last.
        names = sorted(stream.shards, key=lambda name: -stream.shards[name].taken.time_s)
        ready = {name: records for name in names if len(records := self._ready(name))}
        total, size = sum(map(len, ready.values())), sum(each.nbytes for each in ready.values())
        # An empty batch holds the watermark for shards that are behind. It also records how long
        # the shards have been idle, so that a restart does not mistake that for data loss.
        is_due = self._api.now_s() - self._saved_s > _SAVE_EVERY_S
        if not (total or stream.unfinished() or stream.gaps or is_due):
            return None
        allowed, parts, resent, before = min(total, most or total), [], [], 0
        for name, records in ready.items():
            start, before = before, before + len(records)
            count = allowed * before // total - allowed * start // total
            if size > budget:
                count = min(count, _fitting(records, budget / size))
            parts.append(stream.shards[name].take(count))
            resent += self._resends[name].take(parts[-1]) if name in self._resends else []
        allowed = sum(map(len, parts))
        stream.start_children()
        self._slices, self._saved_s = self._slices + 1, self._api.now_s()
        size, gaps, stream.gaps = sum(part.nbytes for part in parts), len(stream.gaps), []
        self._record_bytes = size // allowed if allowed else self._record_bytes
        position = stream.position() | {"slices": self._slices, "saved": self._saved_s}
        self._resends = {n: each for n, each in self._resends.items() if n in stream.shards}
        opened_s = self._opened_s | {n: r.opened_s for n, r in self._resends.items() if r.opened_s}
        position["opened"] = {name: t for name, t in opened_s.items() if name in stream.shards}
        taken = {"blocks": self._log(parts), "records": allowed, "resent": resent}
        self._planned = Slice(
            ranges=taken | {"gaps": gaps, "end": position},
            size=size,
            unfinished=stream.unfinished(),
            throttled=allowed == most,
        )
        return self._planned

    def split(self, planned: Slice, count: int) -> list[Json]:
        blocks, gaps = planned.ranges["blocks"], planned.ranges["gaps"]
        resent = planned.ranges.get("resent", [])
        bounds = [
            (low, high) for each in even_shares([len(blocks)], count, 1) for _, low, high in each
        ]
        return [
            {"blocks": blocks[low:high], "gaps": 0 if low else gaps, "resent": resent}
            for low, high in bounds or [(0, 0)]
        ]

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        if planned != self._planned:
            self._go_to(planned.ranges["end"])
        self._planned, self._has_old_blocks = None, True
        return Position(value=planned.ranges["end"])

    def committed(self) -> None:
        if self._has_old_blocks:
            delete_through(self._context.checkpoint, self._folder, self._slices)
            self._has_old_blocks = False

    def close(self) -> None:
        pass

    def _fetch_for_batch(self) -> None:
        """Fetches until there are records, since an empty reply need not mean a shard's end."""
        stream, give_up_at = self._stream, time.monotonic() + _EMPTY_WAIT_S

        def has_records() -> bool:
            return stream.is_listed and any(map(self._ready, stream.shards))

        while not has_records() or time.monotonic() >= self._fetch_at:
            time.sleep(max(0, self._fetch_at - time.monotonic()))
            self._fetch()
            if has_records() or not stream.unfinished() or time.monotonic() > give_up_at:
                return

    def _fetch(self) -> None:
        self._fetch_at = time.monotonic() + self._interval_s
        self._stream.fetch(self._until_s)

    def _ready(self, name: str) -> pa.Table:
        """The shard's records that a batch may take. After a reshard, some wait for copies."""
        shard = self._stream.shards[name]
        if name not in self._resends and (keys := self._stream.keys_if_resharded(name)):
            self._resends[name] = Resends(name, keys, self._opened_s.get(name))
        if name not in self._resends or not shard.held:
            return shard.held
        must_decide = (len(shard.held) + 1) // 2 if shard.is_full else 0
        if shard.has_ended or (self._until_s and shard.at_tip):
            must_decide = len(shard.held)
        return shard.held[
            : self._resends[name].decide(shard.held, shard.fetched.time_s, must_decide)
        ]

    def _log(self, parts: list[pa.Table]) -> list[Json]:
        """No shard's part is divided, so its records stay in order."""
        blocks: list[list[pa.Table]] = []
        for part in filter(len, parts):
            if not blocks or sum(each.nbytes for each in blocks[-1]) >= _BLOCK_BYTES:
                blocks.append([])
            blocks[-1].append(part)

        def write(block: list[pa.Table]) -> Json:
            key = f"{self._folder}/{unique_name(self._slices)}"
            self._context.checkpoint.put(key, data := to_bytes(pa.concat_tables(block)))
            return {"key": key, "size": len(data), "crc32": zlib.crc32(data)}

        return map_concurrently(write, blocks, is_remote=True, most=_WRITERS)


def _fitting(records: pa.Table, fraction: float) -> int:
    """How many of the first records make up that fraction of the bytes. It is at least one."""
    ends = np.cumsum(pc.binary_length(records["value"]).to_numpy() + _RECORD_OVERHEAD_BYTES)
    return max(1, int(np.searchsorted(ends, ends[-1] * fraction, "right")))
