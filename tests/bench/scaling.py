"""Ad count over a long backlog, on one core and on two, beside bare decoding."""

import statistics
from contextlib import ExitStack
from dataclasses import replace

from tests.bench import bare, workload
from tests.bench.trial import CORES, Engine, Failed

COPIES, ROUNDS = 5, 5
# Its answer is then that of one copy, which the peers confirm.
_REPEATED = replace(
    workload.ADS,
    answer=f"""
        SELECT * EXCLUDE (n), CASE WHEN max(n) % {COPIES} = 0 THEN max(n) // {COPIES} END
        FROM output GROUP BY ALL
    """,
)


def measure(folder, rows, timeout_s):
    """For each number of cores, Tailrace's result and that of bare decoding. All four take turns,
    since the speed of shared cores drifts by more than the differences in question."""
    ours, theirs = {1: [], 2: []}, {1: [], 2: []}
    with ExitStack() as stack:
        engines = {
            count: stack.enter_context(Engine("Tailrace", CORES[:count], timeout_s=timeout_s))
            for count in ours
        }
        for engine in engines.values():
            engine.run(_REPEATED, folder)
        for _ in range(ROUNDS):
            for count, engine in engines.items():
                ours[count].append(engine.run(_REPEATED, folder))
                theirs[count].append(bare.decode(folder, rows, CORES[:count], runs=1))
    if len(answers := {run["answer"] for runs in ours.values() for run in runs}) > 1:
        raise Failed(f"its runs gave different answers: {answers}")
    return {
        count: (
            _median(ours[count], rows) | {"answer": ours[count][0]["answer"]},
            _median(theirs[count], rows) | {"by": theirs[count][0]["by"]},
        )
        for count in ours
    }


def _median(runs, rows):
    times = [run["seconds"] for run in runs]
    return {"seconds": statistics.median(times), "runs": times, "rows": rows}
