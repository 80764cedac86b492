"""How much history a query's state needs, and where in the sources that begins."""

from collections.abc import Sequence

from tailrace.checkpoint.records import Commit, Json, Waypoint
from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.state_schema import OperatorState
from tailrace.spec.durations import duration_us

_LEAST_GAP_MS = 1000


def horizon_ms(query: CompiledQuery) -> int | None:
    """How far before the watermark a row may be and still affect the state. None for no limit."""
    spans = list(map(_span_ms, query.state_schema.operators))
    lag_ms = max((stage.lag_ms for stage in query.stages), default=0)
    return None if None in spans else sum(filter(None, spans)) + lag_ms


def _span_ms(state: OperatorState) -> int | None:
    """A session, or a chain of duplicates that suppress each other, may have any length."""
    if state.kind == "function_groups":
        return 0
    if not state.expires or state.kind == "sessions" or "within_watermark" in state.options:
        return None
    terms = [column.term for column in (*state.keys, *state.conditions)]
    span_ms = abs(int(state.options.get("retention_ms", 0)))
    while terms:
        terms += (term := terms.pop()).args
        if term.op == "window":
            span_ms += int(float(term.value.partition("s")[0]) * 1000) + 1
    # A ranking's window may be under a key that is too long to have kept its parts.
    return span_ms if span_ms or state.kind != "ranking" else None


def start_of(
    query: CompiledQuery, source: str, watermark_ms: int, waypoints: Sequence[Waypoint]
) -> Json | None:
    """The newest waypoint before which the source has no row that matters, if there is one."""
    meanings = [each.meaning for each in query.watermarks.values() if source in each.sources]
    if (horizon := horizon_ms(query)) is None or not meanings:
        return None
    for waypoint in waypoints:
        times = [waypoint.greatest_ms.get(meaning) for meaning in meanings]
        is_early = all(time is not None and time < watermark_ms - horizon for time in times)
        if is_early and source in waypoint.starts:
            return waypoint.starts[source]
    return None


def waypoint_of(query: CompiledQuery, commit: Commit) -> Waypoint:
    starts = {
        name: source.connector.waypoint(commit.positions[name])
        for name, source in query.sources.items()
        if source.connector.replay
    }
    times = ((query.watermarks[name], each) for name, each in commit.event_times.items())
    return Waypoint(
        starts={name: start for name, start in starts.items() if start},
        greatest_ms={
            watermark.meaning: max(each.greatest, *each.future, 0)
            for watermark, each in times
            if each.greatest is not None
        },
    )


def waypoint_gap_ms(query: CompiledQuery) -> int:
    """Closer waypoints would save little, since a rebuild needs the watermark's delay anyway."""
    delays_us = (duration_us(each.spec.delay) for each in query.watermarks.values())
    return max(_LEAST_GAP_MS, min(delays_us, default=0) // 1000)
