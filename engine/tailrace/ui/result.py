"""The rows that a dashboard sink shows, kept up to date from each batch's."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.dashboard import replaced_by, within_bounds


class DashboardResult:
    """Its last column is each row's key, or null."""

    def __init__(self, width: int, most: int, output_mode: str) -> None:
        self._most, self._mode = most, output_mode
        self._names = list(map(str, range(width + 1)))
        self._empty = pa.schema((name, pa.string()) for name in self._names).empty_table()
        self.rows = self._empty
        self.is_partial = False
        """Whether rows have been left out."""
        self.version = 0

    def take(self, given: pa.Table | None) -> None:
        if given is None and self._mode != "complete":
            return
        new, old, is_partial = self._empty, self.rows, False
        if given is not None:
            *columns, left_out = given.columns
            new = pa.table(columns, self._names).cast(new.schema)
            is_partial = bool(pc.any(left_out).as_py())
        if self._mode == "complete" or is_partial:
            # A dropped row may have replaced any of the old ones, so they are cleared.
            old, self.is_partial = self._empty, is_partial
        kept = within_bounds(joined := replaced_by(old, new), self._most, self._mode)
        self.is_partial |= len(kept) < len(joined)
        self.rows = kept.combine_chunks()
        self.version += 1
