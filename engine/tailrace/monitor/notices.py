"""Warnings that would otherwise repeat in every batch."""

from collections.abc import Callable

from tailrace.errors import Message

REPEAT_AFTER_S = 10.0
_REMEMBERED = 1_000


class Notices:
    def __init__(self, emit: Callable[[str], None], clock: Callable[[], float]) -> None:
        self._emit, self._clock = emit, clock
        self._warned_at: dict[str, float] = {}

    def warn(self, message: str, topic: str = "") -> None:
        """A repeat of the same topic, or by default of the same message, is dropped for a while."""
        now, key = self._clock(), topic or message
        if now - self._warned_at.get(key, -REPEAT_AFTER_S) >= REPEAT_AFTER_S:
            if len(self._warned_at) >= _REMEMBERED:
                self._warned_at.clear()
            self._warned_at[key] = now
            self._emit(Message.of(message).in_context())
