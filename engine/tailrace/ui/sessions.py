"""Sessions whose queries appear in the web UI."""

from collections.abc import Callable

from tailrace.driver.startup.launch import Launch
from tailrace.monitor.events import Ended
from tailrace.monitor.listener import Listener
from tailrace.runtime.query import Query
from tailrace.runtime.session import PodSession, Session
from tailrace.ui.history import QueryHistory
from tailrace.ui.overview import Overview


class WatchedSession(Session):
    def __init__(
        self, overview: Overview, ray_address: str | None = None, *, calls_back: bool = False
    ) -> None:
        super().__init__(ray_address, calls_back=calls_back)
        self._overview = overview

    def run(self, prepared: Callable[[str], Launch], listener: Listener | None = None) -> Query:
        histories: list[QueryHistory] = []
        listener = listener or Listener("")

        def watched(throw_away: str) -> Launch:
            launch = prepared(throw_away)
            histories.append(history := QueryHistory(launch.name, launch.query))
            listener.name = listener.name or launch.name
            listener.watchers.append(history.watch)
            self._overview.add(history)
            return launch

        try:
            query = super().run(watched, listener)
        except Exception as error:
            for history in histories:
                history.watch(Ended(error))
            raise
        with (history := histories[0]).lock:
            history.control = None if history.ended_s else query.control
        return query

    def _connect(self, executors: int) -> None:
        super()._connect(executors)
        self._cleanup.callback(self._disconnect)

    def _disconnect(self) -> None:
        """Disconnects the UI, since a call to the driver after Ray stops would restart Ray."""
        for history in self._overview.histories.values():
            history.control = None


class WatchedPodSession(WatchedSession, PodSession):
    pass
