"""One query's use of a session's executors."""

import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import ray

from tailrace.checkpoint.records import Run
from tailrace.dataflow.epoch_messages import News, Signal, Start
from tailrace.dataflow.messages import AwaitReports, Job, Parts, Task, Work
from tailrace.errors import ExecutorLost, OutOfMemory, QueryError
from tailrace.runtime import calls
from tailrace.runtime.executors import START_S, Executors, Slot

_LOOK_EVERY_S = 0.1
_WAIT_FOR_STRAGGLERS_S = 10.0


class Tenant(NamedTuple):
    name: str
    """Pools of one name share their processes."""
    group: str
    """The executors' thread that does the pool's work."""


class QueryPool:
    """New executors load the query, and all fetch the state that they will own, while batches go
    on. The size then changes between two batches, in one step if it can."""

    def __init__(self, executors: Executors, size: int, gpus: float, tenant: Tenant) -> None:
        self.wanted, self._gpus, self._tenant = size, gpus, tenant
        self._executors, self._run = executors, uuid.uuid4().hex
        self._job: Work | None = None
        self._working: list[Slot] = []
        self._joining: list[Slot] = []
        self._loads: dict[Slot, Any] = {}
        self._ready_since: float | None = None
        self._fetching: tuple[list[Slot], list[Any]] = [], []
        self._loss: ExecutorLost | None = None
        self._flow: str | None = None
        self.tend()

    @property
    def size(self) -> int:
        return len(self._working)

    @property
    def team(self) -> object:
        return [self._loads.get(slot) for slot in self._working]

    @property
    def start_s(self) -> float:
        return self._executors.start_s

    @property
    def most_useful(self) -> int:
        return self._executors.hosts.most_useful(self._gpus)

    @property
    def is_changing(self) -> bool:
        if self.size > self.wanted or not all(map(self._executors.is_staying, self._working)):
            return True
        loads = [self._loads[slot] for slot in self._joining if slot in self._loads]
        return bool(loads and ray.wait(loads, timeout=0)[0])

    def load(self, job: Work, runs_of: Callable[[int, int], list[list[Run]]]) -> None:
        self._job, self._runs_of = job, runs_of
        self.tend()

    def resize(self, size: int) -> None:
        self.wanted = size
        self.tend()

    def tend(self) -> None:
        staying = self._executors.is_staying
        self._loss = self._loss or _loss_among(self._joining)
        room = max(0, self.wanted - sum(map(staying, self._working)))
        self._joining = self._keep(self._joining, room)
        while len(self._joining) < room:
            held = [*self._working, *self._joining]
            self._joining.append(self._executors.lend(held, self._gpus, self._tenant.name))
        self._executors.tend()
        for slot in (*self._working, *self._joining):
            if self._job and slot.actor and slot not in self._loads:
                self._loads[slot] = self._send(slot.actor.load, self._job)

    def settle(self, wait_s: float = 0) -> None:
        if self._flow:
            return  # A loss shows in that executor's news.
        self._loss = self._loss or _loss_among(self._working)
        self._working = self._keep(self._working, self.size)
        if self.size > self.wanted and self._has_state(self._working[: self.wanted]):
            self._working = self._keep(self._working, self.wanted)
        elif self.size < self.wanted:
            self.tend()
            self._admit(wait_s)
        loss, self._loss = self._loss, None
        if loss:
            raise loss

    def submit(self, job: Job, tasks: Sequence[Task]) -> AwaitReports:
        self._update(job)
        return partial(self._finish, self._submit(job.query.rounds, tasks))

    def call(self, functions: Sequence[Callable[[], None] | None]) -> None:
        shares = zip(self._working, functions, strict=True)
        sent = [slot.actor.call.remote(function) for slot, function in shares if function]
        self._wait(sent, self._executors.tend)

    def compute(
        self, rounds: int, tasks: Sequence[Any], meanwhile: Callable[[], None]
    ) -> list[Any]:
        return self._finish(self._submit(rounds, tasks), meanwhile)

    def publish(self, batch: int, parts: Sequence[Parts]) -> None:
        shares = zip(self._working, parts, strict=True)
        sent = [self._send(slot.actor.publish, batch, own) for slot, own in shares if own]
        self._finish(sent, self._executors.tend)

    def flow(self, job: Job, starts: Sequence[Start]) -> None:
        self._update(job)
        team = [slot.actor for slot in self._working]
        sent = [
            self._send(slot.actor.flow, start, team, self._loads[slot])
            for slot, start in zip(self._working, starts, strict=True)
        ]
        self._finish(sent, self._executors.tend)
        self._flow = starts[0].flow

    def signal(self, executor: int, signal: Signal) -> Future[None]:
        sent = self._working[executor].actor.signal.remote(self._run, self._flow, signal)
        return calls.future(sent, ExecutorLost())

    def listen(self, executor: int) -> Future[News]:
        return calls.future(self._working[executor].actor.news.remote(self._run), ExecutorLost())

    def end_flow(self, *, abruptly: bool) -> None:
        was_flowing, self._flow = self._flow, None
        if was_flowing and abruptly and isinstance(loss := self._start_afresh(), OutOfMemory):
            self._loss = loss  # The flow knew only that its executor had gone.

    def close(self) -> None:
        slots, self._working, self._joining = [*self._working, *self._joining], [], []
        self._unload(slots)
        for slot in slots:
            self._executors.give_back(slot, keep_warm=True)

    def _finish(self, answers: list[Any], meanwhile: Callable[[], None]) -> list[Any]:
        try:
            return self._wait(answers, meanwhile)
        except QueryError as error:
            raise _explained(error, self._start_afresh()) from None

    def _wait(self, answers: list[Any], meanwhile: Callable[[], None]) -> list[Any]:
        meanwhile()
        while ray.wait(answers, num_returns=len(answers), timeout=_LOOK_EVERY_S)[1]:
            meanwhile()
            if any(slot.lost for slot in self._working):
                raise ExecutorLost()
        return list(calls.result(answers, ExecutorLost()))

    def _start_afresh(self) -> ExecutorLost | None:
        self._flow = None
        self._executors.check_now(self._working)
        loss = _loss_among(self._working)
        self._working = self._keep(self._working, self.size)
        self._unload(self._working)
        self.tend()
        return loss

    def _update(self, job: Job) -> None:
        if job is not self._job:
            self._job, tables = job, ray.put(job.tables)
            for slot, loaded in self._loads.items():
                self._loads[slot] = self._send(slot.actor.hold, tables, loaded)

    def _submit(self, rounds: int, tasks: Sequence[Any]) -> list[Any]:
        """Each round takes the last one's parcels by reference, so all are submitted at once."""
        sent = [
            self._call(slot.actor.begin, not rounds, task, self._loads[slot])
            for slot, task in zip(self._working, tasks, strict=True)
        ]
        for number in range(1, rounds + 1):
            sent = [
                self._call(
                    slot.actor.exchange, number == rounds, number, *(parcels[n] for parcels in sent)
                )
                for n, slot in enumerate(self._working)
            ]
        return [report for [report] in sent]

    def _call(self, method: Any, is_last: bool, *args: Any) -> list[Any]:
        if is_last or self.size == 1:
            return [self._send(method, *args)]
        return list(self._send(method, *args, num_returns=self.size))

    def _send(self, method: Any, *args: Any, **options: Any) -> Any:
        """A call whose arguments are not ready holds up all later ones, health checks too, unless
        it names its group itself."""
        options.setdefault("concurrency_group", self._tenant.group)
        return method.options(**options).remote(self._run, *args)

    def _admit(self, wait_s: float) -> None:
        loading = {self._loads[slot]: slot for slot in self._joining if slot in self._loads}
        if len(loading) < len(self._joining):
            time.sleep(wait_s)
            wait_s = 0
        done = loading and ray.wait(list(loading), num_returns=len(loading), timeout=wait_s)[0]
        if not done:
            self._ready_since = None
            return
        self._ready_since = self._ready_since or time.monotonic()
        waited_s = time.monotonic() - self._ready_since
        if len(done) == len(self._joining) or waited_s > _WAIT_FOR_STRAGGLERS_S:
            ready = [slot for load, slot in loading.items() if load in done]
            try:
                calls.result(done, ExecutorLost())
            except QueryError as error:
                self._executors.check_now(ready)
                self._unload(ready)
                self._joining = self._keep(self._joining, len(self._joining))
                raise _explained(error, _loss_among(ready)) from None
            if not self._working or self._has_state(self._working + ready):
                self._working += ready
                self._joining = [slot for slot in self._joining if slot not in ready]
                self._ready_since = None

    def _has_state(self, team: list[Slot]) -> bool:
        """Has the team fetch its state, and says whether it has. A failure only costs time."""
        if team != self._fetching[0]:
            shares = ((slot, self._runs_of(n, len(team))) for n, slot in enumerate(team))
            self._fetching = (
                team,
                [
                    self._send(
                        slot.actor.fetch_early,
                        runs,
                        self._loads[slot],
                        concurrency_group="fetching",
                    )
                    for slot, runs in shares
                    if any(runs)
                ],
            )
        if (fetches := self._fetching[1]) and ray.wait(
            fetches, num_returns=len(fetches), timeout=0
        )[1]:
            return False
        self._fetching = [], []
        return True

    def _keep(self, slots: list[Slot], most: int) -> list[Slot]:
        """Let go of those that are lost, leaving or too many."""
        kept = [slot for slot in slots if self._executors.is_staying(slot)][:most]
        for slot in slots if len(kept) < len(slots) else ():
            if slot not in kept:
                if self._loads.pop(slot, None) and not slot.lost:
                    self._send(slot.actor.unload)  # Another query may still use it.
                self._executors.give_back(slot, keep_warm=False)
        return kept

    def _unload(self, slots: Sequence[Slot]) -> None:
        """Waits, so that nothing of this batch or query is still being written afterwards."""
        loaded = [slot for slot in slots if self._loads.pop(slot, None) and not slot.lost]
        if unloads := [self._send(slot.actor.unload) for slot in loaded]:
            ray.wait(unloads, num_returns=len(unloads), timeout=START_S)


def _loss_among(slots: Sequence[Slot]) -> ExecutorLost | None:
    return next((slot.loss or ExecutorLost() for slot in slots if slot.lost), None)


def _explained(error: QueryError, loss: ExecutorLost | None) -> QueryError:
    return loss if loss and isinstance(error, ExecutorLost) else error
