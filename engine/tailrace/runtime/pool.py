"""One query's use of a session's executors."""

import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import ray

from tailrace.checkpoint.records import Run
from tailrace.dataflow.epoch_messages import News, Signal, Start
from tailrace.dataflow.messages import AwaitReports, Job, Parts, Task, Work
from tailrace.errors import ExecutorLost, OutOfMemory, QueryError
from tailrace.runtime import calls
from tailrace.runtime.executor import Attempt
from tailrace.runtime.executors import START_S, Executors, Slot, Tenant

_LOOK_EVERY_S = 0.1
_WAIT_FOR_STRAGGLERS_S = 10.0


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
        self._groups: dict[Slot, str] = {}
        self._attempt = 0
        self._connected: object = None
        """The team whose executors know each other's addresses."""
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

    def load(self, job: Work, runs_of: Callable[[int], list[list[list[Run]]]]) -> None:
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
            self._joining.append(slot := self._executors.lend(held, self._gpus, self._tenant))
            self._groups[slot] = slot.free_groups.pop()
        self._executors.tend()
        for slot in (*self._working, *self._joining):
            if self._job and slot.actor and slot not in self._loads:
                self._loads[slot] = self._send(slot, "load", self._job)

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
        return partial(self._finish, self._start("run", tasks))

    def call(self, functions: Sequence[Callable[[], None] | None]) -> None:
        shares = zip(self._working, functions, strict=True)
        sent = [slot.actor.call.remote(function) for slot, function in shares if function]
        self._wait(sent, self._executors.tend)

    def compute(self, tasks: Sequence[Any], meanwhile: Callable[[], None]) -> list[Any]:
        return self._finish(self._start("run", tasks), meanwhile)

    def publish(self, batch: int, parts: Sequence[Parts]) -> None:
        shares = zip(self._working, parts, strict=True)
        sent = [self._send(slot, "publish", batch, own) for slot, own in shares if own]
        self._finish(sent, self._executors.tend)

    def flow(self, job: Job, starts: Sequence[Start]) -> None:
        self._update(job)
        self._finish(self._start("flow", starts), self._executors.tend)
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
        self._cancel(slots)
        self._unload(slots)
        for slot in slots:
            self._give_back(slot, keep_warm=True)

    def _finish(self, answers: list[Any], meanwhile: Callable[[], None]) -> list[Any]:
        try:
            return self._wait(answers, meanwhile)
        except ExecutorLost as error:
            loss = self._start_afresh()
            raise _own_failure(answers) or loss or error from None
        except QueryError:
            self._start_afresh()
            raise
        except BaseException:
            self._cancel(self._working)
            raise

    def _wait(self, answers: list[Any], meanwhile: Callable[[], None]) -> list[Any]:
        """Raises at the first failure, since the others may be waiting for that executor."""
        results, pending = dict[Any, Any](), answers
        meanwhile()
        while pending:
            done, pending = ray.wait(pending, num_returns=len(pending), timeout=_LOOK_EVERY_S)
            results.update(zip(done, calls.result(done, ExecutorLost()), strict=True))
            if pending:
                meanwhile()
                if any(slot.lost for slot in self._working):
                    raise ExecutorLost()
        return [results[answer] for answer in answers]

    def _start_afresh(self) -> ExecutorLost | None:
        self._flow = None
        self._cancel(self._working)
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
                self._loads[slot] = self._send(slot, "hold", tables, loaded)

    def _start(self, method: str, tasks: Sequence[Any]) -> list[Any]:
        """Sends each executor its task. All else passes between the executors."""
        peers, team = None, self.team
        if team != self._connected:
            peers = self._finish([self._loads[s] for s in self._working], self._executors.tend)
            self._connected = team
        self._attempt += 1
        return [
            self._send(slot, method, Attempt(self._attempt, n, len(tasks), peers), task)
            for n, (slot, task) in enumerate(zip(self._working, tasks, strict=True))
        ]

    def _cancel(self, slots: Sequence[Slot]) -> None:
        """Frees the tasks that are waiting for other executors."""
        for slot in slots:
            if slot in self._loads and not slot.lost:
                slot.actor.cancel.remote(self._run, self._attempt)

    def _send(self, slot: Slot, method: str, *args: Any, group: str | None = None) -> Any:
        """A call whose arguments are not ready holds up all later ones, health checks too, unless
        it names its group itself."""
        bound = getattr(slot.actor, method).options(concurrency_group=group or self._groups[slot])
        return bound.remote(self._run, *args)

    def _give_back(self, slot: Slot, *, keep_warm: bool) -> None:
        slot.free_groups.append(self._groups.pop(slot))
        self._executors.give_back(slot, keep_warm=keep_warm)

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
            shares = zip(team, self._runs_of(len(team)), strict=False)
            self._fetching = (
                team,
                [
                    self._send(slot, "fetch_early", runs, self._loads[slot], group="fetching")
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
                    self._send(slot, "unload")  # Another query may still use it.
                self._give_back(slot, keep_warm=False)
        return kept

    def _unload(self, slots: Sequence[Slot]) -> None:
        """Waits, so that nothing of this batch or query is still being written afterwards."""
        loaded = [slot for slot in slots if self._loads.pop(slot, None) and not slot.lost]
        if unloads := [self._send(slot, "unload") for slot in loaded]:
            ray.wait(unloads, num_returns=len(unloads), timeout=START_S)


def _loss_among(slots: Sequence[Slot]) -> ExecutorLost | None:
    return next((slot.loss or ExecutorLost() for slot in slots if slot.lost), None)


def _own_failure(answers: list[Any]) -> QueryError | None:
    """An executor whose peer has failed reports a loss, which would hide the cause."""
    for answer in ray.wait(answers, num_returns=len(answers), timeout=0)[0]:
        try:
            calls.result(answer, ExecutorLost())
        except ExecutorLost:
            continue
        except QueryError as error:
            return error
    return None


def _explained(error: QueryError, loss: ExecutorLost | None) -> QueryError:
    return loss if loss and isinstance(error, ExecutorLost) else error
