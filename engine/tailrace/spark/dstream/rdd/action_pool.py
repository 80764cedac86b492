"""Executors for actions outside a batch."""

import threading
from typing import TYPE_CHECKING, Any

from tailrace.dataflow.messages import Pool
from tailrace.driver.runner import MOST_LOSSES_IN_A_ROW
from tailrace.driver.scaler import first_size
from tailrace.errors import ExecutorLost
from tailrace.runtime.cluster import cores
from tailrace.spark.dstream.rdd.lineage import Gather, Node
from tailrace.spark.dstream.rdd.scheduler import Scheduler
from tailrace.spark.dstream.rdd.worker import RddWorker
from tailrace.spec.pod_api import Scaling

if TYPE_CHECKING:
    from tailrace.spark.connect.host import Host

_LOOK_EVERY_S = 0.1


class ActionPool:
    def __init__(self, host: "Host") -> None:
        self._host, self._lock = host, threading.RLock()
        self._size = first_size(Scaling.of(host.spec, 1 if host.runtime.in_pod else cores()))
        self._pool: Any = None
        self.streaming_pool: Pool | None = None
        """A running stream's pool. Actions then borrow briefly, so that it can still scale in."""

    @property
    def size(self) -> int:
        return (self.streaming_pool and self.streaming_pool.size) or self._size

    def run(self, node: Node, gather: Gather) -> list[Any]:
        with self._lock:
            try:
                for _ in range(MOST_LOSSES_IN_A_ROW - 1):
                    try:
                        return self._ready().run(node, gather)
                    except ExecutorLost:
                        continue
                return self._ready().run(node, gather)
            finally:
                if self.streaming_pool:
                    self.release()

    def release(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
            if pool:
                pool.close()

    def _ready(self) -> Scheduler:
        if self._pool is None:
            gpus = self._host.spec.gpus
            driver: Any = self._host.runtime.driver(0 if gpus else self.size)
            self._pool = driver.pool(RddWorker, self.size, gpus)
            self._scheduler = Scheduler(self._pool)
        self._pool.apply_resize()
        while not self._pool.size:
            self._pool.apply_resize(_LOOK_EVERY_S)
        self._scheduler.begin(self._pool.poll)
        return self._scheduler
