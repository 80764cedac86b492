"""An executor's memory budget: how its queries share it, and how each divides its share.

The processes of an executor's host split the budget equally. Within a process, each query gets an
equal part of the state cache, and each running task an equal part of the working memory. So an
idle query takes no working memory from a busy one.
"""

import os
from dataclasses import dataclass

from tailrace.spec.manifest import LEAST_BUDGET_BYTES, State
from tailrace.spec.pod_api import MEMORY_VARIABLE

_DEFAULT_BYTES = 4 << 30
_IDLE_PROCESS_BYTES = 288 << 20
_LEAST_WORKING_BYTES = 32 << 20
_LEAST_DATABASE_BYTES = 128 << 20
_LARGEST_BATCH_BYTES = 256 << 20
_LARGEST_FILE_BYTES = 64 << 20
_LARGEST_PART_BYTES = 32 << 20


@dataclass
class BudgetConsumers:
    """What competes for the budget."""

    processes: int = 1
    """The executor processes on this host."""
    idle_processes: int = 0
    """Those processes that have no query."""
    queries: int = 1
    """The queries in this process."""
    tasks: int = 1
    """The running tasks in this process. A query in continuous mode always has one."""


SHARING = BudgetConsumers()
"""This process's consumers. An executor keeps it up to date, and other processes keep the
defaults."""


@dataclass(frozen=True)
class Budget:
    """The sizes change as queries come and go, so read them when they are needed."""

    total_bytes: int = _DEFAULT_BYTES

    @classmethod
    def of(cls, state: State) -> "Budget":
        """By default, a quarter of a pod's limit is left to Ray's own processes."""
        in_pod = int(os.environ.get(MEMORY_VARIABLE, 2 * _DEFAULT_BYTES)) * 3 // 4
        return cls(state.budget_bytes or max(LEAST_BUDGET_BYTES, min(in_pod, _DEFAULT_BYTES)))

    @property
    def most_processes(self) -> int:
        return max(1, self.total_bytes // LEAST_BUDGET_BYTES)

    @property
    def database_bytes(self) -> int:
        """Beyond this, DuckDB spills. With much less, its joins and aggregates cannot run."""
        return max(self._working_bytes // 2, min(self._process_bytes // 2, _LEAST_DATABASE_BYTES))

    @property
    def part_bytes(self) -> int:
        """The size of the parts in which a statement returns its result."""
        return min(self._working_bytes // 32, _LARGEST_PART_BYTES)

    @property
    def buffer_bytes(self) -> int:
        """How much may wait in memory, as in a shuffle, before it spills."""
        return self._working_bytes // 8

    @property
    def pass_bytes(self) -> int:
        """How much a stateful operator or a sort takes at once. It makes several copies."""
        return self._working_bytes // 16

    @property
    def resident_bytes(self) -> int:
        """How much of the state files may stay mapped between reads."""
        spare = self._process_bytes
        return max(spare // 8, spare // 2 - (256 << 20)) // max(1, SHARING.queries)

    def batch_bytes(self, read: int = 0, sent: int = 0, *, is_long: bool = False) -> int:
        """A batch's input cap. Judging by the last batch, its shuffled rows should fit in one
        pass."""
        working = self._working_bytes
        usual = working // 6 if is_long else min(working // 15, _LARGEST_BATCH_BYTES)
        if not (read and sent > 1 << 20):
            return usual
        return min(working if is_long else usual, working // 20 * read // sent)

    @property
    def file_bytes(self) -> int:
        """The size of one state file, and so of what a merge or a scan holds at once."""
        return min(self._process_bytes // 32, _LARGEST_FILE_BYTES)

    @property
    def _process_bytes(self) -> int:
        """This process's share for data. It has a floor, because another query's larger budget may
        have allowed more processes than this one does."""
        spare = self.total_bytes - SHARING.processes * _IDLE_PROCESS_BYTES
        least = min(self.total_bytes, LEAST_BUDGET_BYTES) - _IDLE_PROCESS_BYTES
        return max(least, spare // max(1, SHARING.processes - SHARING.idle_processes))

    @property
    def _working_bytes(self) -> int:
        least = min(self._process_bytes, _LEAST_WORKING_BYTES)
        return max(least, self._process_bytes // max(1, SHARING.tasks))
