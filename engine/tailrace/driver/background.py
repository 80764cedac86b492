"""The driver's own writes for a batch, done while the executors work on it."""

import time
from collections import deque
from collections.abc import Callable


class BackgroundWrites:
    def __init__(self, *chores: Callable[[], None]) -> None:
        self._left = deque(chores)
        self._failure: Exception | None = None
        self.seconds = 0.0

    def then(self, meanwhile: Callable[[], None]) -> Callable[[], None]:
        """A failure waits for `finish`, so that no executor is left in the middle of a batch."""

        def both() -> None:
            self._do()
            meanwhile()

        return both

    def finish(self) -> None:
        self._do()
        if self._failure:
            raise self._failure

    def _do(self) -> None:
        while self._left and not self._failure:
            began = time.perf_counter()
            try:
                self._left.popleft()()
            except Exception as error:
                self._failure = error
            except BaseException:  # Each chore counts on the one before.
                self._left.clear()
                raise
            self.seconds += time.perf_counter() - began
