"""When state that no watermark expires calls for work."""

from tailrace.checkpoint.records import Commit
from tailrace.dataflow.graph import CompiledQuery


def has_timers_due(query: CompiledQuery, last: Commit, now_ms: int) -> bool:
    return now_ms > last.touched_ms and any(
        run.earliest_us is not None and run.earliest_us <= now_ms * 1000
        for inlet, runs in zip(query.inlets, last.state, strict=True)
        if inlet.expiry == "clock"
        for run in runs
    )


def lacks_times(query: CompiledQuery, last: Commit) -> bool:
    """Whether a TTL meets rows that do not say when they were written. Rekeying dates them."""
    return query.spec.state.ttl is not None and any(
        inlet.expiry == "ttl" and any(run.latest_us is None for run in runs)
        for inlet, runs in zip(query.inlets, last.state, strict=True)
    )
