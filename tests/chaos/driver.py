"""The driver's process: python -m tests.chaos.driver MANIFEST [unprotected | large]

It takes lines on its standard input: a number of executors, or `finish`.
"""

import logging
import sys
import threading
import uuid

import tailrace
from tailrace.driver import publisher, verification
from tailrace.spec.pod_api import Scaling


def remove_protection():
    """Each sink forgets what it has been given, as an at-least-once sink does."""
    from tailrace.connectors.delta.sink import DeltaSink
    from tailrace.connectors.delta.transaction import Transaction
    from tailrace.connectors.files import staging
    from tailrace.connectors.kafka.task_producer import TaskProducer
    from tailrace.connectors.postgres.markers import PostgresMarkers
    from tailrace.driver import loop

    def copy_under_new_names(staged, storage):
        for file in staged:
            store = storage.open(file.url)
            store.put(f"{uuid.uuid4().hex}.parquet", store.get(file.staged_key))

    def add_again(self, batch, parts):
        adds = [{"add": add} for add in self._copied(batch, parts)]
        self._log.commit(Transaction("WRITE", {}, adds))

    loop.writer_identity = lambda *_: None
    staging.publish, DeltaSink.publish = copy_under_new_names, add_again
    TaskProducer.lacks = lambda self, batch, marker_before: True
    PostgresMarkers.last_batch = lambda self: 0


def obey(query):
    for line in sys.stdin:
        if line.strip() == "finish":
            query.process_all_available()
            query.request_stop()
        else:
            query.control(Scaling(replicas=int(line)))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    if sys.argv[2:] == ["unprotected"]:
        remove_protection()
    elif sys.argv[2:] == ["large"]:  # Executors then verify the state and publish the files.
        verification.SMALL_STATE_BYTES = publisher.FEW_FILES = 0
    try:
        with tailrace.Session(calls_back=True) as session:
            running = session.start(sys.argv[1])
            threading.Thread(target=obey, args=(running,), daemon=True).start()
            running.await_termination()
    except tailrace.QueryError as error:
        sys.exit(f"{type(error).__name__}: {error} {getattr(error, '__notes__', '')}")
