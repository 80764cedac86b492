"""Checks that a new checkpoint would not repeat rows that its sinks already have.

Recovery would find that too, but only after writing the checkpoint and fencing any running query.
"""

import uuid
from contextlib import closing
from dataclasses import replace

from tailrace.checkpoint.records import Origin
from tailrace.checkpoint.restore import RecoveryPoint, read_recovery_point
from tailrace.connectors.guard import UnknownOutput
from tailrace.dataflow.sinks import open_sinks
from tailrace.driver.guards import Guards
from tailrace.driver.publisher import empty_commit
from tailrace.driver.startup.launch import Launch
from tailrace.driver.startup.lineage import writer_identity


def check_earlier_output(launch: Launch, point: RecoveryPoint) -> None:
    """Writes nothing."""
    try:
        if _is_new(point):
            _check(launch, point)
    except UnknownOutput:
        # The output may be that of a driver that has started since `point` was read.
        if _is_new(read_recovery_point(launch.storage, launch.checkpoint, launch.savepoint)):
            raise


def _is_new(point: RecoveryPoint) -> bool:
    return bool(point.savepoint) or not point.has_started


def _check(launch: Launch, point: RecoveryPoint) -> None:
    query_id, start, origin = uuid.uuid4().hex, empty_commit(), None
    if saved := point.savepoint:
        start = saved.commit
        origin = Origin(savepoint=point.url, query_id=saved.metadata.query_id, batch=start.batch)
    if identity := writer_identity(launch, query_id, origin, require_owner=lambda: None):
        guards = Guards(job := launch.job(query_id, identity.signature), identity)
        guards.recover(start, is_published=True)
        guarded = {name: job.destinations[name] for name in guards.of_sinks}
        for sink in open_sinks(replace(job, destinations=guarded), guards.of_sinks).values():
            with closing(sink):
                sink.check_markers()
