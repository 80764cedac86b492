"""Keyed state with tombstones, for operators that delete keys themselves."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.state import rows as state_rows
from tailrace.state.keyed import Expiry, KeyedState
from tailrace.state.rows import HEADER, LOW_BITS, TIME
from tailrace.state.runs import runs_within

NO_EXPIRY = Expiry(-(1 << 63), -(1 << 63))


class ErasableState(KeyedState):
    """A row whose last column is null is a tombstone. A row's time is that of its key's next timer,
    and may decrease."""

    def put(self, rows: pa.Table) -> None:
        super().put(rows)
        erased = rows.columns[-1].null_count
        self.rows_put, self.rows_removed = self.rows_put - erased, self.rows_removed + erased

    @property
    def size_bytes(self) -> int:
        return sum(run.size for run in self._runs) + sum(rows.nbytes for rows in self._fresh)

    def under(self, prefixes: np.ndarray) -> pa.Table | None:
        """The rows whose hashes have the prefixes, which are distinct and sorted."""
        found = [
            state_rows.with_hashes(rows, prefixes[part], LOW_BITS)
            for rows, part in self._to_search(prefixes, LOW_BITS)
        ]
        return self._live(found, self._expiry.before_us)

    def bytes_under(self, prefixes: np.ndarray) -> np.ndarray:
        """About how much `under` reads for each prefix."""
        sizes = np.zeros(len(prefixes), np.int64)
        for rows, part in self._to_search(prefixes, LOW_BITS):
            if rows.num_rows:
                found, _, counts = state_rows.places_of(rows, prefixes[part], LOW_BITS)
                sizes[part][found] += counts * (rows.nbytes // len(rows))
        return sizes

    def due_timers(self, until_us: int) -> Iterator[pa.Table]:
        """The rows whose timers are due. The caller must put each again, changed or not."""
        runs = [r for r in self._runs if r.earliest_us is not None and r.earliest_us <= until_us]
        later: dict[str, list[int]] = {run.blob.key: [] for run in runs}
        for piece in self._pieces(runs, self.hashes):
            wanted = [_due(piece.slice(rows).select(HEADER), until_us) for rows in self._fresh]
            for run in runs_within(runs, piece):
                heads = self._files.read(run).select(HEADER)
                times = heads[TIME].filter(pc.greater(heads[TIME], until_us))
                later[run.blob.key] += [pc.min(times).as_py()] if len(times) else []
                due = _due(heads, until_us)
                wanted.append(due.filter(pc.greater_equal(due[TIME], run.earliest_us)))
            current = self.get(pa.concat_tables(wanted)) if any(map(len, wanted)) else None
            if current is not None and len(rows := _due(current, until_us)):
                yield rows
        for n, run in enumerate(self._runs):
            if run.earliest_us is not None and run.earliest_us <= until_us:
                earliest = min(later[run.blob.key], default=None)
                self._runs[n] = run._replace(earliest_us=earliest)

    def _without_erased(self, rows: pa.Table) -> pa.Table:
        return state_rows.without_erased(rows)


def _due(rows: pa.Table, until_us: int) -> pa.Table:
    return rows.filter(state_rows.expired(rows, until_us))
