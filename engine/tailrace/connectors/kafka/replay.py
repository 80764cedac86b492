"""Reads a topic again, up to the offsets of another checkpoint's position."""

from dataclasses import replace

from tailrace.checkpoint.records import Position
from tailrace.connectors.kafka.source import KafkaSource
from tailrace.connectors.protocols.sources import Lag, Replay, SourceContext
from tailrace.errors import HistoryGone


class KafkaReplay(KafkaSource):
    def __init__(self, context: SourceContext, replay: Replay) -> None:
        super().__init__(context)
        self._replay, self._is_keyed = replay, bool(context.spec.primary_key)
        self._until: dict[str, list[int]] = replay.end.value["next"]

    def starting_position(self) -> Position:
        return Position(value=self._replay.end.value | {"next": self._replay.start["next"]})

    def open(self, position: Position, epoch: int) -> None:
        """A partition that the start does not know was added later, and was read from 0."""
        given, topics = position.value["next"], self._subscription.topics(known=self._until)
        firsts, starts = self._cluster.offsets(topics, earliest=True), {}
        for name, ends in self._until.items():
            known = given.get(name, [])
            starts[name] = known + [0] * (len(ends) - len(known))
            for n, (start, end) in enumerate(zip(starts[name], ends, strict=True)):
                if start < end and name in topics and self._subscription.includes(name, n):
                    self._require(name, n, start, firsts[name][n])
        value = position.value | {"ids": self._replay.end.value["ids"], "next": starts}
        super().open(Position(value=value), epoch)

    def lag(self) -> Lag:
        rows = sum(end - start for _, _, start, end in self._unread(self._ends))
        return replace(super().lag(), units=rows)

    def committed(self) -> None:
        pass  # The group's offsets are those of the query that is being replaced.

    def _refresh(self) -> dict[str, str]:
        losses = super()._refresh()
        for name, ends in self._ends.items():
            until = self._until.get(name, [])
            self._ends[name] = list(map(min, ends, until + [0] * (len(ends) - len(until))))
        return losses

    def _require(self, topic: str, partition: int, start: int, first: int) -> None:
        if first > start:
            raise HistoryGone(
                f"partition {partition} of the topic {topic} is needed from offset {start}, but "
                f"now begins at {first}"
            )
        policy = self._cluster.setting(topic, "cleanup.policy") or ""
        if "compact" in policy and not self._is_keyed:
            raise HistoryGone(f"the topic {topic} is compacted, so it may have lost earlier rows")
