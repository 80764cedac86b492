"""Sharing out ranges of offsets or bytes."""

from collections.abc import Iterator, Sequence


def even_shares(
    lengths: Sequence[int], count: int, smallest: int
) -> Iterator[list[tuple[int, int, int]]]:
    """Lays the lengths end to end, and cuts them into equal shares of at least `smallest`.

    A share is a list of (index of the length, start, end).
    """
    total = sum(lengths)
    count = max(1, min(count, total // smallest))
    for share in range(count):
        low, high = share * total // count, (share + 1) * total // count
        pieces, before = [], 0
        for index, length in enumerate(lengths):
            start, end = max(low - before, 0), min(high - before, length)
            if start < end:
                pieces.append((index, start, end))
            before += length
        yield pieces
