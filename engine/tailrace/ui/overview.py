"""The queries that the UI shows: all that run, and the last few that ended."""

import itertools
import threading
from typing import Any

from tailrace.ui.history import QueryHistory
from tailrace.ui.views import view_of

MOST_ENDED = 10


class Overview:
    def __init__(self, name: str) -> None:
        self._name, self._lock, self._ids = name, threading.Lock(), itertools.count(1)
        self.histories: dict[str, QueryHistory] = {}

    def add(self, history: QueryHistory) -> None:
        with self._lock:
            ended = [key for key, each in self.histories.items() if each.ended_s]
            kept = {k: each for k, each in self.histories.items() if k not in ended[:-MOST_ENDED]}
            self.histories = kept | {str(next(self._ids)): history}

    def view(self, query: str = "", tab: str = "", version: str = "") -> dict[str, Any]:
        """The page's data. By default it shows the first running query, or else the last one."""
        histories = self.histories
        if query not in histories:
            running = (key for key, each in histories.items() if not each.ended_s)
            query, version = next(running, None) or next(reversed(histories), ""), ""
        return {
            "name": self._name,
            "queries": [
                {
                    "id": key,
                    "name": each.name,
                    "hasEnded": bool(each.ended_s),
                    "failed": bool(each.error),
                }
                for key, each in histories.items()
            ],
            "id": query,
            "query": view_of(histories[query], tab, version) if query else None,
        }
