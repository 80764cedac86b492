"""Which executor owns which runs, and which runs to merge next. Nothing here reads a file."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from tailrace.checkpoint.records import Run
from tailrace.state.rows import HashRange

_FAN_IN = 4
_SIMILAR = 1.5
_MOST_ERASED = 0.25


def range_of(run: Run) -> HashRange:
    return HashRange(run.low_hash, run.high_hash)


def runs_within(runs: Iterable[Run], hashes: HashRange) -> list[Run]:
    """The parts of the runs in the range, oldest first. Rescaling needs nothing more."""
    parts = []
    for run in sorted(runs, key=lambda run: run.batch):
        whole = range_of(run)
        if (part := whole & hashes) == whole:
            parts.append(run)
        elif part.width:
            rows = run.rows * part.width // whole.width  # An estimate.
            parts.append(run._replace(low_hash=part.low, high_hash=part.high, rows=rows))
    return parts


def runs_by_executor(runs: Iterable[Run], executors: int) -> list[list[Run]]:
    """`runs_within` for every executor's range, in one pass."""
    ranges = [HashRange.share(n, executors) for n in range(executors)]
    lows, shares = [each.low for each in ranges], [list[Run]() for _ in ranges]
    for run in sorted(runs, key=attrgetter("batch")):
        first = bisect_right(lows, run.low_hash) - 1
        if run.high_hash <= ranges[first].high:
            shares[first].append(run)
        else:
            for n in range(first, bisect_right(lows, run.high_hash)):
                shares[n] += runs_within([run], ranges[n])
    return shares


@dataclass(frozen=True)
class Merge:
    """The runs that consecutive batches wrote in one range of hashes."""

    hashes: HashRange
    batches: range
    runs: list[Run]
    is_oldest: bool
    """Whether no older run has rows in the range."""

    def applied(self, runs: Sequence[Run], merged: Run | None) -> list[Run]:
        others = [run for run in runs if run.batch not in self.batches]
        own = [run for run in runs if run.batch in self.batches]
        sides = HashRange.share(0, 1).without(self.hashes)
        rests = [part for side in sides for part in runs_within(own, side)]
        return sorted([*others, *rests, *filter(None, [merged])], key=lambda run: run.batch)


def depth(runs: Sequence[Run]) -> int:
    """The most runs that the lookup of one key has to search."""
    return max(map(len, _stacks(runs)), default=0)


def next_merge(
    runs: Sequence[Run],
    own: HashRange,
    file_bytes: int,
    erased: Callable[[Run], float] = lambda run: 0,
) -> Merge | None:
    """Runs of similar size are merged, so a row is rewritten a logarithmic number of times.

    Where many rows are tombstones, all runs are merged. `erased` gives a run's share of them.
    """
    for stack in sorted(_stacks(runs), key=len, reverse=True):
        rows = [(run.rows + 1) / range_of(run).width for run in stack]
        waste = sum(n * erased(run) for n, run in zip(rows, stack, strict=True))
        is_wasteful = waste > _MOST_ERASED * sum(rows)
        if group := stack if is_wasteful else _similar(stack):
            first = min(run.batch for run in (runs if is_wasteful else group))
            batches, start = range(first, group[-1].batch + 1), _start_of(stack)
            parts = [run for run in runs if run.batch in batches]
            for bits in reversed(range(64)):
                parts = runs_within(parts, cell := own.cell(start, bits))
                if sum(part.size for part in parts) <= file_bytes:
                    break
            is_oldest = all(run.batch >= first for run in runs_within(runs, cell))
            return Merge(cell, batches, parts, is_oldest)
    return None


def _stacks(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """For each hash at which a run begins, all the runs that cover that hash."""
    stack: list[Run] = []
    ordered = sorted(runs, key=lambda run: run.low_hash)
    for run, following in zip(ordered, [*ordered[1:], None], strict=False):
        stack.append(run)
        if following is None or following.low_hash > run.low_hash:
            stack = [each for each in stack if each.high_hash >= run.low_hash]
            yield sorted(stack, key=lambda each: each.batch)


def _start_of(stack: Sequence[Run]) -> int:
    return max(run.low_hash for run in stack)


def _similar(stack: Sequence[Run]) -> Sequence[Run]:
    """The newest stretch of runs in which none is much larger than the newer ones together."""
    densities = [(run.size + 1) / range_of(run).width for run in stack]
    for end in range(len(stack), _FAN_IN - 1, -1):
        start = end - 1
        while start and densities[start - 1] <= _SIMILAR * sum(densities[start:end]):
            start -= 1
        if end - start >= _FAN_IN:
            return stack[start:end]
    return []
