"""The driver: it owns a session's executors, and runs each query's loop on a thread."""

import gc
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from tailrace.checkpoint.history import current_metadata
from tailrace.connectors.protocols.sources import ReceiverContext
from tailrace.dataflow.messages import Work
from tailrace.driver.continuous.runner import ContinuousRunner
from tailrace.driver.loop import BatchLoop
from tailrace.driver.protocol import DriverContext
from tailrace.driver.rebuild.progress import RebuildMeter
from tailrace.driver.rebuild.rebuild import Rebuild, needs_rebuild
from tailrace.driver.runner import Runner
from tailrace.driver.scaler import first_size
from tailrace.driver.startup.launch import Launch
from tailrace.driver.startup.preflight import check_takeover
from tailrace.errors import QueryError, internal_error
from tailrace.monitor.events import Ended, Event
from tailrace.monitor.status import DriverStatus
from tailrace.runtime.executors import Executors, SharingGroup
from tailrace.runtime.hosts import AnyNode, Pods
from tailrace.runtime.pool import QueryPool
from tailrace.runtime.receiver import RemoteReceiver
from tailrace.spec.pod_api import Scaling, WorkerRole
from tailrace.state.budget import Budget

# A query waits when its listener falls this far behind, rather than fill the driver's memory.
_QUEUED_EVENTS = 64
_RDDS = "rdd"


@dataclass
class _Running:
    name: str
    scaling: Scaling
    runner: Runner
    """During a rebuild, that of its current replay."""
    pool: QueryPool
    receivers: dict[str, RemoteReceiver]
    meter: RebuildMeter | None = None
    is_stopping: bool = False
    catch_up_asked: int = 0


class Driver:
    def __init__(self, executors: int, in_pod: bool) -> None:
        self._hosts = Pods() if in_pod else AnyNode()
        self._executors = Executors(self._hosts, executors)
        self._running: dict[str, _Running] = {}
        self._events: dict[str, queue.Queue[Event]] = {}
        gc.freeze()  # Commits with many state runs cause full collections, which must stay short.

    def start(self, run: str, launch: Launch, scaling: Scaling) -> str:
        """Returns the query's id."""
        # The extra room is for warnings during the start, which are read only afterwards.
        events: queue.Queue[Event] = queue.Queue(
            _QUEUED_EVENTS + len(launch.query.spec.inputs()) * 3
        )
        receivers: dict[str, RemoteReceiver] = {}
        first, meter = launch, None
        later: Iterator[Launch] = iter(())
        if needs_rebuild(launch):
            check_takeover(launch)
            rounds, meter = Rebuild(launch).rounds(), RebuildMeter(events.put)
            meter.announce()
            first, later = next(rounds), chain(rounds, [launch])
        runner, pool = self._begin(
            run, receivers, first, scaling, meter.take if meter else events.put
        )
        self._events[run] = events
        self._running[run] = _Running(launch.name, scaling, runner, pool, receivers, meter)
        threading.Thread(target=self._run, args=(run, later), daemon=True).start()
        return (
            current_metadata(launch.storage.open(launch.checkpoint)).query_id
            if meter
            else runner.query_id
        )

    def _begin(
        self,
        run: str,
        receivers: dict[str, RemoteReceiver],
        launch: Launch,
        scaling: Scaling,
        emit: Callable[[Event], None],
    ) -> tuple[Runner, QueryPool]:
        def start_receiver(context: ReceiverContext) -> RemoteReceiver:
            receivers[context.spec.name] = RemoteReceiver(context, self._hosts)
            return receivers[context.spec.name]

        budget = Budget.of(launch.query.spec.state)
        size, sharing_group = (
            first_size(scaling),
            SharingGroup(_sharing_group(run, launch), budget.most_processes),
        )
        pool = QueryPool(self._executors, size, launch.query.spec.gpus, sharing_group, launch.name)
        loop = None
        try:
            loop = BatchLoop(
                launch,
                DriverContext(
                    pool=pool,
                    clock=time.time,
                    emit=emit,
                    start_receiver=start_receiver,
                    wake=lambda: self.catch_up(run, 0),
                ),
            )
            loop.recover()
        except Exception:
            if loop:
                loop.release()
            pool.close()
            raise
        pool.load(loop.work, loop.runs_of)
        kind = ContinuousRunner if launch.query.spec.trigger.continuous else Runner
        return kind(loop, pool, scaling, emit), pool

    def pool(self, work: Work, size: int, gpus: float, *, runs_user_code: bool = True) -> QueryPool:
        """Executors for work outside any query. The caller must be in this process."""
        pool = QueryPool(self._executors, size, gpus, SharingGroup(_RDDS if runs_user_code else ""))
        pool.load(work, lambda *_: [])
        return pool

    def catch_up(self, run: str, request: int) -> None:
        if running := self._running.get(run):
            running.catch_up_asked = max(running.catch_up_asked, request)
            running.runner.catch_up(request)

    def stop(self, run: str) -> None:
        if running := self._running.get(run):
            running.is_stopping = True
            running.runner.stop()

    def control(self, run: str, scaling: Scaling | None) -> DriverStatus | None:
        """None once the query has ended."""
        if (running := self._running.get(run)) is None:
            return None
        if scaling:
            running.scaling = running.runner.scaler.scaling = scaling
        status = running.runner.status()
        others = (each for each in self._running.copy().values() if each is not running)
        rival = next((each.name for each in others if each.runner.lateness.is_hogging()), None)
        return replace(
            status,
            rebuilding=running.meter.last if running.meter else None,
            bottleneck=found.beside(rival) if (found := status.bottleneck) and rival else found,
            receivers={name: r.last_problem for name, r in running.receivers.copy().items()},
        )

    def pods(self, leaving: list[int]) -> dict[int, WorkerRole]:
        """Records which pods are being deleted, and returns the pods that should exist."""
        assert isinstance(self._hosts, Pods)
        self._hosts.exchange(leaving)
        self._executors.end_idle_leavers()
        return self._hosts.exchange(())

    def events(self, run: str, wait_s: float) -> list[Event]:
        waiting, taken = self._events[run], []
        with suppress(queue.Empty):
            taken.append(waiting.get(timeout=wait_s))
            while len(taken) < _QUEUED_EVENTS:
                taken.append(waiting.get_nowait())
        if taken and isinstance(taken[-1], Ended):
            del self._events[run]
        return taken

    def ping(self) -> None:
        pass

    def close(self) -> None:
        self._executors.close()

    def _run(self, run: str, later: Iterator[Launch]) -> None:
        """`later` has the rest of a rebuild's replays, and then the query itself."""
        failure, running = None, self._running[run]
        try:
            running.runner.run()
            while not running.is_stopping and (launch := next(later, None)):
                running.pool.close()
                running.meter = running.meter if launch.replays else None
                emit = running.meter.take if running.meter else self._events[run].put
                running.runner, running.pool = self._begin(
                    run, running.receivers, launch, running.scaling, emit
                )
                running.runner.catch_up(running.catch_up_asked)
                if running.is_stopping:
                    running.runner.stop()
                running.runner.run()
        except QueryError as error:
            failure = error
        except Exception as error:
            failure = internal_error(error)
            failure.add_note(traceback.format_exc())
        del self._running[run]
        running.pool.close()
        self._events[run].put(Ended(failure))


def _sharing_group(run: str, launch: Launch) -> str:
    """User code may hold the GIL, so a query that runs any gets processes of its own."""
    if launch.program:
        return _RDDS
    return run if launch.query.runs_user_code else ""
