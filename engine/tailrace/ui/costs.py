"""How the wall time of some batches divides among the steps of the plan."""

from collections import defaultdict
from collections.abc import Sequence

from tailrace.monitor.events import Progress

CHECKPOINT, OTHER = "checkpoint", "other"


def seconds_by_part(batches: Sequence[Progress]) -> dict[str, float]:
    """Seconds for each key of `Progress.steps`, plus `checkpoint` and `other`."""
    seconds: dict[str, float] = defaultdict(float)
    for batch in batches:
        running_s = max(0, batch.duration_s - batch.checkpoint_s)
        worked_s = sum(work.seconds for work in batch.steps.values())
        rows = [load.input_rows + load.keyed_rows for load in batch.loads]
        side_by_side = sum(rows) / max(rows) if any(rows) else 1
        scale = min(1 / side_by_side, running_s / worked_s if worked_s else 1)
        for name, work in batch.steps.items():
            seconds[name] += work.seconds * scale
        for name, publish_s in batch.publish_s.items():
            seconds[f"sink:{name}"] += publish_s
        seconds[CHECKPOINT] += max(0, batch.checkpoint_s - sum(batch.publish_s.values()))
        seconds[OTHER] += running_s - worked_s * scale
    return dict(seconds)


def by_executor(batches: Sequence[Progress], measure: str) -> list[float]:
    """A field of `ExecutorLoad`, summed over the batches of the present number of executors."""
    count = len(batches[-1].loads) if batches else 0
    loads = [batch.loads for batch in batches if len(batch.loads) == count]
    return [sum(getattr(each[n], measure) for each in loads) for n in range(count)]
