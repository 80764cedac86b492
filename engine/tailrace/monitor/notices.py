"""Warnings that would otherwise repeat in every batch."""

from collections.abc import Callable

from tailrace.errors import Message

REPEAT_AFTER_S = 10.0
_REMEMBERED = 1_000


class Notices:
    def __init__(self, emit: Callable[[str], None], clock: Callable[[], float]) -> None:
        self._emit, self._clock = emit, clock
        self._given_at: dict[str, float] = {}

    def warn(self, message: str, topic: str = "") -> None:
        """Dropped if the same topic, or by default the same message, was raised just now."""
        now, key = self._clock(), topic or message
        if now - self._given_at.get(key, -REPEAT_AFTER_S) >= REPEAT_AFTER_S:
            if len(self._given_at) >= _REMEMBERED:
                self._given_at.clear()
            self._given_at[key] = now
            self._emit(Message.of(message).in_context())
