"""Where workers run: on any node of the cluster, or each in a pod that the operator supplies."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from tailrace.runtime.cluster import WORKER_LABEL, cores, live_nodes
from tailrace.spec.operations import MAX_EXECUTORS
from tailrace.spec.pod_api import WorkerRole

_LOOK_EVERY_S = 0.1


class Hosts(Protocol):
    """A worker has a number, which is never used again once it is released."""

    def request(self, role: WorkerRole, gpus: float = 0) -> int: ...

    def node_of(self, number: int) -> str | None:
        """None until there is one."""

    def is_leaving(self, number: int) -> bool:
        """Whether the worker should be given up as soon as it has finished what it is doing."""

    def release(self, number: int) -> None: ...

    def most_useful(self, gpus: float) -> int:
        """Executors beyond this many would only share cores."""


def gpu_places(gpus: float) -> dict[str, int]:
    """How many executors with that many GPUs each would fit on each node."""
    return {n["NodeID"]: int(n["Resources"].get("GPU", 0) / gpus + 1e-6) for n in live_nodes()}


class AnyNode:
    """Places workers evenly over the nodes. Ray would place actors that reserve no CPU at
    random."""

    def __init__(self) -> None:
        self._lock, self._numbers = threading.Lock(), itertools.count(1)
        self._placed: dict[int, str] = {}
        self._cores = cores()

    def request(self, role: WorkerRole, gpus: float = 0) -> int:
        cpus = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in live_nodes()}
        room = gpu_places(gpus) if gpus else cpus
        with self._lock:
            number, held = next(self._numbers), Counter(self._placed.values())
            self._placed[number] = min(room, key=lambda n: (held[n] + 1) / max(room[n], 1e-9))
            self._cores = int(sum(cpus.values())) if len(cpus) > 1 else cores()
        return number

    def node_of(self, number: int) -> str | None:
        return self._placed[number]

    def is_leaving(self, number: int) -> bool:
        return False

    def release(self, number: int) -> None:
        with self._lock:
            self._placed.pop(number, None)

    def most_useful(self, gpus: float) -> int:
        return min(self._cores, sum(gpu_places(gpus).values())) if gpus else self._cores


class Pods:
    def __init__(self) -> None:
        self._lock, self._numbers = threading.Lock(), itertools.count(1)
        self._requested: dict[int, WorkerRole] = {}
        self._leaving: set[int] = set()
        self._nodes: dict[str | None, str] = {}
        self._looked_at = 0.0

    def exchange(self, leaving: Iterable[int]) -> dict[int, WorkerRole]:
        """Take note of pods that are on their way out, and say which pods should exist."""
        with self._lock:
            self._leaving = self._leaving.union(leaving).intersection(self._requested)
            return dict(self._requested)

    def request(self, role: WorkerRole, gpus: float = 0) -> int:
        with self._lock:
            self._requested[number := next(self._numbers)] = role
        return number

    def node_of(self, number: int) -> str | None:
        if time.monotonic() - self._looked_at > _LOOK_EVERY_S:
            self._nodes = {n["Labels"].get(WORKER_LABEL): n["NodeID"] for n in live_nodes()}
            self._looked_at = time.monotonic()
        return self._nodes.get(str(number))

    def is_leaving(self, number: int) -> bool:
        return number in self._leaving

    def release(self, number: int) -> None:
        with self._lock:
            self._requested.pop(number, None)

    def most_useful(self, gpus: float) -> int:
        return MAX_EXECUTORS
