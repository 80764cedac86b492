"""Fetching a share's ranges from a remote store while earlier ones are decoded."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tailrace.connectors.files import content
from tailrace.connectors.files.marks import Mark
from tailrace.connectors.files.views import PrefetchedView
from tailrace.storage import Store
from tailrace.storage.file_reader import Prefetcher, PrefetchRequest

PIECE_BYTES = 4 << 20


class RangeFetch:
    """Prefetches one range, and checks that the file is still as planned.

    A small file is fetched whole, so one request does both. A larger one is checked along with its
    first piece, and again after its last.
    """

    def __init__(self, store: Store, number: int, span: range, mark: Mark, in_order: bool) -> None:
        self._store, self._number, self._mark = store, number, mark
        needed = mark.offset if in_order else max(mark.offset, mark.size)  # Parquet's footer.
        self._is_small = needed <= PIECE_BYTES
        wanted = range(needed) if self._is_small else span if in_order else range(0)
        self._starts = wanted[::PIECE_BYTES]

    def requests(self) -> Iterator[PrefetchRequest]:
        key, starts = self._mark.key, self._starts
        check = partial(content.has_prefix, self._store, key, self._mark)
        if not self._is_small:
            yield PrefetchRequest((self._number, -1), check)
        for n, start in enumerate(starts):
            end = min(start + PIECE_BYTES, starts.stop)
            yield PrefetchRequest(
                (self._number, n), partial(self._store.get_range, key, start, end), end - start
            )
        if starts and not self._is_small:
            yield PrefetchRequest((self._number, len(starts)), check, waits=True)

    def open(self, prefetcher: Prefetcher) -> tuple[Store, Callable[[], bool]] | None:
        """A store that serves the prefetched range, and a check to call after reading it. None
        if the file has already changed."""

        def result(n: int) -> Any:
            return prefetcher.result((self._number, n))

        store, mark, starts = self._store, self._mark, self._starts
        view = PrefetchedView(store, mark.key, starts, result)
        if self._is_small:
            return (view, lambda: True) if content.has_prefix(view, mark.key, mark) else None
        if not result(-1):
            return None
        check = partial(content.has_prefix, store, mark.key, mark)
        if not starts:
            return store, check
        return view, lambda: check() if view.has_missed else result(len(starts))
