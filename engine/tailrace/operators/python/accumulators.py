"""How a task over static rows reports what its functions have added to accumulators."""

from collections.abc import Callable
from contextvars import ContextVar

Update = Callable[[], None]
"""It is pickled at the end of its task. The driver calls it once the whole run has succeeded."""

TASK_UPDATES: ContextVar[list[Update] | None] = ContextVar("task_updates", default=None)
"""It is None in a stream's task, which has no way to report them."""
