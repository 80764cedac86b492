"""A receiver in an actor of its own, as the driver sees it."""

from contextlib import suppress
from functools import partial
from typing import Any

import ray

from tailrace.connectors.protocols.sources import STARTING, ReceiverContext
from tailrace.errors import ExecutorLost
from tailrace.runtime import calls
from tailrace.runtime.hosts import Hosts

_ANSWER_S = 60.0


class RemoteReceiver:
    def __init__(self, context: ReceiverContext, hosts: Hosts) -> None:
        self._context, self._hosts = context, hosts
        self._number = hosts.request("receiver")
        self._actor: Any = None
        self.last_problem: str | None = STARTING

    def problem(self) -> str | None:
        if self._hosts.is_leaving(self._number):
            self.stop()
            raise ExecutorLost
        if self._actor is None and (node := self._hosts.node_of(self._number)):
            assert self._context.receiver
            # Nested partials flatten, so `make.func` is the class.
            make: Any = partial(self._context.receiver, self._context)
            self._actor = calls.spawn(make.func, *make.args, node=node)
        if self._actor:
            try:
                answer = self._actor.problem.remote()
                self.last_problem = calls.result(answer, ExecutorLost(), _ANSWER_S)
            except ExecutorLost:
                self._end()
                raise
        return self.last_problem

    def stop(self) -> None:
        if self._actor:
            with suppress(ExecutorLost):
                calls.result(self._actor.stop.remote(), ExecutorLost(), _ANSWER_S)
        self._end()

    def _end(self) -> None:
        self.last_problem = STARTING
        if self._actor:
            ray.kill(self._actor)
        self._hosts.release(self._number)
