"""Planning which offsets a batch reads. Only the checkpoint says where reading goes on."""

from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.kafka.cluster import settled
from tailrace.connectors.kafka.group import GroupOffsets
from tailrace.connectors.kafka.schemas import registry_of, require_key_column
from tailrace.connectors.kafka.security import connect
from tailrace.connectors.kafka.sizes import RecordSizes
from tailrace.connectors.kafka.starting_offsets import starting_offsets
from tailrace.connectors.kafka.subjects import reader_schemas
from tailrace.connectors.kafka.subscription import Subscription
from tailrace.connectors.kafka.topics import (
    NO_ID,
    OffsetRange,
    Topic,
    is_same_topic,
    name_of,
    place_named,
)
from tailrace.connectors.protocols.sources import Lag, SourceContext
from tailrace.connectors.protocols.taps import Marks
from tailrace.connectors.ranges import even_shares
from tailrace.errors import QueryError, Unavailable
from tailrace.spec.connectors import kafka

_SMALLEST_SHARE_RECORDS, _SMALLEST_SHARE_BYTES = 2_000, 1 << 20


class KafkaSource:
    def __init__(self, context: SourceContext) -> None:
        spec = context.spec
        self._options, self._warn = spec.options_as(kafka.KafkaSource), context.warn
        self._whole_partitions = context.whole_partitions
        if registry := registry_of(spec.name, self._options, spec.format_name, context.storage):
            registry.check()
        require_key_column(spec)
        self._readers = reader_schemas(spec, registry)
        self._cluster = connect(spec.name, self._options, context.storage)
        self._subscription = Subscription(self._options, self._cluster)
        # A restart that may lose data may also find a topic gone, and waits for it to come back.
        is_strict = self._options.fail_on_data_loss
        found = self._subscription.required() if is_strict else self._subscription.topics()
        if pattern := not found and self._options.topic_pattern:
            self._warn(f"No topic matches {pattern} yet.")
        group = self._options.group_id or f"tailrace-{context.query_name}"
        self._group = GroupOffsets(self._cluster, group, self._warn)
        self._former: dict[str, tuple[str, list[int]]] = {}
        self._sizes, self.losses = RecordSizes(self._cluster), 0

    def starting_position(self) -> Position:
        topics = self._subscription.required()
        places = self._subscription.places(topics)
        found = starting_offsets(self._options, self._cluster, places, self._warn)
        offsets = {
            name: [found.get((name, n), 0) for n in range(topic.partitions)]
            for name, topic in topics.items()
        }
        if self._readers:
            self._readers.choose(topics)
        return self._position({name: topic.id for name, topic in topics.items()}, offsets)

    def open(self, position: Position, epoch: int) -> None:
        self._ids: dict[str, str] = dict(position.value["ids"])
        self._next = {name: list[int](each) for name, each in position.value["next"].items()}
        named = self._options.topics
        # A topic that has left the list keeps its place, in case it comes back.
        self._former = {
            name: (self._ids.pop(name), self._next.pop(name))
            for name in list(self._ids)
            if named and name not in named
        }
        self._sizes.fetch_bytes = position.value.get("fetchBytes")
        if self._readers:
            self._readers.restore(position.value)
        self.poll()
        self.committed()

    def poll(self) -> None:
        for name, reason in settled(self._refresh, lambda losses: not losses).items():
            self._report_loss(name, reason)
            if is_same_topic(self._ids[name], _id_of(self._topics, name)):
                self._next[name] = list(map(min, self._next[name], self._ends[name]))
            else:
                del self._ids[name], self._next[name]
        for name, topic in self._topics.items():
            if name not in self._ids or topic.id != NO_ID:
                self._ids[name] = topic.id
            if topic.partitions > len(self._next.setdefault(name, [])):
                firsts = self._cluster.offsets({name: topic}, earliest=True)[name]
                self._next[name] += firsts[len(self._next[name]) :]
        if self._readers:
            self._readers.choose(topic for topic, *_ in self._unread(self._ends))
        self._group.poll()

    def backlog(self) -> int:
        return (
            sum(end - start for _, _, start, end in self._unread(self._ends))
            * self._sizes.mean_bytes
        )

    def lag(self) -> Lag:
        # The client waits in vain for the leaders of a topic that has been deleted.
        topics = self._cluster.find(list(self._topics))
        unread = self._unread(self._cluster.offsets(topics, earliest=False))
        offsets = sum(end - start for _, _, start, end in unread)
        in_one_batch = min(offsets, self._options.max_offsets_per_trigger or offsets)
        shares = in_one_batch // _smallest_share(self._sizes.mean_bytes)
        if self._whole_partitions:
            shares = min(shares, len(unread))
        self._group.poll()
        return Lag(offsets, shares, self._sizes.mean_bytes)

    def units(self, planned: Slice) -> int:
        return sum(end - start for _, _, start, end in planned.ranges["read"])

    def plan(self, budget: int) -> Slice | None:
        unread = self._unread(self._ends)
        total = sum(end - start for _, _, start, end in unread)
        most = self._options.max_offsets_per_trigger or total
        if not (allowed := self._sizes.fitting(unread, most, budget)):
            return None
        ranges, unfinished, before = [], [], 0
        # Each partition gets its proportion, so that all move through event time together.
        for topic, partition, start, end in unread:
            count = allowed * (before + end - start) // total - allowed * before // total
            before += end - start
            if count:
                ranges.append([topic, partition, start, start + count])
            if start + count < end:
                unfinished.append(name_of((topic, partition)))
        return Slice(
            ranges={"ids": dict(self._ids), "read": ranges},
            size=allowed * self._sizes.mean_bytes,
            unfinished=unfinished,
            throttled=allowed == most < total,
        )

    def unread(self) -> dict[str, range]:
        return {
            name_of((topic, n)): range(self._next[topic][n], self._ends[topic][n])
            for topic, n in self._subscription.places(self._topics)
        }

    def planned_to(self, marks: Marks) -> Slice:
        starts = self.unread()
        read = {
            name: range(starts[name].start, end) for name, end in marks.items() if name in starts
        }
        ranges = [
            [*place_named(name), each.start, each.stop] for name, each in read.items() if each
        ]
        size = sum(map(len, read.values())) * self._sizes.mean_bytes
        return Slice(ranges={"ids": dict(self._ids), "read": ranges}, size=size)

    def split(self, planned: Slice, count: int) -> list[Json]:
        # A batch that is replayed may be of a topic that has been replaced since.
        ids, ranges = planned.ranges["ids"], planned.ranges["read"]
        ranges = [each for each in ranges if each[0] not in self._former]
        for name in {r[0] for r in ranges if not is_same_topic(ids[r[0]], self._ids.get(r[0]))}:
            self._report_loss(name, "was deleted while a batch read it")
            ranges = [r for r in ranges if r[0] != name]
        lengths = [end - start for _, _, start, end in ranges]
        shares = (_undivided_shares if self._whole_partitions else even_shares)(
            lengths, count, _smallest_share(planned.size // max(1, sum(lengths)))
        )
        return [
            {
                "read": [
                    [*ranges[n][:2], ranges[n][2] + low, ranges[n][2] + high]
                    for n, low, high in share
                ],
                "servers": self._cluster.settings["bootstrap.servers"],
                **self._for_readers(),
            }
            for share in shares
        ]

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        if not settled(self._are_topics_intact, bool):
            raise Unavailable("A topic was deleted while it was read.")
        for topic, partition, _, end in planned.ranges["read"]:
            if is_same_topic(planned.ranges["ids"][topic], self._ids.get(topic)):
                self._next[topic][partition] = end
        self._sizes.mean_bytes = record_bytes or self._sizes.mean_bytes
        return self._position(self._ids, self._next)

    def committed(self) -> None:
        places = self._subscription.places(self._topics)
        self._group.commit({(topic, n): self._next[topic][n] for topic, n in places})

    def close(self) -> None:
        self._sizes.close()
        self._group.finish()

    def _position(self, ids: dict[str, str], offsets: dict[str, list[int]]) -> Position:
        upcoming = {name: list(each) for name, each in offsets.items()}
        upcoming |= {name: former for name, (_, former) in self._former.items()}
        ids = ids | {name: id_ for name, (id_, _) in self._former.items()}
        return Position(value={"ids": ids, "next": upcoming, **self._for_readers()})

    def _for_readers(self) -> Json:
        limit = {"fetchBytes": self._sizes.fetch_bytes} if self._sizes.fetch_bytes else {}
        return limit | (self._readers.saved() if self._readers else {})

    def _unread(self, ends: dict[str, list[int]]) -> list[OffsetRange]:
        return [
            OffsetRange(topic, n, start, end)
            for topic in ends
            for n, (start, end) in enumerate(zip(self._next[topic], ends[topic], strict=False))
            if start < end and self._subscription.includes(topic, n)
        ]

    def _refresh(self) -> dict[str, str]:
        """Finds the topics and their ends. Returns what has been lost, by topic."""
        topics = self._subscription.topics(known=self._ids)
        self._topics, self._ends = topics, self._cluster.offsets(topics, earliest=False)
        return {name: loss for name in self._ids if (loss := self._loss(name))}

    def _are_topics_intact(self) -> bool:
        topics = self._cluster.find(list(self._ids))
        return all(is_same_topic(then, _id_of(topics, name)) for name, then in self._ids.items())

    def _loss(self, name: str) -> str | None:
        if (topic := self._topics.get(name)) is None:
            return "was deleted"
        if not is_same_topic(self._ids[name], topic.id):
            return f"was deleted and created again (its id was {self._ids[name]}, now {topic.id})"
        for partition, (saved, end) in enumerate(
            zip(self._next[name], self._ends[name], strict=False)
        ):
            if end < saved and self._subscription.includes(name, partition):
                return f"now ends at offset {end} in partition {partition}, below the saved {saved}"
        return None

    def _report_loss(self, name: str, reason: str) -> None:
        if self._options.fail_on_data_loss:
            raise QueryError(
                f"The topic {name} {reason}, so the checkpoint's offsets mean nothing there. Use "
                "a new checkpoint location with new or emptied sinks, or set the source's "
                "failOnDataLoss to false to read on from what is left."
            )
        self._warn(f"The topic {name} {reason}. Reading on from what is left.")
        self.losses += 1


def _smallest_share(record_bytes: int) -> int:
    return max(1, min(_SMALLEST_SHARE_RECORDS, _SMALLEST_SHARE_BYTES // max(1, record_bytes)))


def _id_of(topics: dict[str, Topic], name: str) -> str | None:
    return topics[name].id if name in topics else None


def _undivided_shares(
    lengths: list[int], count: int, smallest: int
) -> list[list[tuple[int, int, int]]]:
    """As `even_shares`, but each length goes whole, longest first, to the emptiest share."""
    totals = [0] * max(1, min(count, len(lengths), sum(lengths) // smallest))
    shares: list[list[tuple[int, int, int]]] = [[] for _ in totals]
    for index in sorted(range(len(lengths)), key=lambda n: -lengths[n]):
        emptiest = totals.index(min(totals))
        totals[emptiest] += lengths[index]
        shares[emptiest].append((index, 0, lengths[index]))
    return list(map(sorted, shares))
