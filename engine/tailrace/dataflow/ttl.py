"""State that expires by the clock, and not by a watermark: TTLs and timers."""

from tailrace.checkpoint.records import Commit
from tailrace.dataflow.graph import CompiledQuery
from tailrace.dataflow.messages import Task
from tailrace.spec.durations import duration_us
from tailrace.spec.manifest import State


def ttl_times(state: State, last: Commit | Task, now_ms: int) -> tuple[int, int]:
    """The write time for this batch's rows, and the write time up to which rows have expired.

    Neither decreases, so no change of the clock or of the TTL revives an expired row.
    """
    touched_ms = max(now_ms, last.touched_ms)
    forgotten_ms = touched_ms - max(1, duration_us(state.ttl) // 1000) if state.ttl else 0
    return touched_ms, max(forgotten_ms, last.forgotten_ms)


def has_timers_due(query: CompiledQuery, last: Commit, now_ms: int) -> bool:
    return now_ms > last.touched_ms and any(
        run.earliest_us is not None and run.earliest_us <= now_ms * 1000
        for state_input, runs in zip(query.state_inputs, last.state, strict=True)
        if state_input.expiry == "clock"
        for run in runs
    )


def lacks_times(query: CompiledQuery, last: Commit) -> bool:
    """Whether a TTL was added to state whose rows have no write time. Rekeying gives them one."""
    return query.spec.state.ttl is not None and any(
        state_input.expiry == "ttl" and any(run.latest_us is None for run in runs)
        for state_input, runs in zip(query.state_inputs, last.state, strict=True)
    )
