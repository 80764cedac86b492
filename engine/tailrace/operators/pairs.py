"""The candidate pairs of a join, in parts of bounded size."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.state.rows import spans

_PAIRS_AT_ONCE = 1 << 17
_OUTPUT_BYTES = 32 << 20


def pairs_at_once(*sides: pa.Table) -> int:
    pair_bytes = sum(rows.nbytes // max(1, len(rows)) + 1 for rows in sides)
    return min(_PAIRS_AT_ONCE, _OUTPUT_BYTES // pair_bytes + 1)


def pairs_in_parts(
    lefts: np.ndarray, rights: np.ndarray, starts: np.ndarray, counts: np.ndarray, most: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs each of `lefts` with its count of `rights` from its start, `most` pairs at a time."""
    totals, total = np.cumsum(counts), int(counts.sum())
    for first in range(0, total, most):
        last = min(first + most, total) - 1
        start, end = np.searchsorted(totals, [first, last], side="right")
        part = slice(start, end + 1)
        begins, sizes = starts[part].copy(), counts[part].copy()
        # The first and the last left row may have more pairs, in the parts before and after.
        done = first - (totals[start] - counts[start])
        begins[0] += done
        sizes[0] -= done
        sizes[-1] -= totals[end] - 1 - last
        yield np.repeat(lefts[part], sizes), rights[spans(begins, sizes)]
