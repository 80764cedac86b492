"""A driver in an actor of its own, with the methods of one in this process."""

from typing import Any

import ray

from tailrace.driver.startup.launch import Launch
from tailrace.errors import MORE_MEMORY, QueryError
from tailrace.monitor.events import Event
from tailrace.monitor.status import DriverStatus
from tailrace.runtime import calls, health
from tailrace.runtime.driver import Driver
from tailrace.spec.pod_api import Scaling, WorkerRole

_MOST_CALLS = 256
_PING_S = 180.0
_SILENCE_S = 120.0
_CONTROL_S = 4.0


class RemoteDriver:
    def __init__(self, executors: int, in_pod: bool) -> None:
        # Beside this process, so that losing any other node costs only executors.
        here = ray.get_runtime_context().get_node_id()
        self._actor = calls.spawn(Driver, executors, in_pod, node=here, max_concurrency=_MOST_CALLS)

    def start(self, run: str, launch: Launch, scaling: Scaling) -> str:
        return str(self._ask("start", None, run, launch, scaling))

    def catch_up(self, run: str, request: int) -> None:
        self._actor.catch_up.remote(run, request)

    def stop(self, run: str) -> None:
        self._actor.stop.remote(run)

    def control(self, run: str, scaling: Scaling | None) -> DriverStatus | None:
        status: DriverStatus | None = self._ask("control", _CONTROL_S, run, scaling)
        return status

    def pods(self, leaving: list[int]) -> dict[int, WorkerRole]:
        return dict(self._ask("pods", _CONTROL_S, leaving))

    def events(self, run: str, wait_s: float) -> list[Event]:
        return list(self._ask("events", _SILENCE_S, run, wait_s))

    def ping(self) -> None:
        self._ask("ping", _PING_S)

    def close(self) -> None:
        ray.kill(self._actor)

    def _ask(self, method: str, timeout_s: float | None, *args: Any) -> Any:
        lost = QueryError(
            "The driver process died or stopped answering. Run the query again: with a "
            "checkpoint, it goes on from its last commit."
        )
        try:
            return calls.result(getattr(self._actor, method).remote(*args), lost, timeout_s)
        except QueryError as error:
            if error is lost and health.is_memory_kill(error.__context__):
                raise QueryError(
                    f"The driver was killed for lack of memory. {MORE_MEMORY}"
                ) from None
            raise


AnyDriver = Driver | RemoteDriver
