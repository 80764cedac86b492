"""How an executor divides its memory budget."""

import os
from dataclasses import dataclass

from tailrace.spec.manifest import LEAST_BUDGET_BYTES, State
from tailrace.spec.pod_api import MEMORY_VARIABLE

_DEFAULT_BYTES = 4 << 30
_IDLE_PROCESS_BYTES = 256 << 20
_LARGEST_BATCH_BYTES = 256 << 20
_LARGEST_FILE_BYTES = 64 << 20
_LARGEST_PART_BYTES = 32 << 20


@dataclass(frozen=True)
class Budget:
    total_bytes: int = _DEFAULT_BYTES

    @classmethod
    def of(cls, state: State) -> "Budget":
        """By default, a quarter of a pod's limit is left to Ray's own processes."""
        in_pod = int(os.environ.get(MEMORY_VARIABLE, 2 * _DEFAULT_BYTES)) * 3 // 4
        return cls(state.budget_bytes or max(LEAST_BUDGET_BYTES, min(in_pod, _DEFAULT_BYTES)))

    @property
    def database_bytes(self) -> int:
        """Beyond this, DuckDB spills."""
        return self._spare // 2

    @property
    def part_bytes(self) -> int:
        """Of the rows that a statement hands on at once."""
        return min(self._spare // 32, _LARGEST_PART_BYTES)

    @property
    def buffer_bytes(self) -> int:
        """Of rows that wait in memory, as for a shuffle or a sort. Beyond this, they spill."""
        return self._spare // 8

    @property
    def resident_bytes(self) -> int:
        """Of state files that stay mapped between reads."""
        return max(self._spare // 8, self._spare // 2 - (256 << 20))

    def batch_bytes(self, read: int = 0, sent: int = 0) -> int:
        """Of input, given what the last batch made of its own. The rows that it sends on are held
        many times over as they are merged and written."""
        most = min(self._spare // 15, _LARGEST_BATCH_BYTES)
        return min(most, self._spare // 20 * read // sent) if read and sent > 1 << 20 else most

    @property
    def file_bytes(self) -> int:
        """Of one state file, and so of what a merge or a scan holds at once."""
        return min(self._spare // 32, _LARGEST_FILE_BYTES)

    @property
    def _spare(self) -> int:
        return self.total_bytes - _IDLE_PROCESS_BYTES
