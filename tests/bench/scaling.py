"""Ad count over a long backlog, on one core and on two, beside bare decoding."""

import statistics
from contextlib import ExitStack
from dataclasses import replace

from tests.bench import bare, workload
from tests.bench.trial import CORES, Engine, summary

COPIES, ROUNDS = 5, 5
# Its answer is then that of one copy, which the peers confirm.
_REPEATED = replace(
    workload.ADS,
    answer=f"""
        SELECT * EXCLUDE (n), CASE WHEN max(n) % {COPIES} = 0 THEN max(n) // {COPIES} END
        FROM output GROUP BY ALL
    """,
)


def measure(folder, rows, rounds, timeout_s):
    """For one core and for two, Tailrace's result and that of bare decoding. All four take turns,
    since the speed of shared cores drifts by more than the differences in question."""
    ours, theirs = {1: [], 2: []}, {1: [], 2: []}
    with ExitStack() as stack:
        engines = {
            count: stack.enter_context(Engine("Tailrace", CORES[:count], timeout_s=timeout_s))
            for count in ours
        }
        for engine in engines.values():
            engine.run(_REPEATED, folder)
        for _ in range(rounds):
            for count, engine in engines.items():
                ours[count].append(engine.run(_REPEATED, folder))
                theirs[count].append(bare.decode(folder, rows, CORES[:count], runs=1))
    return {
        count: (summary(ours[count]) | {"rows": rows}, _median(theirs[count], rows))
        for count in ours
    }


def _median(runs, rows):
    times = [run["seconds"] for run in runs]
    return {"seconds": statistics.median(times), "runs": times, "rows": rows, "by": runs[0]["by"]}
