"""Generated rows: a counter, and the time at which each value fell due."""

import time
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from tailrace.checkpoint.records import Json, Position, Slice
from tailrace.connectors.protocols.sources import (
    Lag,
    ReaderContext,
    Replay,
    SourceConnector,
    SourceContext,
)
from tailrace.connectors.protocols.taps import Marks, TapStart
from tailrace.connectors.ranges import even_shares
from tailrace.datatypes import BIGINT, TIMESTAMP, Field
from tailrace.errors import HistoryGone
from tailrace.formats.decoding import Chunk
from tailrace.spec.connectors import trial

COLUMNS = (Field("timestamp", TIMESTAMP), Field("value", BIGINT))
_ROW_BYTES = 16
_CHUNK_ROWS, _STEP_ROWS = 250_000, 10_000
_SMALLEST_SHARE = 20_000


class RateSource:
    """Value `first` falls due at `since_ms`, and the rest follow at `rate` a second."""

    losses = 0

    def __init__(self, context: SourceContext) -> None:
        self._clock, self._rate = (
            context.clock,
            context.spec.options_as(trial.RateSource).rows_per_second,
        )
        self._is_continuous, self._is_whole = context.is_continuous, context.whole_partitions

    def starting_position(self) -> Position:
        now_ms = int(self._clock() * 1000)
        return Position(value={"since_ms": now_ms, "first": 0, "rate": self._rate, "next": 0})

    def open(self, position: Position, epoch: int) -> None:
        self._line = _at_rate(position.value, self._rate)
        self._end = int(self._line["next"])

    def poll(self) -> None:
        self._end = self._end_now()

    def backlog(self) -> int:
        return int(max(0, self._end - self._line["next"]) * _ROW_BYTES)

    def lag(self) -> Lag:
        rows = self._end_now() - self._line["next"]
        return Lag(rows, 1 if self._is_whole else rows // _SMALLEST_SHARE, _ROW_BYTES)

    def units(self, planned: Slice) -> int:
        return planned.size // _ROW_BYTES

    def plan(self, budget: int) -> Slice | None:
        start = self._line["next"]
        end = min(self._end, start + max(1, budget // _ROW_BYTES))
        if end <= start:
            return None
        size, unfinished = (end - start) * _ROW_BYTES, [""] if end < self._end else []
        return Slice(ranges=self._line | {"end": end}, size=size, unfinished=unfinished)

    def unread(self) -> dict[str, range]:
        return {"": range(self._line["next"], self._end)}

    def planned_to(self, marks: Marks) -> Slice:
        size = (marks[""] - self._line["next"]) * _ROW_BYTES
        return Slice(ranges=self._line | {"end": marks[""]}, size=size)

    def split(self, planned: Slice, count: int) -> list[Json]:
        start, count = planned.ranges["next"], 1 if self._is_whole else count
        shares = even_shares([planned.ranges["end"] - start], count, _SMALLEST_SHARE)
        return [
            planned.ranges | {"next": start + low, "end": start + high}
            for _, low, high in chain(*shares)
        ]

    def advance(self, planned: Slice, batch: int, record_bytes: int) -> Position:
        line = dict(planned.ranges)
        line["next"] = line.pop("end")
        end = self._end
        self.open(Position(value=line), 0)
        self._end = max(end, self._end)
        return Position(value=line)

    def committed(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _end_now(self) -> int:
        if self._is_continuous:
            return max(self._end, _due_by(self._line, self._clock()))
        # Rows come once a second, as in Spark. Otherwise batches would run without pause.
        seconds = int(self._clock() - self._line["since_ms"] / 1000)
        return int(max(self._end, self._line["first"] + seconds * self._rate))


class RateReplay(RateSource):
    """A changed rate starts a new line. Values from before that would get other times."""

    def __init__(self, context: SourceContext, replay: Replay) -> None:
        super().__init__(context)
        self._first, self._last = replay.start["next"], replay.end.value
        self._rate = self._last["rate"]
        if self._first < self._last["first"]:
            raise HistoryGone("its rate has changed")

    def starting_position(self) -> Position:
        return Position(value=self._last | {"next": self._first})

    def _end_now(self) -> int:
        return int(self._last["next"])


class RateReader:
    def __init__(self, context: ReaderContext) -> None:
        self._request = context.request

    def read(self, share: Json) -> Iterator[Chunk]:
        for start in range(share["next"], share["end"], _CHUNK_ROWS):
            values = np.arange(start, min(start + _CHUNK_ROWS, share["end"]), dtype=np.int64)
            columns = {
                "timestamp": pa.array(_due_ms(share, values) * 1000, TIMESTAMP.arrow()),
                "value": pa.array(values),
            }
            wanted = [columns[field.name] for field in self._request.fields]
            yield Chunk(self._request.table(wanted, len(values)))

    def close(self) -> None:
        pass


class RateTap:
    def __init__(self, context: ReaderContext, start: TapStart) -> None:
        self._line = _at_rate(
            start.position, context.spec.options_as(trial.RateSource).rows_per_second
        )
        self._reader, self.marks = RateReader(context), dict(start.marks)

    def wait(self, seconds: float) -> bool:
        due_s = (int(_due_ms(self._line, np.int64(self.marks[""]))) + 1) / 1000
        time.sleep(min(seconds, max(0, due_s - time.time())))
        return _due_by(self._line, time.time()) > self.marks[""]

    def take(self) -> Iterator[Chunk]:
        start = self.marks[""]
        end = max(start, min(_due_by(self._line, time.time()), start + _STEP_ROWS))
        yield from self._reader.read(self._line | {"next": start, "end": end})
        self.marks[""] = end

    def close(self) -> None:
        pass


def _at_rate(line: Json, rate: int) -> Json:
    if line["rate"] == rate:
        return line
    since_ms = int(_due_ms(line, np.int64(line["next"])))
    return line | {"since_ms": since_ms, "first": line["next"], "rate": rate}


def _due_by(line: Json, now_s: float) -> int:
    """The first value that is not yet due at `now_s`."""
    return int(line["first"] - (line["since_ms"] - int(now_s * 1000)) * line["rate"] // 1000)


def _due_ms(line: Json, values: np.ndarray | np.int64) -> np.ndarray:
    seconds, rest = np.divmod(values - line["first"], line["rate"])
    return np.asarray(line["since_ms"] + seconds * 1000 + rest * 1000 // line["rate"])


SOURCE = SourceConnector(
    source=RateSource,
    replay=RateReplay,
    reader=RateReader,
    tap=RateTap,
    plans_ahead=True,
    columns=COLUMNS,
)
