"""A session's executors: started when they have a host, checked, and lent to queries."""

import threading
import time
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from tailrace.errors import ExecutorLost
from tailrace.runtime import calls, cluster, health
from tailrace.runtime.executor import CONCURRENCY_GROUPS, QUERY_GROUPS, Executor
from tailrace.runtime.hosts import Hosts

SILENCE_S = 20.0
"""How long a started executor may leave a health check unanswered, before its node is asked."""
START_S = 180.0
MOST_PER_HOST = 3
"""Processes on one host, of about 200 MB each. Further groups share the existing ones."""
_CHECK_EVERY_S = 2.0
_MOST_CHECKS_PER_S = 16
_LOOK_EVERY_S = 0.05


class SharingGroup(NamedTuple):
    """Queries of one group share their executor processes."""

    name: str
    most_processes: int = MOST_PER_HOST
    """How many processes its memory budget has room for on one host."""


@dataclass(eq=False)
class Slot:
    """One executor process. A lost slot is never reused: a new one replaces it."""

    number: int
    """The number of its host."""
    gpus: float = 0
    requested_at: float = field(default_factory=time.monotonic)
    node: str = ""
    actor: Any = None
    borrowers: int = 0
    free_groups: list[str] = field(default_factory=QUERY_GROUPS.copy)
    """The concurrency groups that no query is using."""
    sharing_group: str = ""
    sharing: tuple[int, int] = 1, 0
    """What it was last told: the processes on its host, and the idle ones among them."""
    heartbeat: health.Heartbeat | None = None
    lost: bool = False
    loss: ExecutorLost | None = None
    """Why it was lost. None if it was stopped on purpose."""
    check: Any = None
    checked_at: float = 0.0
    probe: Future[bool] | None = None
    is_busy: bool = False
    """It has not answered the check, but its node says that it is running."""


class Executors:
    def __init__(self, hosts: Hosts, warm: int) -> None:
        self.hosts = hosts
        self.start_s = 0.0
        """How long the newest executor took to start."""
        self._lock, self._token = threading.RLock(), cluster.exchange_token()
        cluster.configure_exchange(self._token)
        self._slots = [Slot(hosts.request("executor")) for _ in range(warm)]
        self._suspect: set[int] = set()
        """Hosts that have lost an executor, and may be gone themselves."""
        self.poll()

    def lend(self, held: Collection[Slot], gpus: float, sharing_group: SharingGroup) -> Slot:
        """Lends a slot on a host that has none of `held`. Each sharing group gets its own process
        while there is room."""
        with self._lock:
            taken = self._suspect.union(slot.number for slot in held)
            free = [s for s in self._slots if s.number not in taken and self.is_staying(s)]
            if first := next((s for s in free if s.gpus == gpus and _has_room(s)), None):
                slot = self._for_group(first, sharing_group)
            else:
                # An idle one may hold resources that the new one needs.
                for idle in (s for s in free if not s.borrowers):
                    self._end(idle)
                self._slots.append(slot := Slot(self.hosts.request("executor", gpus), gpus))
            slot.sharing_group = slot.sharing_group if slot.borrowers else sharing_group.name
            slot.borrowers += 1
            return slot

    def give_back(self, slot: Slot, *, keep_warm: bool) -> None:
        with self._lock:
            slot.borrowers -= 1
            if not keep_warm or slot.number in self._suspect:
                for idle in [s for s in self._on_host(slot) if not s.borrowers]:
                    self._end(idle)

    def end_idle_leavers(self) -> None:
        with self._lock:
            for slot in [s for s in self._slots if not s.borrowers and not self.is_staying(s)]:
                self._end(slot)

    def close(self) -> None:
        for slot in list(self._slots):
            self._end(slot)

    def is_staying(self, slot: Slot) -> bool:
        return not slot.lost and not self.hosts.is_leaving(slot.number)

    def poll(self) -> None:
        """Waits only to learn why an executor on another node has died."""
        with self._lock:
            check_every_s = max(_CHECK_EVERY_S, len(self._slots) / _MOST_CHECKS_PER_S)
            for slot in (slot for slot in list(self._slots) if not slot.lost):
                if slot.actor is None:
                    self._start(slot)
                elif slot.check is not None:
                    self._judge(slot)
                elif time.monotonic() - slot.checked_at > check_every_s:
                    self._ask(slot)
            self._share_budgets()

    def postpone_checks(self, slots: Collection[Slot]) -> None:
        """Postpones the health checks of executors that have just answered another call."""
        now = time.monotonic()
        for slot in slots:
            if slot.check is None:
                slot.checked_at = now

    def check_now(self, slots: Collection[Slot]) -> None:
        """Returns once each is known to be alive or lost."""
        with self._lock:
            self.poll()
            asked = {slot: self._ask(slot) for slot in slots if not slot.lost}
        while asked:
            ray.wait(list(asked.values()), num_returns=len(asked), timeout=_LOOK_EVERY_S)
            self.poll()
            asked = {s: c for s, c in asked.items() if s.check is c and not (s.lost or s.is_busy)}

    def _on_host(self, slot: Slot) -> list[Slot]:
        return [each for each in self._slots if each.number == slot.number]

    def _for_group(self, first: Slot, sharing_group: SharingGroup) -> Slot:
        there = self._on_host(first)
        own = [
            s
            for s in there
            if s.borrowers and s.sharing_group == sharing_group.name and _has_room(s)
        ]
        slot = min(own or there, key=lambda slot: slot.borrowers)
        has_room = len(there) < min(MOST_PER_HOST, sharing_group.most_processes)
        # A second process could not have the first one's GPUs.
        if slot.borrowers and not own and has_room and not first.gpus:
            self._slots.append(slot := Slot(first.number))
        return slot

    def _share_budgets(self) -> None:
        processes = Counter(slot.number for slot in self._slots)
        idle = Counter(slot.number for slot in self._slots if not slot.borrowers)
        for slot in self._slots:
            sharing = processes[slot.number], idle[slot.number]
            if slot.actor and slot.borrowers and sharing != slot.sharing:
                slot.sharing = sharing
                slot.actor.share_host.remote(*sharing)

    def _start(self, slot: Slot) -> None:
        if node := self.hosts.node_of(slot.number):
            slot.node = node
            slot.actor = calls.spawn(
                Executor,
                self._token,
                node=node,
                num_gpus=slot.gpus,
                concurrency_groups=CONCURRENCY_GROUPS,
            )
            self._ask(slot)

    def _ask(self, slot: Slot) -> Any:
        if slot.check is None:
            slot.checked_at = time.monotonic()
        slot.check = slot.actor.ping.remote()
        return slot.check

    def _judge(self, slot: Slot) -> None:
        now = time.monotonic()
        if ray.wait([slot.check], timeout=0)[0]:
            try:
                heartbeat = ray.get(slot.check)
            except RayError as error:
                self._end(slot, health.loss_of(error, slot.node, slot.heartbeat))
                return
            if slot.heartbeat is None:
                self.start_s = now - slot.requested_at
            slot.heartbeat, slot.check, slot.probe, slot.is_busy = heartbeat, None, None, False
        elif slot.heartbeat is None:
            cluster.require_folder()
            if now - slot.checked_at > START_S:
                self._end(slot, ExecutorLost(f"An executor did not start in {START_S:.0f} s."))
        elif now - slot.checked_at > SILENCE_S:
            slot.probe = slot.probe or calls.on_node(
                slot.node, health.is_running, slot.heartbeat.pid
            )
            if slot.probe.done() and not slot.probe.exception() and slot.probe.result():
                slot.checked_at, slot.probe, slot.is_busy = now, None, True
            elif slot.probe.done() or now - slot.checked_at > 2 * SILENCE_S:
                self._end(slot, ExecutorLost("An executor is frozen or cannot be reached."))

    def _end(self, slot: Slot, loss: ExecutorLost | None = None) -> None:
        with self._lock:
            if slot.lost:
                return
            slot.loss, slot.lost = loss, True
            self._slots.remove(slot)
            if slot.actor:
                ray.kill(slot.actor)
            if not self._on_host(slot):
                self._suspect.discard(slot.number)
                self.hosts.release(slot.number)
            elif loss:
                self._suspect.add(slot.number)
                for idle in [s for s in self._on_host(slot) if not s.borrowers]:
                    self._end(idle)


def _has_room(slot: Slot) -> bool:
    return slot.borrowers < len(QUERY_GROUPS)
