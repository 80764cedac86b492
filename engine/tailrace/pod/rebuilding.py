"""A rebuild in the check pod, while the old query runs. The new head replays only the last of it.

The operator talks only to the head, so the check pod leaves its progress in the checkpoint.
"""

import time
from contextlib import closing, suppress
from functools import partial

from tailrace.driver.loop import BatchLoop
from tailrace.driver.protocol import DriverContext
from tailrace.driver.rebuild.progress import RebuildMeter
from tailrace.driver.rebuild.rebuild import Rebuild
from tailrace.driver.startup.launch import Launch, no_receiver
from tailrace.errors import QueryError
from tailrace.executor.local_pool import LocalPool
from tailrace.monitor.events import Event, Rebuilding
from tailrace.spec.status import Rebuilt
from tailrace.storage import Store

_PROGRESS = "rebuilding"


def catch_up(launch: Launch) -> None:
    store = launch.storage.open(launch.checkpoint)
    (meter := RebuildMeter(partial(_note, store))).announce()
    for replay in Rebuild(launch).catching_up():
        with closing(LocalPool(1)) as pool:
            context = DriverContext(
                pool=pool, clock=time.time, emit=meter.take, start_receiver=no_receiver
            )
            loop = BatchLoop(replay, context)
            try:
                loop.recover()
                while loop.step():
                    pass
                loop.close()
            finally:
                loop.release()
    with suppress(QueryError):
        store.delete([_PROGRESS])


def _note(store: Store, event: Event) -> None:
    if isinstance(event, Rebuilding):
        rebuilt = Rebuilt(percent=int(event.share * 100), rows=event.rows)
        store.put(_PROGRESS, rebuilt.model_dump_json().encode())


def progress_in(store: Store) -> Rebuilt | None:
    with suppress(FileNotFoundError, QueryError):
        return Rebuilt.model_validate_json(store.get(_PROGRESS))
    return None
