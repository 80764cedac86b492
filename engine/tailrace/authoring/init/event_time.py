"""Guesses which column of a sample is the event time."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pydantic.alias_generators import to_snake

from tailrace import datatypes as dt
from tailrace.datatypes import Field

_TIME_WORDS = {"ts", "time", "timestamp", "datetime", "date", "at", "epoch", "created", "t"}
_EVENT_WORDS = {"event", "occurred", "happened"}
_OTHER_WORDS = re.compile(r"birth|born|dob$|expir|due$|until$|deadline|id$|since$")
_PLAUSIBLE_S = 946_684_800, 4_102_444_800  # The years 2000 to 2099.
_FROM_EPOCH = {
    1: "timestamp_seconds({})",
    10**3: "timestamp_millis({})",
    10**6: "timestamp_micros({})",
    10**9: "timestamp_micros({} div 1000)",
}


@dataclass(frozen=True)
class EventTime:
    column: str
    expression: str | None = None
    """The expression, if the column must be computed."""


def event_time(fields: tuple[Field, ...], rows: pa.Table) -> EventTime | None:
    """With several time columns, one is chosen only if its name marks it as the event time."""
    ranked: dict[tuple[bool, ...], list[tuple[Field, str]]] = {}
    for field, values in zip(fields, rows.columns, strict=True):
        words = set(re.findall(r"[a-z]+", to_snake(field.name)))
        if 2 * values.null_count > len(values) or any(map(_OTHER_WORDS.match, words)):
            continue
        is_named = bool(words & _TIME_WORDS) or any(w.endswith(("time", "stamp")) for w in words)
        if template := _as_timestamp(field, values, is_named):
            is_event = any(word.startswith(tuple(_EVENT_WORDS)) for word in words)
            rank = (is_event, is_named and len(words) == 1, "created" in words)
            ranked.setdefault(rank, []).append((field, template))
    if not ranked or len(best := ranked[max(ranked)]) > 1:
        return None
    [(field, template)] = best
    if field.type == dt.TIMESTAMP:
        return EventTime(field.name)
    name = "event_time"
    while any(each.name.lower() == name for each in fields):
        name += "_"
    return EventTime(name, template.format(f"`{field.name.replace('`', '``')}`"))


def _as_timestamp(field: Field, values: pa.ChunkedArray, is_named: bool) -> str | None:
    if field.type.is_timestamp:
        return "CAST({} AS TIMESTAMP)"
    if not (is_named and field.type.is_numeric):
        return None
    low, high = pc.min_max(values).as_py().values()
    for unit, template in _FROM_EPOCH.items():
        if _PLAUSIBLE_S[0] * unit <= low and high < _PLAUSIBLE_S[1] * unit:
            return template if field.type.is_integer or unit == 1 else template.format("bigint({})")
    return None
