"""Tracks a stream's shards through splits and merges. A shard is read only after its parents."""

import time
from concurrent.futures import ThreadPoolExecutor

from tailrace.checkpoint.records import Json
from tailrace.connectors.kinesis.api import KinesisApi, ListedShard
from tailrace.connectors.kinesis.session import CONNECTIONS
from tailrace.connectors.kinesis.shard import Shard, ShardCursor
from tailrace.connectors.protocols.sources import Warn
from tailrace.errors import QueryError

_HELD_BYTES, _HELD_BYTES_PER_SHARD = 256 << 20, 16 << 20
_LIST_EVERY_S = 10.0


def new_position(api: KinesisApi, since_s: float | None, ended: list[str]) -> Json:
    now_s = api.now_s()
    stream = {"created": api.created_s, "since": since_s, "started": now_s}
    return {"stream": stream, "shards": {}, "ended": dict.fromkeys(ended, now_s)}


class Stream:
    def __init__(
        self, api: KinesisApi, position: Json, fail_on_data_loss: bool, warn: Warn
    ) -> None:
        self._api, self._fail_on_data_loss, self._warn = api, fail_on_data_loss, warn
        self.gaps: list[str] = []
        """What was lost, where the user allows that."""
        self._listed: dict[str, ListedShard] = {}
        self._list_at = 0.0
        self._go_to(position)

    def position(self) -> Json:
        """The position after the records that batches have taken."""
        shards = {name: list(shard.taken) for name, shard in self.shards.items()}
        return {"stream": self._stream, "shards": shards, "ended": dict(self._ended)}

    def keys_if_resharded(self, shard: str) -> range | None:
        """Its hash keys, if it comes from a split or a merge within the retention period."""
        listed = self._listed.get(shard)
        return listed.hash_keys if listed and self._listed.keys() & listed.parents else None

    def unfinished(self) -> list[str]:
        return [name for name, s in self.shards.items() if s.held.num_rows or not s.at_tip]

    def fetch(self, until_s: float | None) -> None:
        """Read once from every shard that can be read."""
        if time.monotonic() >= self._list_at:
            self._list_shards()
        room = min(_HELD_BYTES // max(1, len(self.shards)), _HELD_BYTES_PER_SHARD)
        shards = [shard for shard in self.shards.values() if not (until_s and shard.at_tip)]
        held = [sum(shard.held.nbytes for shard in self.shards.values())]

        def fetch(shard: Shard) -> None:
            # A reply may be 10 MiB whatever was expected, so the total is checked each time.
            before = shard.held.nbytes
            shard.fetch(room if sum(held) < _HELD_BYTES else 0, until_s)
            held.append(shard.held.nbytes - before)

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            furthest_behind_first = sorted(shards, key=lambda shard: shard.fetched.time_s)
            reads = [pool.submit(fetch, shard) for shard in furthest_behind_first]
        if any(shard.renewed or (shard.has_ended and not shard.held) for shard in shards):
            self._list_at = 0  # So that nothing is planned if the listing fails.
            self._list_shards()
        for read in reads:
            read.result()
        if any(shard.is_throttled for shard in shards):
            self._warn(
                "Kinesis keeps throttling reads. All consumers of a shard share 5 reads and 2 MB "
                "a second. Raise the source's fetchInterval, or add shards."
            )

    @property
    def is_listed(self) -> bool:
        return self._list_at > 0

    def start_children(self) -> None:
        """Let children take over from the shards that are finished."""
        # Until a child is listed, its parent stays unfinished, and so holds the watermark.
        for name in {parent for listed in self._listed.values() for parent in listed.parents}:
            if (shard := self.shards.get(name)) and shard.has_ended and not shard.held:
                self._ended[name] = self.shards.pop(name).taken.time_s
        for name, listed in self._listed.items():
            parents = self._listed.keys() & listed.parents
            if not (name in self.shards or name in self._ended) and parents <= self._ended.keys():
                started_s, promised_s = self._stream["started"], self._promised_from_s()
                ends_s = [self._ended[parent] for parent in parents]
                time_s = max(started_s, *ends_s) if parents else promised_s or started_s
                self._add(name, ShardCursor(None, time_s))

    def _promised_from_s(self) -> float | None:
        """The time from which no record may be missing. None if reading began at the oldest
        record."""
        since_s: float | None = self._stream["since"]
        is_retained = since_s and since_s > self._stream["started"] - self._api.retention_s
        return since_s if is_retained else None

    def _go_to(self, position: Json) -> None:
        self._stream: Json = position["stream"]
        self._ended: dict[str, float] = dict(position["ended"])
        self.shards: dict[str, Shard] = {}
        for name, cursor in position["shards"].items():
            self._add(name, ShardCursor(*cursor))

    def _add(self, name: str, cursor: ShardCursor) -> None:
        self.shards[name] = Shard(self._api, name, cursor, self._stream["since"], self._expired)

    def _list_shards(self) -> None:
        listed = self._api.shards()
        self._api.describe()
        if self._api.created_s != self._stream["created"]:
            self._lose(f"{self._api.title} was deleted and created again")
            self._go_to(new_position(self._api, None, []))
            listed = self._api.shards()
        for name, shard in list(self.shards.items()):
            shard.renewed = False
            if name in listed:
                last = listed[name].last_sequence
                if last is not None and int(shard.fetched.after or 0) >= int(last):
                    shard.has_ended, shard.at_tip = True, False
            elif not shard.held:  # It was closed so long ago that it has expired.
                is_old = shard.fetched.time_s < self._api.now_s() - self._api.retention_s
                if is_old and not shard.has_ended:
                    self._expired(name)
                del self.shards[name]
            else:
                listed[name] = ListedShard((), shard.fetched.after)
        self._listed = listed
        self._ended = {name: time_s for name, time_s in self._ended.items() if name in listed}
        self._list_at = time.monotonic() + _LIST_EVERY_S
        self.start_children()

    def _expired(self, shard: str) -> None:
        self._lose(
            f"{shard} of {self._api.title} was not read within the retention period of "
            f"{self._api.retention_s // 3600} hours"
        )

    def _lose(self, cause: str) -> None:
        if self._fail_on_data_loss:
            raise QueryError(
                f"Records may be gone unread: {cause}. Set the source's failOnDataLoss to false to "
                "go on with what is there. Or use a new checkpoint location with new or emptied "
                "sinks, and a startingPosition some minutes after the oldest record."
            )
        self._warn(f"Records may be gone unread: {cause}. Going on with what is there.")
        self.gaps.append(cause)
